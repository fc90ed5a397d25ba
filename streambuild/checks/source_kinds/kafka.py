"""Checks a Kafka source."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from streambuild.checks.compile_check.empty_build import EmptyBuild
from streambuild.checks.shards import Shard
from streambuild.checks.source_kinds.base import Difference, Grant, SourceChecks
from streambuild.errors import Diagnostic
from streambuild.planner.layout import Layout
from streambuild.planner.sources.holds import FIRST_VERSION_WITH_STOP
from streambuild.project.sources import KafkaSource
from streambuild.sql import landing, names
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import Client


class KafkaChecks(SourceChecks[KafkaSource]):
    engines = ("Kafka",)
    system_tables: ClassVar[Mapping[str, str]] = {"kafka_consumers": "to see stalled consumers"}

    def relations(self, layout: Layout) -> list[str]:
        return [self.source.relation, names.kafka(self.source.name), names.feed(self.source.name)]

    def differences(self, shard: Shard) -> Iterator[Difference]:
        drift = shard.managed(self.source).drift()
        yield from (Difference(what, self.reset_hint) for what in drift.incompatible)
        for what in drift.updates:
            yield Difference(what, f"Run `streambuild source update {self.source.name}`.")

    def notes(self, shard: Shard) -> Iterator[str]:
        managed = shard.managed(self.source)
        if managed.paused_by_seek and not shard.is_busy:
            yield (
                "A seek was interrupted, and has left it paused. "
                f"Run the seek again, or `streambuild source resume {self.source.name}`."
            )
        if managed.lands_invalid_json:
            yield (
                "Messages that are not valid JSON, such as {a:1}, still reach its models. "
                f"`streambuild source update {self.source.name}` has them set aside."
            )

    def grants(self, client: Client) -> Iterator[Grant]:
        yield Grant("KAFKA ON *.*", "to create consumers")
        if client.version >= FIRST_VERSION_WITH_STOP:
            yield Grant(f"SYSTEM STREAMING ENGINES ON {identifier(client.database)}.*", "to hold a source")

    def create_empty(self, build: EmptyBuild, broker: str) -> list[Diagnostic]:
        source, ddl, name, columns = self.source, build.ddl, self.source.name, self.source.known_columns
        if error := build.attempt(ddl.create_table(source.relation, columns, landing.landing_storage(None))):
            return [
                Diagnostic(f"A column of `{name}` is not valid: {error.summary}", source.file, source.line)
            ]
        mistakes = []
        if source.format == "Protobuf" and (error := build.attempt(source.decoding.protobuf_trial())):
            mistakes.append(f"ClickHouse cannot read `{name}` by its schema: {error.summary}")
        for key, expression in source.identifiers.items():
            if error := build.attempt(f"SELECT ({expression}) FROM {ddl.name(source.relation)}"):
                mistakes.append(f"`identifiers.{key}` of `{name}` is not valid: {error.summary}")
        with_ttl = ddl.create_table(names.work("", "ttl", name), columns, landing.landing_storage(source.ttl))
        if (error := build.attempt(with_ttl)) and "No such " not in error.message:
            mistakes.append(f"The TTL of `{name}` is not valid: {error.summary}")
        # The consumer points at the throwaway broker, and has no view that would start it.
        settings = source.in_sandbox(broker).engine_settings("check")
        error = build.attempt(
            ddl.create_linked_table(names.kafka(name), landing.kafka_definition(settings, source.decoding))
        )
        if error and error.name == "UNKNOWN_SETTING":
            mistakes.append(f"The settings of `{name}` are not valid: {error.summary}")
        return [Diagnostic(mistake, source.file, source.line) for mistake in mistakes]
