"""Runs one audit query."""

from dataclasses import dataclass

from streambuild.sql.query import subquery
from streambuild.warehouse.client import MERGED, Client, Row, Settings
from streambuild.warehouse.inherited import WHOLE_RESULTS

SAMPLE_ROWS = 5


@dataclass(frozen=True)
class Violations:
    count: int
    sample: list[Row]


def find_violations(
    client: Client, sql: str, settings: Settings | None = None, query_id: str | None = None
) -> Violations:
    personal = {name: value for name, value in client.personal.items() if name not in WHOLE_RESULTS}
    settings = {**personal, **MERGED, **(settings or {})}
    (row,) = client.rows(f"SELECT count() AS violations FROM {subquery(sql)}", settings, query_id)
    if not row["violations"]:
        return Violations(0, [])
    return Violations(
        row["violations"], client.rows(f"SELECT * FROM {subquery(sql)} LIMIT {SAMPLE_ROWS}", settings)
    )
