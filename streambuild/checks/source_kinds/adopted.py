"""Checks a source that adopts a table."""

from collections.abc import Iterator

from streambuild.checks.compile_check.empty_build import EmptyBuild, NeedsTarget
from streambuild.checks.shards import Shard
from streambuild.checks.source_kinds.base import Difference, Grant, SourceChecks
from streambuild.errors import Diagnostic
from streambuild.planner.layout import Layout
from streambuild.planner.sources.adopted import adopted_drift
from streambuild.project.sources import AdoptedSource
from streambuild.sql import names
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_table_engine


class AdoptedChecks(SourceChecks[AdoptedSource]):
    def relations(self, layout: Layout) -> list[str]:
        source = self.source
        has_readers = any(layout.readers_of([source.stream]))
        return [source.relation, *([source.stream, names.feed(source.name)] if has_readers else [])]

    def differences(self, shard: Shard) -> Iterator[Difference]:
        stream = shard.catalog.relations.get(self.source.stream)
        if stream and stream.mark:
            yield from (Difference(what, self.reset_hint) for what in adopted_drift(self.source, stream))

    def grants(self, client: Client) -> Iterator[Grant]:
        table, database = self.source.relation, identifier(client.database)
        if read_table_engine(client, table) == "Distributed":
            yield Grant(f"SYSTEM FLUSH DISTRIBUTED ON {database}.*", f"to flush {table} for a replay")

    def create_empty(self, build: EmptyBuild, broker: str) -> list[Diagnostic]:
        raise NeedsTarget(f"the columns of the adopted table behind `{self.source.name}` are unknown offline")
