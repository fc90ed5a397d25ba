"""Links the parts of a snapshot into a shadow table, and shows that all of its rows arrived."""

from dataclasses import replace

from streambuild.errors import StreamBuildError
from streambuild.executor.chunks import active_parts
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.operations.replays import insert
from streambuild.executor.operations.snapshots import attach_parts
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.links import Link
from streambuild.sql.quoting import literal

_PARTS_PER_STATEMENT = 200


@perform.register
def link(operation: Link, run: StepRun) -> None:
    input = operation.input
    assert input.snapshot
    with run.session.step(operation.title):
        run.client.settings.require_whole_results()
        cut = _copy_cut_parts(operation, run) if operation.recomputed else []
        run.history[input.table].require_whole(run.session, input)
        for start in range(0, len(cut), _PARTS_PER_STATEMENT):
            drops = (f"DROP PART {literal(name)}" for name in cut[start : start + _PARTS_PER_STATEMENT])
            run.session.execute(operation.leave_out.write(", ".join(drops)))
        due = run.count(operation.shadow) + run.count(input.snapshot)
        perform_all(operation.reshape, run)
        attach_parts(run, input.snapshot, operation.attach)
        if operation.is_countable and (rows := run.count(operation.shadow)) != due:
            raise StreamBuildError(
                f"The next table of `{operation.copy.model}` got {rows:,} of the {due:,} rows to keep.",
                "Run the command again, and leave the tables that are named _streambuild_work_* alone.",
            )
        perform_all(operation.finish, run)


def _copy_cut_parts(operation: Link, run: StepRun) -> list[str]:
    """Gives the names of those parts."""
    session, input, history = run.session, operation.input, run.history[operation.input.table]
    assert input.snapshot
    # Where the last row of a key wins, the parts of a partition must stay in order, so all are copied.
    column, virtual = ("partition_id", "_partition_id") if operation.copy.ordered else ("name", "_part")
    cut = f"SELECT DISTINCT {virtual} FROM {run.ddl.name(input.snapshot)} WHERE {operation.recomputed}"
    found = session.rows(f"SELECT name FROM {active_parts(session, input.snapshot)} AND {column} IN ({cut})")
    names = {row["name"] for row in found}
    parts = [part for part in history.parts if part[0] in names]
    for chunk in replace(history, parts=parts).chunks(session, input):
        insert(run, operation.copy, chunk)
    return [name for name, _ in parts]
