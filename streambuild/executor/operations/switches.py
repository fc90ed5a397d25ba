"""Commits a step, switches, and drops what is left."""

from collections.abc import Iterable

from streambuild.catalog import WORK_PREFIX
from streambuild.catalog.details import EntriesDetails
from streambuild.executor.barriers import await_starting_reads
from streambuild.executor.journal import journal_text
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.switches import Commit, Sweep, Switch
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.warehouse.inspect import read_detached, read_relations


@perform.register
def commit(operation: Commit, run: StepRun) -> None:
    text = journal_text(run.client, _needed(operation.switch, run), operation.decides)
    run.session.lock.confirm()
    run.session.execute(operation.insert.write(literal(text)))
    if operation.decides:
        run.session.run.is_switching = True


@perform.register
def switch(operation: Switch, run: StepRun) -> None:
    run.until_the_end.enter_context(run.session.shielded())
    perform_all(_needed(operation.statements, run), run)


def _needed(statements: Iterable[Statement], run: StepRun) -> list[Statement]:
    return [statement for statement in statements if statement.renews not in run.unchanged_views]


@perform.register
def sweep(operation: Sweep, run: StepRun) -> None:
    prefixes = literal(f"^({WORK_PREFIX}|{names.ENTRIES_PREFIX})")
    found = run.client.rows(f"""
        SELECT name, engine FROM system.tables
        WHERE database = {literal(run.ddl.database)} AND match(name, {prefixes})""")
    if any(row["name"].startswith(names.ENTRIES_PREFIX) for row in found):
        in_use = _entries_in_use(run)
        found = [row for row in found if row["name"] not in in_use]
    if not found:
        return
    await_starting_reads(run.session)
    views = [row["name"] for row in found if row["engine"] == "MaterializedView"]
    dictionaries = [row["name"] for row in found if row["engine"] == "Dictionary"]
    linked = [row["name"] for row in found if row["name"] in operation.linked]
    others = [row["name"] for row in found if row["name"] not in (*views, *dictionaries, *linked)]
    # Views first: one without its target would fail every insert into its source.
    for drop, doomed in (
        (operation.drop, views),
        (operation.drop_dictionaries, dictionaries),
        (operation.drop, others),
        (operation.drop_linked, linked),
    ):
        if doomed:
            run.session.execute(drop.write(", ".join(map(run.ddl.name, doomed))))


def _entries_in_use(run: StepRun) -> set[str | None]:
    relations = read_relations(run.client).values()
    in_use = {found.built.entries for found in relations if found.built and not found.is_work}
    # A detached dictionary shows no mark, and may be attached again.
    detached = read_detached(run.client)
    return in_use | {
        found.name for found in relations if found.details(EntriesDetails).dictionary in detached
    }
