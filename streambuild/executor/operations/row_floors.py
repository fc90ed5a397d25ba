"""Compares the rows of each shadow with those of its live table, over all shards."""

from collections import Counter

from streambuild.errors import Diagnostic, ProjectError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.row_floors import RequireRows, RowFloor
from streambuild.warehouse.client import MERGED
from streambuild.wording import counted


@perform.register
def require_rows(operation: RequireRows, run: StepRun) -> None:
    def count(table: str) -> int:
        (row,) = run.session.rows(f"SELECT count() AS total FROM {run.ddl.name(table)}", MERGED)
        return int(row["total"])

    tables = [table for table in operation.floor.tables if table.is_sharded or not run.session.shard]
    with run.session.step("Compare row counts"):
        before = {table.model: count(table.live) for table in tables if table.live}
        perform(operation.catch_up, run)
        run.row_counts = before, {table.model: count(table.shadow) for table in tables}
        # The last shard to have counted judges for all.
        counts = [peer.row_counts for peer in run.peers if peer.row_counts]
        if len(counts) == len(run.peers):
            live, new = (sum(map(Counter, side), Counter[str]()) for side in zip(*counts, strict=True))
            _judge(operation.floor, live, new)


def _judge(floor: RowFloor, live: Counter[str], new: Counter[str]) -> None:
    if failures := [
        Diagnostic(
            f"`{table.model}` would shrink from {live[table.model]:,} to {counted(new[table.model], 'row')}, "
            f"and `build.minimum_row_ratio` is {floor.ratio:g}.",
            table.file,
            hint="If that is intended, build with --allow-shrinking.",
        )
        for table in floor.tables
        if live[table.model] and new[table.model] / live[table.model] < floor.ratio
    ]:
        raise ProjectError(failures)
