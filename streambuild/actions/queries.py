"""Runs a user's SELECT with `__ref` and `__source` resolved."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.planner.layout import Layout
from streambuild.sql.lexer import nest, tokenize
from streambuild.sql.references import parse_query
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_catalog
from streambuild.warehouse.request_settings import Settings
from streambuild.workspace import Workspace

# Writes go through plans and their gates.
_READ_ONLY: Settings = {"readonly": 2, "distributed_product_mode": "global"}
_AS_JSON: Settings = {
    "default_format": "JSONCompact",
    "output_format_json_quote_denormals": 1,
    # Otherwise a late error follows rows that look like the whole answer.
    "wait_end_of_query": 1,
}
_ONLY_READS = "`query` only reads."
# `format` may also be a column's name, as in `ORDER BY format DESC`.
_OWN_OUTPUT = re.compile(
    r" INTO OUTFILE | FORMAT (JSON|CSV|TSV|TAB|PRETTY|PARQUET|VERTICAL|MARKDOWN|VALUES|NATIVE|NULL)\w*"
    r"($| SETTINGS )"
)


@frozen
class Result:
    columns: list[str]
    types: list[str]
    rows: list[list[Any]]
    # There were more rows than the limit.
    truncated: bool


def query(workspace: Workspace, sql: str, limit: int | None = None) -> Result:
    limits: Settings = {"max_result_rows": limit + 1, "result_overflow_mode": "break"} if limit else {}
    with _explained():
        client = workspace.clients[0]
        body = client.raw(
            _resolved(workspace, sql), None, {**client.settings.personal, **_READ_ONLY, **_AS_JSON, **limits}
        )
    try:
        answer = json.loads(body.decode(errors="replace"), parse_float=_exact)
        columns, types = ([column[key] for column in answer["meta"]] for key in ("name", "type"))
        rows = answer["data"]
    except (ValueError, KeyError, TypeError):
        raise StreamBuildError("The query did not return rows.", _ONLY_READS) from None
    return Result(columns, types, rows[:limit], limit is not None and len(rows) > limit)


def export_query(workspace: Workspace, sql: str, path: Path, *, raw: bool) -> None:
    from streambuild.warehouse.exports import export

    with _explained():
        client = workspace.clients[0]
        export(
            client,
            _resolved(workspace, sql),
            path,
            raw=raw,
            settings={**client.settings.personal, **_READ_ONLY},
        )


def _exact(digits: str) -> float | str:
    """A Decimal that a float would round stays text."""
    return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else digits


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        hint = _ONLY_READS if error.name == "READONLY" else error.diagnostics[0].hint
        if re.match(
            r"Cannot modify '(?!readonly')\w+' setting|Setting \w+ should not be changed", error.message
        ):
            hint = "This user may not change it. For one that only reads, set `readonly = 2` in its profile."
        raise StreamBuildError(error.summary, hint) from None


def _resolved(workspace: Workspace, sql: str) -> str:
    words = [token.text.upper() for token in nest(tokenize(sql)) if token.text != ";"]
    if not words:
        raise StreamBuildError("The query is empty.")
    if _OWN_OUTPUT.search(" ".join(word if word.isidentifier() else "?" for word in words)):
        raise StreamBuildError(
            "The query chooses its own output.", "Leave out FORMAT and INTO OUTFILE; use --json or --output."
        )
    parsed = parse_query(sql)
    layout = Layout(workspace.graph, read_catalog(workspace.clients[0]))
    is_split = not parsed.references or any(layout.is_sharded(read.name) for read in parsed.references)
    if is_split and len(workspace.clients) > 1 and not workspace.graph.settings.cluster:
        workspace.notify("This reads the first shard only. Set the target's `cluster` to read all of them.")
    return parsed.knowing(layout.graph.sources).render(layout.bind_reader)
