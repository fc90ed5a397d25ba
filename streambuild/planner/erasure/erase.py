"""Plans `erase`, which removes a person's rows from every table that can tell them from others."""

from collections import Counter
from collections.abc import Sequence

from streambuild.frozen import frozen
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.erasure.removal import Removal
from streambuild.planner.erasure.search import Place, Search
from streambuild.planner.plan import Change, Gate, Plan
from streambuild.project.sources import AdoptedSource, KafkaSource
from streambuild.wording import counted

TOKEN = "ERASE"


@frozen
class Found:
    """The counts of all shards together, by the name of the place."""

    rows: Counter[str]
    # The rows that a rebuild would bring back: from the source, and perhaps from a joined table.
    returning: Counter[str]
    returning_by_join: Counter[str]
    # The messages of a landing table that did not decode, and that the identifier does not match.
    undecoded: Counter[str]


def plan_erase(searches: Sequence[Search], found: Found, run_id: str) -> Plan:
    drafts = [Draft(search.layout.graph, search.layout.catalog, run_id) for search in searches]
    for draft, search in zip(drafts, searches, strict=True):
        draft.warnings += [f"Out of reach: {sentence}" for sentence in search.out_of_reach]
        _describe_returns(draft, search, found)
        if found.rows.total():
            _write_steps(draft, search)
            _describe(draft, search, found)
        else:
            draft.notes.append(
                f"No table that can be searched has a row with this `{search.person.identifier}`."
            )
    return assemble("erase", drafts)


def _write_steps(draft: Draft, search: Search) -> None:
    removal, places = Removal(draft, f"Erase by {search.person.identifier}"), search.places.values()
    for place in places:
        source = place.source
        if place.packed:
            removal.from_outbox(place.table, place.condition, place.packed)
        elif isinstance(source, AdoptedSource):
            removal.from_replays(source, place.expression, place.condition)
        elif isinstance(source, KafkaSource) and place.table.name == source.relation:
            retired = {
                at.table.name: at.condition for at in places if at.source is source and at is not place
            }
            removal.from_source(source, place.condition, retired)
        else:
            removal.from_table(place.table, place.condition)
    removal.finish()


def _describe(draft: Draft, search: Search, found: Found) -> None:
    for name, place in search.places.items():
        draft.changes.append(_change(place, found.rows[name]))
        if place.source and (reason := draft.why_inexact(place.source.name)):
            draft.warnings.append(
                f"`{place.source.name}` cannot be held: {reason}. If the person's rows are still arriving, "
                "some tables may keep one that others lose. Then run this again."
            )
    draft.notes.append(
        "Backups keep the rows, and so do ClickHouse's replaced parts for about eight minutes."
    )
    message = f"This erases {counted(found.rows.total(), 'row')}, and cannot be undone."
    draft.gates.append(Gate("erasure", search.person.identifier, message, TOKEN))
    draft.protect(relations=(at.table for name, at in search.places.items() if found.rows[name]))


def _change(place: Place, rows: int) -> Change:
    built, source = place.table.built, place.source
    verb = "leave {} out of every build" if isinstance(source, AdoptedSource) else "delete {}"
    return Change(
        action="update",
        kind="table" if built else "sink" if place.packed else "source",
        name=source.name if source else place.table.marked.name,
        relation=place.table.name,
        pipeline=built.pipeline if built else None,
        reason=verb.format(counted(rows, "row")),
    )


def _describe_returns(draft: Draft, search: Search, found: Found) -> None:
    name = search.person.identifier
    for table, place in search.places.items():
        if rows := found.undecoded[table]:
            draft.warnings.append(
                f"Out of reach: {table} holds {counted(rows, 'message')} that did not decode, and that may "
                "be the person's. If `source retry` decodes them, run this again."
            )
        if rows := found.returning_by_join[table]:
            draft.warnings.append(
                f"A rebuild brings {counted(rows, 'row')} back to {table}, unless `{name}` comes from a "
                "joined table that is erased too."
            )
        if rows := found.returning[table]:
            source = draft.graph.sources[place.table.definition.source or ""]
            draft.refuse(
                f"A rebuild would bring {counted(rows, 'row')} of the person back to {table}, from rows of "
                f"`{source.name}` that its `identifiers.{name}` does not find.",
                f"Give the source SQL for `{name}` that finds them all. It may give an array of values.",
                source.file,
                source.line,
            )
