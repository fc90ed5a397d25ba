"""Finds the sources whose columns do not fit the latest schema in their registry."""

from collections.abc import Iterator

from streambuild.catalog.problems import Finding
from streambuild.checks.shards import Shard
from streambuild.warehouse.schema_fit import find_misfits


def examine_schemas(shard: Shard, notes: list[str]) -> Iterator[Finding]:
    graph = shard.layout.graph
    misfits, unexamined = find_misfits(shard.client, graph.settings.root, graph.sources.values())
    notes += unexamined
    for misfit in misfits:
        yield Finding("warning", misfit.message, misfit.cure, kind="schema_mismatch", subject=misfit.source)
