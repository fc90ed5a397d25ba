"""Finishes or undoes what a run left behind. A failed run cleans up after itself the same way."""

from collections.abc import Sequence
from contextlib import ExitStack

from streambuild.catalog import Catalog
from streambuild.catalog.details import CatchDetails, StreamDetails
from streambuild.executor.journal import read_journal, roll_forward
from streambuild.executor.operations import perform
from streambuild.executor.run import Session
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations import refreshes
from streambuild.planner.operations.switches import Sweep
from streambuild.planner.sources import holds
from streambuild.planner.steps import Step
from streambuild.sql import names
from streambuild.warehouse.inspect import read_inventory


def held_sources(catalog: Catalog) -> list[str]:
    entrances = [*catalog.marked("kafka"), *catalog.marked("stream")]
    return [found.marked.name for found in entrances if names.feed(found.marked.name) in catalog.detached]


def needs_healing(catalog: Catalog) -> bool:
    return bool(catalog.work or held_sources(catalog) or names.LOCK in catalog.relations)


def heal(sessions: Sequence[Session]) -> bool:
    """True if it finished a committed switch."""
    with ExitStack() as stack:
        for session in sessions:
            stack.enter_context(session.shielded())
            session.settle()
        journals = [read_journal(session.client, read_inventory(session.client)) for session in sessions]
        committed = any(journal and journal.decides for journal in journals)
        for session, journal in zip(sessions, journals, strict=True):
            if committed and journal:
                roll_forward(session, journal)
        catalogs = [read_inventory(session.client) for session in sessions]
        runs = [StepRun(session, Step("Heal")) for session in sessions]
        # Every source flows again before any caught rows are passed on, which can fail.
        for session, catalog in zip(sessions, catalogs, strict=True):
            _reconnect(session, catalog)
        for run, catalog in zip(runs, catalogs, strict=True):
            _deliver_caught_rows(run, catalog)
        for run in runs:
            perform(Sweep(), run)
    return committed


def _deliver_caught_rows(run: StepRun, catalog: Catalog) -> None:
    for caught in catalog.work:
        owner = caught.details(CatchDetails).caught_by
        if owner and (stream := catalog.relations.get(names.stream(caught.marked.name))):
            details = stream.details(StreamDetails)
            hold = holds.TableHold(
                run.ddl, caught.marked.name, owner, details.table_name, caught.columns[:-1], details.columns
            )
            perform(hold.release(), run)


def _reconnect(session: Session, catalog: Catalog) -> None:
    # A source that is being taken over has no mark yet, so its view goes by its Kafka table's name.
    consumers = [
        name.removeprefix(names.kafka("")) for name in catalog.relations if name.startswith(names.kafka(""))
    ]
    taking_over = [
        name for name in consumers if any(work.name.endswith(f"__kafka__{name}") for work in catalog.work)
    ]
    for source in {*held_sources(catalog), *taking_over}:
        if names.feed(source) in catalog.detached:
            session.execute(session.ddl.attach(names.feed(source)))
    for note in catalog.work:
        if (view := note.name.partition(f"__{refreshes.STOPPED}__")[2]) in catalog.relations:
            session.execute(session.ddl.system("START VIEW", view))
    if catalog.version >= holds.FIRST_VERSION_WITH_STOP:
        for source in consumers:
            if source in taking_over or _was_stopped_by_a_run(catalog, source):
                session.execute(session.ddl.system("START", names.kafka(source)))


def _was_stopped_by_a_run(catalog: Catalog, source: str) -> bool:
    """A consumer that was stopped by hand must stay stopped."""

    def has_work(purpose: str) -> bool:
        return any(work.name.endswith(f"__{purpose}__{source}") for work in catalog.work)

    # An earlier release left no note of its stop, only the detached view.
    return has_work(holds.STOPPED) or (source in held_sources(catalog) and not has_work(holds.BLOCKER))
