"""Divides the history of an input into chunks, each small enough for one INSERT."""

from dataclasses import dataclass, field

from streambuild.errors import StreamBuildError
from streambuild.executor.run import Session
from streambuild.frozen import frozen
from streambuild.planner.operations.snapshots import Input
from streambuild.sql import replay
from streambuild.sql.quoting import literal

CHUNK_ROWS = 2_000_000


@frozen
class Chunk:
    # A table, or a subquery in brackets.
    sql: str
    # How many rows must be read for it, those that it leaves out included.
    rows: int


@dataclass
class History:
    """The rows of one input that a replay must read."""

    # The name and number of rows of each part that its snapshot was given.
    parts: list[tuple[str, int]] = field(default_factory=list)
    # Conditions that leave out the rows which must not count.
    exclusions: list[str] = field(default_factory=list)
    # A subquery for the rows that count although an exclusion covers them.
    exceptions: str | None = None

    def chunks(
        self, session: Session, input: Input, since: int | None = None, is_sparse: bool = False
    ) -> list[Chunk]:
        columns = [column.name for column in input.columns]
        window = [] if since is None else [f"{input.seconds} >= {since}"]
        conditions = [*window, *self.exclusions]
        table = session.ddl.name(input.snapshot or input.table)
        if input.snapshot is None:
            rows = session.client.value(f"SELECT count() FROM {table}")
            return [Chunk(replay.rows_where(table, columns, conditions), rows)] if rows else []
        size = sum(rows for _, rows in self.parts) if is_sparse else CHUNK_ROWS
        chunks = [
            Chunk(replay.rows_where(table, columns, [part, *conditions]), rows)
            for part, rows in replay.chunks(self.parts, size)
        ]
        if self.exceptions and chunks:
            chunks.append(Chunk(replay.rows_where(self.exceptions, columns, window), 0))
        return chunks

    def require_whole(self, session: Session, input: Input) -> None:
        """Call after the last chunk. Chunks name parts, so they would have missed those that went."""
        if input.snapshot and read_parts(session, input.snapshot) != self.parts:
            raise StreamBuildError(
                f"The snapshot of {input.table} changed while it was read, so rows may have been missed.",
                "Run the command again, and leave the tables that are named _streambuild_work_* alone.",
            )


def read_parts(session: Session, table: str) -> list[tuple[str, int]]:
    """In the order in which their rows were inserted."""
    parts = session.rows(
        f"SELECT name, rows FROM {active_parts(session, table)} ORDER BY min_block_number, name"
    )
    return [(part["name"], part["rows"]) for part in parts]


def active_parts(session: Session, table: str) -> str:
    database, name = map(literal, session.ddl.locate(table))
    return f"system.parts WHERE database = {database} AND table = {name} AND active"
