"""Plans `refresh`, and the refreshes and reloads that other commands need."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter

from streambuild.catalog import Catalog, Relation
from streambuild.catalog.details import StableDetails
from streambuild.compiler.graph import Graph, reachable
from streambuild.compiler.selectors import select
from streambuild.errors import StreamBuildError
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Operation, Statement
from streambuild.planner.operations.refreshes import STOPPED, Refresh, StopRefreshes
from streambuild.planner.operations.switches import Meet
from streambuild.planner.plan import Change, Plan
from streambuild.planner.steps import StepDraft
from streambuild.sql.stored import handwritten_refreshes


def plan_refresh(graph: Graph, catalogs: Sequence[Catalog], selectors: Sequence[str], run_id: str) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    selected = select(graph, selectors) if selectors else graph.models.keys()
    models = [
        model
        for name, model in graph.models.items()
        if name in selected and (model.schedule or model.dictionary)
    ]
    if selectors and not models:
        hint = "Streaming models and views are always up to date. A + before a name selects its inputs too."
        raise StreamBuildError("The selection has no scheduled model and no dictionary.", hint)
    for draft in drafts:
        step = draft.step("Refresh models")
        for model in models:
            live = draft.layout.live.get(model.name)
            if not (
                live
                and (
                    live.definition.dictionary
                    or (live.definition.schedule and live.name in draft.layout.feeds)
                )
            ):
                hint = "Run `streambuild build`" + ", and promote the deployment" * (model.mode == "virtual")
                draft.refuse(
                    f"`{model.name}` is not live as it is written, so it cannot be refreshed.",
                    f"{hint}.",
                    model.file,
                )
                continue
            # The next one may read this one on another shard.
            step.prepare += [*refreshes_of(draft, live), Meet()]
            draft.changes.append(
                Change(
                    action="update",
                    kind=live.definition.kind,
                    name=model.name,
                    relation=live.definition.relation,
                    pipeline=model.pipeline,
                    reason=_describe(live),
                )
            )
    return assemble("refresh", drafts)


def _describe(live: Relation) -> str:
    schedule = live.definition.schedule
    return "reload it" if schedule is None else "append rows" if schedule.appends else "replace its rows"


def refreshes_of(draft: Draft, live: Relation, may_fail: bool = False) -> Iterator[Operation]:
    """Of a scheduled model's table, or of a dictionary."""
    if live.definition.dictionary:
        yield from _reloads(draft, live, may_fail)
    elif view := draft.layout.feeds.get(live.name):
        start = Statement(draft.ddl.system("REFRESH VIEW", view.name))
        yield Refresh(model=live.marked.name, view=view.name, start=start, may_fail=may_fail)


def reload(draft: Draft, name: str, file: str | None = None, may_fail: bool = False) -> Statement:
    return Statement(draft.ddl.system("RELOAD DICTIONARY", name), file=file, may_fail=may_fail)


def _reloads(draft: Draft, dictionary: Relation, may_fail: bool) -> list[Statement]:
    """A published virtual dictionary has a twin under the name that readers use."""
    front = draft.catalog.relations.get(dictionary.definition.relation)
    twins = [front.name] if front and front.details(StableDetails).target == dictionary.name else []
    return [reload(draft, name, may_fail=may_fail) for name in (dictionary.name, *twins)]


def readers_in_order(draft: Draft, relations: Iterable[str], through_tables: bool) -> list[Relation]:
    """The built models of any deployment that read these, at first hand or not. Each follows its inputs."""
    models = {
        found.name: found
        for found in draft.catalog.marked("model", draft.project)
        if through_tables or not found.definition.storage
    }
    readers: dict[str, list[str]] = {}
    for model in models.values():
        for read in model.definition.reads.values():
            readers.setdefault(read, []).append(model.name)
    reached = reachable(relations, readers) & models.keys()
    inputs = {
        name: sorted(reached.intersection(models[name].definition.reads.values())) for name in sorted(reached)
    }
    return [models[name] for name in TopologicalSorter(inputs).static_order()]


def reload_readers(
    draft: Draft, step: StepDraft, replaced: Collection[str], leaving: Collection[str]
) -> None:
    """A dictionary does not notice that a table under it was swapped."""
    for reader in readers_in_order(draft, replaced, through_tables=False):
        if reader.definition.dictionary and reader.name not in (*replaced, *leaving):
            step.after_release += _reloads(draft, reader, may_fail=True)


def stop_refreshes(draft: Draft, table: Relation) -> list[StopRefreshes]:
    """Until the view is dropped or `start_refreshes` is sent. A heal starts it too."""
    feed = draft.layout.feeds.get(table.name) if table.built and table.built.schedule else None
    views = (
        [feed.name]
        if feed
        else [view.place.name for view in handwritten_refreshes(draft.catalog, table.name)]
    )
    return [
        StopRefreshes(
            view=view,
            note=Statement(draft.ddl.create_view(draft.work(STOPPED, view), "SELECT 1")),
            stop=Statement(draft.ddl.system("STOP VIEW", view)),
        )
        for view in views
    ]


def start_refreshes(draft: Draft, stops: Iterable[StopRefreshes]) -> list[Statement]:
    return [Statement(draft.ddl.system("START VIEW", stop.view)) for stop in stops]
