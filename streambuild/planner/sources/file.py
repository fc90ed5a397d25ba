"""Plans the table of a file source."""

from collections.abc import Collection, Sequence

from streambuild.catalog import Storage
from streambuild.catalog.details import FileDetails
from streambuild.planner.dependents import check_dependents
from streambuild.planner.difference import column_diff, loses_columns
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.loads import Load
from streambuild.planner.plan import Check
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.request import Lookup, Outside
from streambuild.planner.sources.kind import ShardBuild, SourcePlanner
from streambuild.planner.sources.lookups import replace_table
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import FileSource
from streambuild.sql import names
from streambuild.sql.ddl import empty_select, temporary_table


class FilePlanner(SourcePlanner[FileSource]):
    def plan_build(self, build: ShardBuild) -> None:
        source = self.source
        is_reshaped = source.name in build.direct_closure.reshaped_files
        if is_reshaped:
            _refuse_virtual_readers(build.draft, source, build.virtual_closure.models)
        # It must be in place for the first models that read it, and new columns only with their readers.
        first = build.virtual_closure.deployment is not None and not is_reshaped
        closure, step = (
            (build.virtual_closure, build.staging) if first else (build.direct_closure, build.direct)
        )
        _plan_load(closure, step, source, build.outside.lookups[source.name], build.rebuilt)


def reshaped_files(layouts: Sequence[Layout], outside: Outside) -> set[str]:
    return {
        table.marked.name
        for layout in layouts
        for table in layout.catalog.marked("lookup", layout.project)
        if table.marked.name in outside.lookups
        and loses_columns(table.details(FileDetails).loaded, outside.lookups[table.marked.name].columns)
    }


def _plan_load(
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
    create = temporary_table(lookup.columns, Storage())
    draft.checks.append(
        Check(create, f"ClickHouse rejects the columns of `{name}`", source.file, source.line)
    )
    check_dependents(draft, {names.raw(name): lookup.columns})
    old = loaded.loaded or lookup.columns
    reason = f"{source.relative_path} changed" if live else f"new, from {source.relative_path}"
    replace_table(
        closure,
        source,
        work,
        lambda _: empty_select(lookup.columns),
        reason,
        lookup.digest,
        column_diff(old, lookup.columns),
    )


def _refuse_virtual_readers(draft: Draft, source: FileSource, staged: Collection[str]) -> None:
    readers = {name for name in staged if source.name in draft.graph.models[name].inputs}
    readers |= {
        live.marked.name
        for live in draft.layout.readers_of([names.raw(source.name)])
        if live.marked.deployment
    }
    if readers:
        draft.refuse(
            f"`{source.name}` loses or retypes a column, but every deployment of "
            f"{', '.join(sorted(readers))} shares its table.",
            "Declare the new columns as a source with another name, and move the models to it.",
            source.file,
            source.line,
        )
