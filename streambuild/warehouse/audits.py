"""Runs one audit query."""

import json

from streambuild.frozen import frozen
from streambuild.sql.column_types import KEEP_SCALE
from streambuild.sql.query import subquery
from streambuild.warehouse.client import MERGED, Client, Row
from streambuild.warehouse.inherited import WHOLE_RESULTS
from streambuild.warehouse.request_settings import Settings
from streambuild.wording import Digits

SAMPLE_ROWS = 5


@frozen
class Violations:
    count: int
    sample: list[Row]


def find_violations(
    client: Client, sql: str, settings: Settings | None = None, query_id: str | None = None
) -> Violations:
    personal = {name: value for name, value in client.settings.personal.items() if name not in WHOLE_RESULTS}
    sent = {**personal, **MERGED, **(settings or {})}
    (row,) = client.rows(f"SELECT count() AS violations FROM {subquery(sql)}", sent, query_id)
    if not row["violations"]:
        return Violations(0, [])
    body = client.raw(
        f"SELECT * FROM {subquery(sql)} LIMIT {SAMPLE_ROWS}", "JSONEachRow", {**sent, **KEEP_SCALE}
    )
    lines = filter(None, body.decode(errors="replace").split("\n"))
    return Violations(row["violations"], [json.loads(line, parse_float=Digits) for line in lines])
