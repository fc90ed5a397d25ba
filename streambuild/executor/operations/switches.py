"""Commits a step, switches, and drops what is left."""

from streambuild.catalog import WORK_PREFIX
from streambuild.executor.barriers import await_starting_reads
from streambuild.executor.journal import journal_text
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.switches import Commit, Sweep, Switch
from streambuild.sql.quoting import literal


@perform.register
def commit(operation: Commit, run: StepRun) -> None:
    text = journal_text(run.client, operation.switch, operation.decides)
    run.session.lock.confirm()
    run.session.execute(operation.insert.write(literal(text)))


@perform.register
def switch(operation: Switch, run: StepRun) -> None:
    run.until_the_end.enter_context(run.session.shielded())
    perform_all(operation.statements, run)


@perform.register
def sweep(operation: Sweep, run: StepRun) -> None:
    found = run.client.rows(f"""
        SELECT name, engine = 'MaterializedView' AS writes FROM system.tables
        WHERE database = {literal(run.ddl.database)} AND startsWith(name, {literal(WORK_PREFIX)})""")
    if not found:
        return
    await_starting_reads(run.session)
    views = [row["name"] for row in found if row["writes"]]
    linked = [row["name"] for row in found if row["name"] in operation.linked]
    others = [row["name"] for row in found if row["name"] not in (*views, *linked)]
    # Views first: one without its target would fail every insert into its source.
    for drop, doomed in ((operation.drop, views), (operation.drop, others), (operation.drop_linked, linked)):
        if doomed:
            run.session.execute(drop.write(", ".join(map(run.ddl.name, doomed))))
