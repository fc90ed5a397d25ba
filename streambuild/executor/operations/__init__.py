"""Runs the operations of a plan. Each file here runs those of the same file in `planner/operations/`."""

# Importing a file registers its functions with `perform`.
from streambuild.executor.operations import (  # noqa: F401
    audits,
    definitions,
    deliveries,
    groups,
    holds,
    hooks,
    links,
    loads,
    proofs,
    refreshes,
    removals,
    replays,
    retries,
    row_floors,
    snapshots,
    stalls,
    switches,
    tallies,
    views,
)
from streambuild.executor.operations.base import perform, perform_all

__all__ = ["perform", "perform_all"]
