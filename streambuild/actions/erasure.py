"""The plan for `erase`."""

import secrets
from collections import Counter
from collections.abc import Sequence

from streambuild.errors import Diagnostic, ProjectError, StreamBuildError, did_you_mean
from streambuild.planner.erasure import erase
from streambuild.planner.erasure.search import Place, Search
from streambuild.planner.plan import Plan
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.sql import landing, names
from streambuild.sql.removal import Person
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.rehearsal import lacks_resources
from streambuild.workspace import Workspace


def plan_erase(
    workspace: Workspace, identifier: str, values: Sequence[str], *, writing: bool = False
) -> Plan:
    streams = (source for source in workspace.compiled.sources.values() if isinstance(source, StreamSource))
    known = {name for source in streams for name in source.identifiers}
    if identifier not in known:
        hint = 'Say in each source how to find a person\'s rows: identifiers: {user_id: "<SQL over its row>"}'
        raise StreamBuildError(
            f"No source has the identifier `{identifier}`.", did_you_mean(identifier, known) or hint
        )
    person = Person.of(identifier, values, secrets.token_hex(8))
    searches = [Search(layout, person) for layout in workspace.layouts(workspace.catalogs(writing=writing))]
    found = erase.Found(Counter(), Counter(), Counter(), Counter())
    for client, search in zip(workspace.clients, searches, strict=True):
        for place in list(search.places.values()):
            _count(client, search, place, found)
        for place in (place for name, place in search.places.items() if found.rows[name]):
            _count_returning(client, search, place, found)
        # An error of the server could quote a row, and the run history keeps errors.
        client.keep_secrets({f"erased value {number}": value for number, value in enumerate(values)})
    return erase.plan_erase(searches, found, names.new_run_id())


def _count(client: Client, search: Search, place: Place, found: erase.Found) -> None:
    table, source, identifier = place.table.name, place.source, search.person.identifier
    try:
        found.rows[place.name] += client.value(search.count(place))
    except ServerError as error:
        if source is None or lacks_resources(error):
            raise
        message = f"`identifiers.{identifier}` of `{source.name}` fails on {table}: {error.summary}"
        if table == source.relation:
            raise ProjectError([Diagnostic(message, source.file, source.line)]) from None
        # A table that a reset has set aside may have had another format.
        del search.places[table]
        search.out_of_reach.append(f"{message.rstrip('.')}. Drop that table to erase it.")
        return
    if isinstance(source, KafkaSource):
        unknown = f"NOT ({landing.READABLE} OR {place.condition})"
        found.undecoded[table] += client.value(
            f"SELECT count() FROM {client.ddl.name(table)} WHERE {unknown}"
        )


def _count_returning(client: Client, search: Search, place: Place, found: erase.Found) -> None:
    if query := search.count_returning(place):
        select, joins = query
        try:
            (found.returning_by_join if joins else found.returning)[place.table.name] += client.value(select)
        except ServerError as error:
            search.out_of_reach.append(
                f"It is not known whether a rebuild brings rows back to {place.table.name}: {error.summary}"
            )
