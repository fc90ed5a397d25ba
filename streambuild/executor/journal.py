"""The commit point. Once a switch is written down, this run or the next will finish it."""

import json
from collections.abc import Sequence

from streambuild.catalog import FORMAT_VERSION, Catalog, require_readable
from streambuild.errors import StreamBuildError
from streambuild.executor.run import Session
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Statement
from streambuild.sql import names
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_identities


@frozen
class Entry:
    sql: str
    guard: str | None
    uuid: str | None
    may_fail: bool = False


@frozen
class Journal:
    entries: list[Entry]
    # Written after every other shard's: the switch is committed if and only if this one exists.
    decides: bool


def journal_text(client: Client, statements: Sequence[Statement], decides: bool) -> str:
    identities = read_identities(client)
    entries = [
        [statement.sql, statement.guard, identities.get(statement.guard or ""), statement.may_fail]
        for statement in statements
    ]
    return json.dumps({"streambuild": FORMAT_VERSION, "decides": decides, "entries": entries})


def read_journal(client: Client, catalog: Catalog) -> Journal | None:
    for relation in catalog.work:
        if relation.name.endswith(f"__{names.JOURNAL}__") and (
            body := client.value(f"SELECT body FROM {client.ddl.name(relation.name)}")
        ):
            stored = json.loads(body)
            require_readable(stored["streambuild"], "The journal of an interrupted run")
            return Journal([Entry(*entry) for entry in stored["entries"]], stored["decides"])
    return None


def roll_forward(session: Session, journal: Journal) -> None:
    for entry in journal.entries:
        if entry.may_fail:
            session.execute_or_warn(entry.sql)
        elif (
            entry.guard is None or read_identities(session.client, entry.guard).get(entry.guard) == entry.uuid
        ):
            try:
                session.execute(entry.sql)
            except ServerError as error:
                raise StreamBuildError(
                    f"A committed switch cannot be finished, and its sources stay held: {error.summary}",
                    "Remove the obstacle, then run `streambuild doctor --fix`. "
                    f"The statement:\n{entry.sql[:300]}",
                ) from None
