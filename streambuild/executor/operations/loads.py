"""Loads a file source."""

from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.loads import Load


@perform.register
def load(operation: Load, run: StepRun) -> None:
    from streambuild.warehouse.lookups import load_file

    session, source = run.session, operation.source
    with session.step(f"Load {source.relative_path}"):
        load_file(run.client, source, operation.table, operation.columns, session.query_id(slow=True))
    if not run.count(operation.table):
        session.warn(f"{source.relative_path} has no rows, so joins to it will match nothing.")
