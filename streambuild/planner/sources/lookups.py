"""Plans the tables of file and PostgreSQL sources. They are built aside and swapped in with the models."""

from collections.abc import Collection

from streambuild.catalog import Storage
from streambuild.catalog.details import FileDetails, PostgresDetails
from streambuild.compiler.graph import Model
from streambuild.planner.dependents import check_dependents
from streambuild.planner.difference import column_diff
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.loads import Load
from streambuild.planner.plan import Change, Check
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.scope import postgres_details
from streambuild.planner.request import Lookup, Outside
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import FileSource, PostgresSource, Source
from streambuild.sql import landing, names
from streambuild.sql.ddl import empty_select, trial_table
from streambuild.sql.references import parse_query
from streambuild.sql.secrets import Reveal

# Before it, refreshable views were experimental.
FIRST_VERSION_WITH_REFRESH = (24, 10)


def plan_file(
    closure: Closure, step: StepDraft, source: FileSource, lookup: Lookup, rebuilt: Collection[str]
) -> None:
    draft, name = closure.draft, source.name
    live = draft.catalog.relations.get(names.raw(name))
    loaded = live.details(FileDetails) if live and draft.owns(live) else FileDetails()
    stale = [
        model
        for model, relation in draft.layout.live.items()
        if model not in rebuilt and relation.definition.lookups.get(name, lookup.digest) != lookup.digest
    ]
    if stale:
        draft.notes.append(
            f"{', '.join(stale)} joined older content of {source.relative_path}; only new rows see the "
            f"present one. To redo history, build with --select {name}+"
        )
    if loaded.digest == lookup.digest:
        return
    work = draft.work("file", name)
    columns = tuple((column.name, column.type) for column in lookup.columns)
    mark = draft.mark("lookup", name, FileDetails(digest=lookup.digest, columns=columns))
    step.prepare.append(
        Statement(draft.ddl.create_table(work, lookup.columns, Storage(), mark), file=source.file)
    )
    step.prepare.append(Load(source, work, draft.ddl.name(work), lookup.columns))
    create = trial_table(lookup.columns, Storage())
    draft.checks.append(
        Check(create, f"ClickHouse rejects the columns of `{name}`", source.file, source.line)
    )
    check_dependents(draft, {names.raw(name): lookup.columns})
    old = loaded.loaded or lookup.columns
    reason = f"{source.relative_path} changed" if live else f"new, from {source.relative_path}"
    _replace(
        closure,
        source,
        work,
        empty_select(lookup.columns),
        reason,
        lookup.digest,
        column_diff(old, lookup.columns),
    )


def plan_postgres(closure: Closure, step: StepDraft, source: PostgresSource, outside: Outside) -> None:
    """Linked afresh whenever a reader is rebuilt, since the link fixes the columns that it sees."""
    draft, name = closure.draft, source.name
    work, details = draft.work("postgres", name), postgres_details(source, outside)
    live = draft.catalog.relations.get(names.raw(name))
    linked = live.details(PostgresDetails) if live else PostgresDetails()
    rotated = linked != details and linked.address == details.address
    if not (rotated or any(name in model.inputs for model in closure.models.values())):
        return
    for model in closure.tables:
        if model.driving == name:
            _check_refreshed(draft, model, source)

    def create(reveal: Reveal) -> str:
        login = (source.user, reveal(name, "password"))
        arguments = landing.postgres_arguments(
            source.host, source.port, source.database, source.table, *login
        )
        mark = draft.mark("postgres", name, details)
        return draft.ddl.create_linked_table(work, f"ENGINE = PostgreSQL({arguments})", mark)

    step.prepare.append(Statement.secret(create, source.file))
    stand_in = f"(SELECT * FROM postgresql({source.arguments}))"
    subject = f"ClickHouse cannot read the source `{name}`"
    draft.checks.append(Check(f"DESCRIBE {stand_in}", subject, source.file, source.line, secret=True))
    reason = "its password changed" if rotated else f"a link to {details.address}"
    _replace(closure, source, work, stand_in, reason, details.address)


def _check_refreshed(draft: Draft, model: Model, source: PostgresSource) -> None:
    assert model.storage
    if draft.catalog.version < FIRST_VERSION_WITH_REFRESH:
        draft.refuse(
            "`{}` needs a refreshable view, and so ClickHouse {}.{} or later; this is {}.{}.".format(
                model.name, *FIRST_VERSION_WITH_REFRESH, *draft.catalog.version
            ),
            "Upgrade the server, or read the source in a `kind view` model.",
            model.file,
        )
    if not source.append:
        return
    if model.storage.family in ("SummingMergeTree", "AggregatingMergeTree"):
        draft.warnings.append(
            f"Each refresh adds the rows of {source.name} to the totals of {model.name} again. "
            "Unless its key holds the time of the refresh, set `append: false`."
        )
    # The compiler has checked the models that are enabled; disabled ones stream on unseen by it.
    for reader in draft.layout.readers_of([model.relation]):
        if reader.marked.name not in draft.graph.disabled or reader.name not in draft.layout.feeds:
            continue
        joins = (read for read in parse_query(reader.definition.query).references if read.name == model.name)
        if not (model.storage.family == "ReplacingMergeTree" and all(join.final for join in joins)):
            draft.refuse(
                f"The disabled model `{reader.marked.name}` still joins `{model.name}`, and would count "
                "rows twice once each refresh appends to it.",
                f"Set `append: false` on `{source.name}`, or enable the model and change its join.",
                source.file,
                source.line,
            )


def swap_in_sources(closure: Closure, step: StepDraft) -> None:
    step.switch += [
        closure.draft.swap_in(work, names.raw(name)) for name, work in closure.source_shadows.items()
    ]


def _replace(
    closure: Closure,
    source: Source,
    work: str,
    stand_in: str,
    reason: str,
    fingerprint: str,
    columns: tuple[str, ...] = (),
) -> None:
    draft, table = closure.draft, names.raw(source.name)
    draft.claim(table, "lookup", "postgres")
    closure.source_shadows[source.name] = work
    closure.source_stand_ins[source.name] = stand_in
    draft.changes.append(
        Change(
            action="replace" if table in draft.catalog.relations else "create",
            kind="source",
            name=source.name,
            relation=table,
            reason=reason,
            column_diff=columns,
            fingerprint=fingerprint,
        )
    )
