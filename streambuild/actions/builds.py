"""Plans for `plan`, `build` and `destroy`."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from streambuild.actions.history import outline_histories
from streambuild.actions.proofs import with_proofs
from streambuild.actions.schemas import with_schema_warnings
from streambuild.actions.sinks import sink_digests, with_backlogs, with_destination_checks
from streambuild.actions.take_over import plan_take_over, with_replaced_ddl
from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph
from streambuild.errors import ProjectError
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Plan
from streambuild.planner.rebuild import build
from streambuild.planner.rebuild.scope import choose_scope
from streambuild.planner.rebuild.windows import cutoffs
from streambuild.planner.request import BuildRequest, Lookup, Outside
from streambuild.planner.upkeep import destroy
from streambuild.project.sources import FileSource, KafkaSource, PostgresSource, StreamSource
from streambuild.sql import names
from streambuild.warehouse.arrivals import read_arrivals, read_stalls
from streambuild.warehouse.broker import BrokerUnreachable
from streambuild.warehouse.kafka import read_offsets
from streambuild.workspace import Workspace


def plan_build(workspace: Workspace, request: BuildRequest, *, writing: bool = False) -> Plan:
    """Read-only, unless `writing`: then it first heals after a dead run."""
    graph = workspace.graph
    catalogs = workspace.catalogs(writing=writing)
    # One clock, so that every shard replays the same window.
    catalogs = [replace(catalog, now=catalogs[0].now) for catalog in catalogs]
    if taking_over := plan_take_over(workspace, catalogs, request):
        return with_schema_warnings(workspace.checked(taking_over), workspace, graph.sources)
    outside = Outside(_describe_files(workspace), _postgres_digests(workspace))
    scope = choose_scope(graph, catalogs, request, outside)
    if writing and scope.already_staged:
        from streambuild.deployments.readiness import require_passing_audits

        require_passing_audits(workspace, scope.already_staged, catalogs)
    unbuilt = [
        name for name in scope.sources if all(_has_landed_nothing(catalog, name) for catalog in catalogs)
    ]
    outside = replace(
        outside,
        secret_digests=workspace.read_secrets(scope.sources) | sink_digests(workspace),
        used_groups=used_groups(workspace, unbuilt),
    )
    # Only a source that is replayed or stalled, or whose models are pruned, needs measuring.
    recomputed = [name for name in scope.models if not scope.choices[name].keeps_all]
    replayed = {graph.models[name].source for name in recomputed}
    if len(recomputed) < len(scope.models):
        stalled = {source for client in workspace.clients for source in read_stalls(client)}
        replayed |= stalled.intersection(graph.models[name].source for name in scope.models)
    built = Layout(graph, catalogs[0]).live
    pruned = built.keys() - graph.models.keys() if request.prune else ()
    replayed |= {built[name].definition.source for name in (*recomputed, *pruned) if name in built}
    streams = [
        source
        for name, source in graph.sources.items()
        if name in replayed and isinstance(source, StreamSource)
    ]
    suspects = _sources_of_anchors(graph, recomputed)
    moments = cutoffs(graph, request, catalogs[0].now)
    catalogs = [
        replace(catalog, arrivals=read_arrivals(client, Layout(graph, catalog), streams, moments, suspects))
        for client, catalog in zip(workspace.clients, catalogs, strict=True)
    ]
    catalogs = with_backlogs(workspace, catalogs)
    outlines = outline_histories(graph, workspace.clients, catalogs, scope, request)
    plan = build.plan_build(graph, catalogs, request, scope, outside, outlines, names.new_run_id())
    plan = with_schema_warnings(workspace.checked(plan), workspace, graph.sources)
    plan = with_proofs(with_destination_checks(plan, workspace), workspace.clients)
    return with_replaced_ddl(plan, graph, catalogs)


def plan_destroy(workspace: Workspace, selectors: Sequence[str], *, writing: bool = False) -> Plan:
    graph, catalogs = workspace.graph, workspace.catalogs(writing=writing)
    layouts = [Layout(graph, catalog) for catalog in catalogs]
    models = destroy.select_models(graph, catalogs, selectors)
    # Measuring scans a source, so only those of the doomed models are measured.
    read = {layout.live[name].definition.source for layout in layouts for name in models & layout.live.keys()}
    streams = [
        source for name, source in graph.sources.items() if name in read and isinstance(source, StreamSource)
    ]
    catalogs = [
        replace(layout.catalog, arrivals=read_arrivals(client, layout, streams, (), ()))
        for client, layout in zip(workspace.clients, layouts, strict=True)
    ]
    return destroy.plan_destroy(graph, catalogs, models, names.new_run_id())


def used_groups(workspace: Workspace, sources: Iterable[str]) -> frozenset[str]:
    used = set()
    unreachable = set()
    for name in sources:
        source = workspace.graph.sources[name]
        if not isinstance(source, KafkaSource) or source.broker_list in unreachable:
            continue
        try:
            offsets = read_offsets(source, source.group(workspace.database), timeout=1.5)
        except BrokerUnreachable:
            # ClickHouse may well reach a broker that this machine cannot.
            unreachable.add(source.broker_list)
            continue
        if any(partition.committed for partition in offsets):
            used.add(name)
    return frozenset(used)


def _has_landed_nothing(catalog: Catalog, source: str) -> bool:
    landing = catalog.relations.get(names.raw(source))
    return not (landing and (landing.rows or catalog.has(names.feed(source))))


def _describe_files(workspace: Workspace) -> dict[str, Lookup]:
    files = [source for source in workspace.graph.sources.values() if isinstance(source, FileSource)]
    if not files:
        return {}
    from streambuild.warehouse.lookups import describe_file

    return {source.name: Lookup(*describe_file(workspace.clients[0], source)) for source in files}


def _postgres_digests(workspace: Workspace) -> dict[str, str]:
    """A password that is not set is an error only if the build turns out to need it."""
    digests: dict[str, str] = {}
    for name, source in workspace.graph.sources.items():
        if isinstance(source, PostgresSource):
            with suppress(ProjectError):
                digests |= workspace.read_secrets([name])
    return digests


def _sources_of_anchors(graph: Graph, models: Collection[str]) -> set[str]:
    """Those where the replay might start from a live model instead."""
    roots = (graph.models[name] for name in models)
    return {
        model.source or "" for model in roots if model.driving in graph.models and model.driving not in models
    }
