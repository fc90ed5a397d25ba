"""Showing that a table which is about to be replaced holds nothing that cannot be recomputed."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Literal

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment
from streambuild.planner.operations.replays import CatchUp
from streambuild.project.sources import StreamSource
from streambuild.sql.quoting import Scalar
from streambuild.wording import counted


@frozen
class Unit:
    """What one number of a measurement counts."""

    kind: Literal["row", "key", "period", "total"]
    column: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.column}".strip()

    def describe(self, number: int) -> str:
        if self.kind == "total":
            return f"rows with `{self.column}` adding up to {number:,}"
        return "rows of " * (self.kind != "row") + counted(number, self.kind)


@frozen(kw_only=True)
class Proof:
    """Each of its queries measures some rows: it gives a `bucket`, such as an hour, and `numbers` for it.

    The numbers can only grow as rows arrive. So a table is proved if none of its own is above that of a
    recomputation which is measured later.
    """

    model: str
    # The table to prove, and the query that measures it.
    table: str
    held: str
    units: tuple[Unit, ...]
    # Measures the table that takes its place. That is cheap, and often enough.
    successor: str | None = None
    # The successor was filled with the same rows and SQL, so it cannot hold more by mere chance.
    successor_is_alike: bool = False
    # Each measures SQL run over an input. One that gives all the rows is enough.
    recomputations: tuple[str, ...] = ()
    # Completes "rows that ...", for those that are not proved.
    lack: str
    # Why the numbers may differ with nothing lost. Then only a bucket that is missing whole counts.
    doubt: str | None = None
    # Rows were removed from the table, so it is worth saying how many come back.
    is_thinned: bool = False
    # How much the table may hold because of rows that were erased from its source, by the name of a unit.
    residue: Mapping[str, int] = field(default_factory=dict)
    source: StreamSource | None = None
    settings: Mapping[str, Scalar] = field(default_factory=dict)


@frozen
class Prove(Operation):
    proofs: tuple[Proof, ...]
    # Brings the new tables level with what was measured of the old.
    catch_up: CatchUp

    def script(self) -> Iterator[str]:
        tables = ", ".join(proof.table for proof in self.proofs)
        yield comment(f"Check that all rows of {tables} can be recomputed")
        yield from self.catch_up.script() if self.catch_up.spools else ()


@frozen
class LevelTables:
    """A table and its shadow, which must have the same number of rows."""

    proof: Proof
    shadow: str
    # The shadow has parts of the table, which may hold deleted rows that only a count leaves out.
    shares_parts: bool


@frozen
class Recount(Operation):
    """Inside the last hold, where no traffic can hide a few rows."""

    pairs: tuple[LevelTables, ...]

    def script(self) -> Iterator[str]:
        tables = ", ".join(pair.proof.table for pair in self.pairs)
        yield comment(f"Check that the new tables have as many rows as {tables}")
