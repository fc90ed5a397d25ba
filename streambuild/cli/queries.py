"""The command `query`."""

import json
import re
import sys
from pathlib import Path

import click

from streambuild.actions import queries
from streambuild.cli import options
from streambuild.cli.output import notify, print_json, print_table
from streambuild.wording import counted
from streambuild.workspace import Workspace

_MOST_ROWS_SHOWN = 1000
_NUMBER = re.compile(r"(Nullable\(|LowCardinality\()*(U?Int|Float|Decimal)")


@click.command()
@click.argument("sql")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Stream all rows to a .csv, .tsv, .jsonl or .parquet file.",
)
@click.option("--raw", is_flag=True, help="In CSV and TSV, do not guard text that looks like a formula.")
@options.json_option
@options.with_workspace
def query(workspace: Workspace, sql: str, output: Path | None, raw: bool, as_json: bool) -> None:
    """Run a read-only query, in which __ref and __source name live tables. `-` reads standard input.

    \b
      streambuild query 'SELECT * FROM __ref("daily_revenue") FINAL'
      streambuild query 'SELECT * FROM __ref("sales")' --output sales.parquet
    """
    if raw and not output:
        raise click.UsageError("--raw goes with --output.")
    text = sys.stdin.read() if sql == "-" else sql
    if output:
        queries.export_query(workspace, text, output, raw=raw)
        if as_json:
            print_json({"output": output})
        else:
            notify(f"Wrote {output}.")
        return
    result = queries.query(workspace, text, None if as_json else _MOST_ROWS_SHOWN)
    if as_json:
        print_json({"columns": result.columns, "types": result.types, "rows": result.rows})
        return
    numbers = [name for name, type_ in zip(result.columns, result.types, strict=True) if _NUMBER.match(type_)]
    print_table(result.columns, ([_cell(value) for value in row] for row in result.rows), numbers)
    more = " shown; --output FILE gives them all" if result.truncated else ""
    notify(counted(len(result.rows), "row") + more)


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
