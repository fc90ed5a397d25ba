"""Validates an adopted table and keeps the relay through which models read it. The table is never altered."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from streambuild.catalog import Column, Mark, Relation, Storage
from streambuild.catalog.details import StreamDetails, TallyDetails
from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change
from streambuild.planner.request import Outside
from streambuild.planner.sources.kind import ShardBuild, SourcePlanner
from streambuild.planner.sources.tally import plan_tally
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource
from streambuild.sql import landing, names
from streambuild.sql.ddl import structure
from streambuild.sql.references import parse_query

_INTEGER = r"U?Int\d+"
_TIME = r"DateTime(64)?(\(.*\))?"
_ROLE_TYPES = {
    "_replay_partition": (_INTEGER, "an integer type"),
    "_replay_offset": (_INTEGER, "an integer type"),
    "_replay_cursor": (_INTEGER, "an integer type"),
    "_replay_timestamp": (_TIME, "DateTime or DateTime64"),
}


class AdoptedPlanner(SourcePlanner[AdoptedSource]):
    def check_preconditions(self, draft: Draft, shards: int) -> None:
        source = self.source
        table = draft.catalog.relations.get(source.relation)
        if table and table.engine == "Distributed" and shards > 1:
            draft.refuse(
                f"`{source.name}` adopts the Distributed table {table.name}, so each shard would replay "
                "the rows of all.",
                "Adopt the local table behind it. That makes rebuilds exact, too.",
                source.file,
                source.line,
            )
        elif rows := _why_rows_may_bypass(draft.layout, source):
            draft.warnings.append(
                f"The models of {source.name} get {rows} only at their next rebuild. "
                f"Send every insert to {source.relation} on this server."
            )

    def plan_build(self, build: ShardBuild) -> None:
        plan_relay(build.draft, self.source, build.rebuilt, build.setup, build.finish)

    def plan_reset(self, draft: Draft, step: StepDraft, outside: Outside) -> None:
        _reset(draft, self.source, step)


def _why_rows_may_bypass(layout: Layout, source: AdoptedSource) -> str | None:
    """A view sees only the inserts of its own server, whatever the guarantee of a rebuild."""
    catalog = layout.catalog
    table = catalog.relations.get(source.relation)
    if table is None:
        return None
    if table.engine in ("Distributed", "Merge", "Buffer"):
        return f"rows that are inserted into the tables behind {table.name}, or through another server,"
    is_shared = table.replicas > 1 or table.engine.startswith("Shared")
    if is_shared and catalog.database_engine == "Atomic" and not catalog.cloud:
        return f"rows that are inserted into {table.name} on another replica"
    return None


def validate_adopted(draft: Draft, source: AdoptedSource) -> Relation | None:
    def refuse(message: str, hint: str | None) -> None:
        draft.refuse(f"The source `{source.name}` {message}", hint, source.file, source.line)

    catalog = draft.catalog
    table = catalog.relations.get(source.relation)
    if table is None:
        hint = (
            did_you_mean(source.table_name, catalog.relations) or "Create it first; StreamBuild never does."
        )
        database = source.database or catalog.database
        refuse(f"adopts the table `{source.table_name}`, which is not in the database {database}.", hint)
        return None
    if table.is_view or table.engine == "Kafka":
        refuse(f"adopts {table.name}, a {table.engine}.", "Adopt the table that the rows are inserted into.")
    types = {column.name: column.type for column in table.columns}
    for role, column in source.roles.items():
        pattern, wanted = _ROLE_TYPES[role]
        if column not in types:
            refuse(f"maps {role} to `{column}`, which {table.name} lacks.", did_you_mean(column, types))
        elif not re.fullmatch(rf"(LowCardinality\()?(Nullable\()?{pattern}\)*", types[column]):
            refuse(
                f"maps {role} to `{column}`, which is {types[column]}.", f"Map it to a column of {wanted}."
            )
    return table


def plan_relay(
    draft: Draft, source: AdoptedSource, rebuilt: Collection[str], setup: StepDraft, finish: StepDraft
) -> None:
    """The relay carries only what models read, so that it never blocks a change to the other columns."""
    table = validate_adopted(draft, source)
    if table is None:
        return
    name, layout, models = source.name, draft.layout, draft.graph.models
    wanted = [models[model].query for model in rebuilt if models[model].driving == name]
    built = [found for found in layout.readers_of([names.stream(name)]) if found.name in layout.feeds]
    staying = [found for found in built if found.marked.deployment or found.marked.name not in rebuilt]
    during, after = (
        layout.adopted_columns(source, [*wanted, *(parse_query(found.definition.query) for found in readers)])
        for readers in (built, staying)
    )
    stream = draft.catalog.relations.get(names.stream(name))
    for part in (names.stream(name), names.feed(name)):
        draft.claim(part, "stream", "gate")
    if stream and stream.mark and _refuse_drift(draft, source, stream):
        return
    relay = draft.catalog.relations.get(names.feed(name))
    # A relay does not follow its table through a rename, so a replaced table needs a new one.
    is_ours = stream and draft.owns(stream) and stream.details(StreamDetails).table_uuid == table.uuid
    if stream and is_ours and draft.catalog.has(names.feed(name)):
        carried = stream.details(StreamDetails).columns
        if layout.relay_generation(source) is None or any(column.name not in carried for column in during):
            setup.prepare += _reshape(draft, source, during, stream.columns)
            draft.streams[name] = _details(draft, source, during)
            carried = draft.streams[name].columns
        if wanted and len(after) < len(carried):
            finish.prepare += reversed(_reshape(draft, source, after, during))
        plan_tally(draft, setup, source, covers_everything=False)
    elif wanted or built:
        if relay:
            setup.prepare.append(Statement(draft.ddl.drop(relay.name)))
        _create_relay(draft, source, during, setup, stream)


def _create_relay(
    draft: Draft, source: AdoptedSource, columns: Sequence[Column], step: StepDraft, stream: Relation | None
) -> None:
    name, ddl = source.name, draft.ddl
    if stream:
        step.prepare += [*_add_columns(draft, source, [*columns, landing.INSERT_ID], stream.columns)]
        step.prepare.append(_remark(draft, source, columns))
    else:
        create = ddl.create_table(
            names.stream(name), [*columns, landing.INSERT_ID], Storage("Null"), _mark(draft, source, columns)
        )
        step.prepare.append(Statement(create, file=source.file))
    plan_tally(draft, step, source, covers_everything=False)
    select = landing.relay_select(ddl.name(source.relation), (column.name for column in columns))
    step.prepare.append(
        Statement(ddl.create_feed(names.feed(name), names.stream(name), select, draft.mark("gate", name)))
    )
    draft.connected.add(name)
    draft.streams[name] = _details(draft, source, columns)
    reason = f"a relay on the adopted table {source.origin}, which is not altered"
    draft.changes.append(
        Change(action="create", kind="source", name=name, relation=names.stream(name), reason=reason)
    )


def adopted_drift(source: AdoptedSource, stream: Relation) -> list[str]:
    live = stream.details(StreamDetails)
    pairs = {
        "table_name": (live.table_name, source.relation),
        "replay_boundary.columns": (dict(live.roles), dict(source.roles)),
    }
    return [f"{key}: {old} -> {new}" for key, (old, new) in pairs.items() if old != new]


def _refuse_drift(draft: Draft, source: AdoptedSource, stream: Relation) -> bool:
    differences = adopted_drift(source, stream)
    for difference in differences:
        draft.refuse(
            f"The source `{source.name}` differs from the one that its models were built on: {difference}",
            f"Undo the change, or run `streambuild source reset {source.name} --confirm {source.name}`.",
            source.file,
            source.line,
        )
    return bool(differences)


def _mark(draft: Draft, source: AdoptedSource, columns: Iterable[Column]) -> Mark:
    return draft.mark("stream", source.name, _details(draft, source, columns))


def _details(draft: Draft, source: AdoptedSource, columns: Iterable[Column]) -> StreamDetails:
    return StreamDetails(
        table_name=source.relation,
        table_uuid=draft.catalog.relations[source.relation].uuid,
        roles=dict(source.roles),
        columns=tuple(column.name for column in columns),
        generation=draft.relay_generation(source),
    )


def _remark(draft: Draft, source: AdoptedSource, columns: Iterable[Column]) -> Statement:
    return Statement(draft.ddl.remark(names.stream(source.name), _mark(draft, source, columns)))


def _add_columns(
    draft: Draft, source: AdoptedSource, columns: Iterable[Column], live: Sequence[Column]
) -> Iterator[Statement]:
    present = {column.name for column in live}
    for column in columns:
        if column not in live:
            verb = "MODIFY" if column.name in present else "ADD"
            yield Statement(
                draft.ddl.alter(names.stream(source.name), f"{verb} COLUMN {structure([column])}")
            )


def _reshape(
    draft: Draft, source: AdoptedSource, columns: Sequence[Column], live: Sequence[Column]
) -> list[Statement]:
    """In this order when widening and the reverse when narrowing, the mark never promises too much."""
    select = landing.relay_select(draft.ddl.name(source.relation), (column.name for column in columns))
    modify = Statement(draft.ddl.alter(names.feed(source.name), f"MODIFY QUERY {select}"))
    return [*_add_columns(draft, source, columns, live), modify, _remark(draft, source, columns)]


def _reset(draft: Draft, source: AdoptedSource, step: StepDraft) -> None:
    name = source.name
    stream = draft.catalog.relations.get(names.stream(name))
    if stream is None or not draft.owns(stream):
        raise StreamBuildError(f"The source `{name}` has not been built.", "`streambuild build` connects it.")
    validate_adopted(draft, source)
    readers = [
        draft.layout.feeds[live.name]
        for live in draft.layout.readers_of([stream.name])
        if live.name in draft.layout.feeds
    ]
    parts = [names.feed(name), *(view.name for view in readers), names.tally_feed(name), stream.name]
    step.switch += [draft.drop_view(part) for part in parts if draft.catalog.has(part)]
    if tally := draft.catalog.relations.get(names.tally(name)):
        mark = replace(tally.marked, details=replace(tally.details(TallyDetails), complete=False))
        step.switch.append(Statement(draft.ddl.remark(tally.name, mark)))
    differences = "; ".join(adopted_drift(source, stream)) or "no field changed"
    reason = (
        f"{differences}. Its models keep their rows but get no new ones until `streambuild build --changed`"
    )
    draft.changes.append(
        Change(action="replace", kind="source", name=name, relation=stream.name, reason=reason)
    )
