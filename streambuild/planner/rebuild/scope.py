"""Chooses what a build covers. All shards get the same answer."""

from collections.abc import Mapping, Sequence

from streambuild.catalog import Catalog
from streambuild.catalog.details import Deployment
from streambuild.compiler.graph import Graph, reachable
from streambuild.compiler.selectors import select
from streambuild.errors import Diagnostic, Refused
from streambuild.frozen import frozen
from streambuild.planner.difference import find_difference
from streambuild.planner.history.choices import Choice, choose_histories, idle_models, refuse_unkeepable
from streambuild.planner.layout import Layout
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.sources.file import reshaped_files
from streambuild.planner.sources.kinds import planner_of


@frozen
class Scope:
    # Model to the reason for building it, each after its inputs.
    models: dict[str, str]
    sources: tuple[str, ...]
    choices: dict[str, Choice]
    # Unchanged models that were selected, or read one that was, and that go on with their tables.
    idle: tuple[str, ...] = ()
    # A deployment that already holds the virtual changes.
    already_staged: str | None = None

    def of_mode(self, graph: Graph, mode: str) -> list[str]:
        return [name for name in self.models if graph.models[name].mode == mode]


def choose_scope(graph: Graph, catalogs: Sequence[Catalog], request: BuildRequest, outside: Outside) -> Scope:
    layouts = [Layout(graph, catalog) for catalog in catalogs]
    selected = select(graph, request.select) if request.select else {*graph.models, *graph.sources}
    changed = _changed(graph, layouts, outside)
    forced = bool(request.select or request.full_refresh or request.start_time or request.end_time)
    reasons = {}
    for name in selected & graph.models.keys():
        if name in changed:
            reasons[name] = changed[name]
        elif not request.changed and (forced or graph.models[name].mode == "direct"):
            is_replayed = (request.history or graph.models[name].history) == "replay"
            reasons[name] = "selected" if request.select or not is_replayed else "full rebuild"
    asked = {
        name for name in reasons if not request.changed and (forced or graph.models[name].mode == "direct")
    }
    # Whatever else was selected, a model cannot go on reading a file whose columns change.
    for source in reshaped_files(layouts, outside) & (selected | graph.upstream(reasons)):
        readers = dict.fromkeys(graph.readers.get(source, ()), f"the columns of {source} changed")
        reasons, changed, asked = reasons | readers, readers | changed, asked | readers.keys()
    closure = _close(graph, layouts, reasons, request)
    models = {name: changed.get(name) or closure[name] for name in graph.models if name in closure}
    choices = choose_histories(layouts, models, asked, request)
    idle = idle_models(layouts, choices, changed)
    refuse_unkeepable(graph, choices, idle)
    virtual = {
        name: choice
        for name, choice in choices.items()
        if graph.models[name].mode == "virtual" and name not in idle
    }
    may_reuse = not (request.deployment_id or (forced and not request.changed))
    pruned = set(layouts[0].removed_members if request.prune else ())
    staged = _already_staged(layouts, virtual, pruned) if (virtual or pruned) and may_reuse else None
    needed = selected | graph.upstream(models)
    return Scope(
        {
            name: reason
            for name, reason in models.items()
            if name not in idle and not (staged and name in virtual)
        },
        tuple(name for name in graph.sources if name in needed),
        choices,
        tuple(name for name in models if name in idle),
        staged,
    )


def _changed(graph: Graph, layouts: Sequence[Layout], outside: Outside) -> dict[str, str]:
    shards = [_changed_on(layout, outside) for layout in layouts]
    changed = {}
    for name in graph.models:
        if reason := next((shard[name] for shard in shards if name in shard), None):
            where = [str(number) for number, shard in enumerate(shards, 1) if shard.get(name) == reason]
            changed[name] = reason if len(where) == len(shards) else f"{reason} on shard {', '.join(where)}"
    return changed


def _changed_on(layout: Layout, outside: Outside) -> dict[str, str]:
    graph = layout.graph
    changed: dict[str, str] = {}
    for name, source in graph.sources.items():
        if reason := planner_of(source).why_readers_change(layout, outside):
            changed |= dict.fromkeys(graph.readers.get(name, ()), reason)
    for name, model in graph.models.items():
        if difference := find_difference(layout, model, layout.live_of(model)):
            changed[name] = difference.reason
    return changed


def _close(
    graph: Graph, layouts: Sequence[Layout], reasons: dict[str, str], request: BuildRequest
) -> dict[str, str]:
    """Adds everything downstream, as written and as built, and on request what is missing upstream."""
    readers = {name: set(models) for name, models in graph.readers.items()}
    for layout in layouts:
        for name, live in layout.live.items():
            if name in graph.models:
                for upstream in live.definition.reads:
                    readers.setdefault(upstream, set()).add(name)
    pruned = {name for name in readers if request.prune and name not in (*graph.models, *graph.sources)}
    missing = {name for name in graph.models if any(name not in layout.live for layout in layouts)}
    for name, model in graph.models.items():
        # A shared table that starts empty is filled by all of its models.
        for filler in model.fillers if name in missing or request.history == "replay" else ():
            readers.setdefault(name, set()).add(filler)
            readers.setdefault(filler, set()).add(name)
    while True:
        closure = reachable({*reasons, *pruned}, readers) - pruned
        absent = (graph.upstream(closure) & missing) - closure
        if not absent:
            return dict.fromkeys(closure, "an input is rebuilt") | reasons
        if not request.include_missing_upstream:
            raise Refused(
                Diagnostic(
                    f"`{name}` has not been built, and the selection reads it.",
                    graph.models[name].file,
                    hint="Select it too, or add --include-missing-upstream.",
                )
                for name in sorted(absent)
            )
        reasons = reasons | dict.fromkeys(absent, "new")


def _already_staged(layouts: Sequence[Layout], virtual: Mapping[str, Choice], pruned: set[str]) -> str | None:
    def holds_the_change(layout: Layout, deployment: Deployment) -> bool:
        members = layout.members(deployment)
        active = layout.active_members
        removed = deployment.replaces.keys() - deployment.members.keys() - layout.graph.models.keys()
        touched = virtual.keys() | removed | pruned
        return (
            not deployment.promotion
            and pruned.isdisjoint(deployment.members)
            and deployment.replaces == {name: active.get(name, "") for name in touched}
            and all(deployment.members.get(name) == active[name] for name in active.keys() - touched)
            and not any(
                find_difference(layout, layout.graph.models[name], members.get(name)) for name in virtual
            )
            and all(members[name].definition.history == choice.history for name, choice in virtual.items())
        )

    for candidate in reversed(layouts[0].deployments):
        if all(
            candidate in layout.deployments and holds_the_change(layout, layout.deployments[candidate])
            for layout in layouts
        ):
            return candidate
    return None
