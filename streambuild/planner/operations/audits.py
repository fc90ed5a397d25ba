"""Running audits on the tables that a step has filled."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment


@frozen
class AuditQuery:
    name: str
    sql: str
    severity: str
    file: str
    line: int
    # It reads every shard, so one run is enough.
    spans_shards: bool = False


@frozen
class Audit(Operation):
    """Runs them all, and then fails if one of severity `error` found rows."""

    queries: tuple[AuditQuery, ...]
    # What a failure leaves behind, if the step is not simply undone.
    outcome: str | None = None

    def script(self) -> Iterator[str]:
        # The line break ends a trailing comment.
        return (f"{comment(f'Audit {query.name!r}')}\n{query.sql}\n;" for query in self.queries)
