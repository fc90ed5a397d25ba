"""Finishes or undoes what a run left behind. A failed run cleans up after itself the same way."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from streambuild.catalog import WORK_PREFIX, Catalog
from streambuild.executor.barriers import await_starting_reads
from streambuild.executor.holds import FIRST_VERSION_WITH_STOP, AdoptedHold
from streambuild.executor.journal import read_journal, roll_forward
from streambuild.executor.run import Session
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.warehouse.inspect import read_catalog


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
        journals = [read_journal(session.client, read_catalog(session.client)) for session in sessions]
        committed = any(journal and journal.decides for journal in journals)
        for session, journal in zip(sessions, journals, strict=True):
            if committed and journal:
                roll_forward(session, journal)
        for session in sessions:
            _release_all(session, read_catalog(session.client))
        for session in sessions:
            sweep(session)
    return committed


def sweep(session: Session) -> None:
    found = session.client.rows(f"""
        SELECT name, engine = 'MaterializedView' AS writes FROM system.tables
        WHERE database = {literal(session.client.database)} AND startsWith(name, {literal(WORK_PREFIX)})""")
    if not found:
        return
    await_starting_reads(session)
    # Views first: one without its target would fail every insert into its source.
    for writes in (1, 0):
        if doomed := [row["name"] for row in found if row["writes"] == writes]:
            session.execute(session.ddl.drop(*doomed))


def _release_all(session: Session, catalog: Catalog) -> None:
    for caught in catalog.work:
        if (
            caught.mark
            and caught.mark.role == "work"
            and (stream := catalog.relations.get(names.stream(caught.mark.name)))
        ):
            table = replace(caught, columns=caught.columns[:-1])
            AdoptedHold(session, stream, table, caught.mark.details["caught_by"]).release()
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
    if catalog.version >= FIRST_VERSION_WITH_STOP:
        # The server does not say which tables are stopped.
        for source in {*(kafka.marked.name for kafka in catalog.marked("kafka")), *taking_over}:
            session.execute(session.ddl.system("START", names.kafka(source)))
