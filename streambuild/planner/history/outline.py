"""What a build does with each model's rows, on all shards together."""

from streambuild.catalog.spans import Span
from streambuild.frozen import frozen
from streambuild.planner.history.choices import Choice
from streambuild.planner.history.division import Division
from streambuild.wording import counted


@frozen(kw_only=True)
class Outline:
    choice: Choice
    # None if no row is kept, and for a bounded replay, whose start each shard settles for itself.
    division: Division | None = None
    # How many rows its table stores. None if it has no table.
    rows: int | None = None
    # Of those, the ones that are kept, and the kept ones that a new TTL removes.
    kept: int = 0
    expiring: int = 0
    # Why the recomputed range is as it is.
    reason: str | None = None

    def describe(self, division: Division | None, origin: str | None) -> str | None:
        """`origin` is the source or model that rows are recomputed from. A scheduled model may have none."""
        if self.rows is None:
            return None
        rows = counted(self.rows, "row")
        if division is None or (division.span == Span() and not self.kept):
            text = f"keeps no rows, and recomputes the whole table from {origin or 'its inputs'} ({rows} now)"
        elif division.span is None or division.column is None:
            text = f"keeps all {rows}, and recomputes none"
            text += "; the new SQL applies from this build on" * self.choice.is_edited
        else:
            text = (
                f"keeps {counted(self.kept, 'row')}, and recomputes {division.column.name} {division.span} "
                f"({counted(self.rows - self.kept, 'row')} now)"
            )
        obstacle = self.choice.obstacle
        reason = f"none can be kept, because {obstacle.message}" if obstacle else self.reason
        expiring = f"its new TTL expires {counted(self.expiring, 'kept row')}" if self.expiring else None
        return "; ".join(filter(None, [text, reason, expiring]))
