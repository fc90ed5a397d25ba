"""Reads each shard once, for the commands that report. If one is down, the others are still read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from streambuild.catalog import Catalog
from streambuild.catalog.details import ConsumerDetails
from streambuild.catalog.problems import Problem
from streambuild.executor.lock import Holder, read_holder
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.request import Outside
from streambuild.planner.sources.managed import ManagedSource
from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import Unreachable
from streambuild.warehouse.inspect import read_catalog
from streambuild.workspace import Workspace

Health: TypeAlias = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Shard:
    # Counted from 1. None on a single server.
    number: int | None
    client: Client
    layout: Layout
    holder: Holder | None

    @property
    def catalog(self) -> Catalog:
        return self.layout.catalog

    @property
    def is_busy(self) -> bool:
        """Whether a run is in progress, in which case holds and work tables are no fault."""
        return self.holder is not None and self.holder.is_alive

    @property
    def built_kafka_sources(self) -> list[KafkaSource]:
        """The built Kafka sources, each with its live topic, even if the project now names another."""
        return [
            replace(source, topic=self.managed(source).live.get("kafka_topic_list", source.topic))
            for source in self.layout.graph.sources_of(KafkaSource).values()
            if self.catalog.has(names.kafka(source.name))
        ]

    def managed(self, source: KafkaSource) -> ManagedSource:
        """Compares the source with what is live.

        Assumes that its secrets are unchanged, so a report needs none.
        """
        kafka = self.catalog.relations.get(names.kafka(source.name))
        secrets = kafka.details(ConsumerDetails).secrets if kafka else ""
        draft = Draft(self.layout.graph, self.catalog, "")
        return ManagedSource(draft, source, Outside(secret_digests={source.name: secrets}))


def health_of(problems: Iterable[Problem]) -> Health:
    severities = {problem.severity for problem in problems}
    return "error" if "error" in severities else "warning" if severities else "ok"


def reach_shards(workspace: Workspace) -> tuple[list[Shard], list[Problem]]:
    """The shards that answer, and an error for each that does not. Raises if none answers."""
    connections = workspace.connections
    if len(connections) == 1:
        return [read_shard(workspace, workspace.clients[0], None)], []
    shards, failures = [], {}
    for number, connection in enumerate(connections, 1):
        try:
            shards.append(read_shard(workspace, workspace.connect(connection, workspace.database), number))
        except Unreachable as error:
            failures[number] = error
    if not shards:
        raise failures[1]
    hint = "Its rows and its state are left out."
    return shards, [Problem("error", e.diagnostics[0].message, hint, n) for n, e in failures.items()]


def read_shard(workspace: Workspace, client: Client, number: int | None) -> Shard:
    catalog = workspace.catalog_of(client)
    holder = read_holder(client)
    if holder is None and names.LOCK in catalog.relations:
        # A run ended between the two reads. Read again, so that its work tables are not taken for leftovers.
        catalog, holder = read_catalog(client), read_holder(client)
    return Shard(number, client, Layout(workspace.graph, catalog), holder)
