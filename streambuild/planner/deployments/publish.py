"""Plans promotion and rollback: the stable views are pointed at another deployment's tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from streambuild.catalog import Catalog, Mark, Relation, are_typed
from streambuild.catalog.details import Deployment, StableDetails
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError
from streambuild.planner.dependents import check_dependents
from streambuild.planner.difference import column_diff, sql_diff
from streambuild.planner.distributed import plan_distributed
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.hooks import plan_hooks
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change, Gate, Plan
from streambuild.planner.rebuild.moves import direct_tables, leave_direct
from streambuild.planner.refreshes import reload
from streambuild.planner.sinks.captures import follow_deployment
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import drop_models, fronts_of
from streambuild.sql import names
from streambuild.sql.ddl import column_list
from streambuild.sql.parameters import passed_on

_RESTAGE = "Run `streambuild build` to stage it anew."


def plan_promotion(
    graph: Graph, catalogs: Sequence[Catalog], deployment_id: str, objections: Sequence[str], run_id: str
) -> Plan:
    """`objections` are the reasons why it is not ready."""
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    _require_on_every_shard(drafts, deployment_id)
    for draft in drafts:
        deployment, active = draft.layout.deployment(deployment_id), draft.layout.active
        if deployment.promotion and deployment is not active:
            draft.refuse(
                f"{deployment_id} has been published before.",
                f"Return to it with `streambuild deployment rollback {deployment_id}`.",
            )
        elif deployment is not active:
            for conflict in conflicts(draft.layout, deployment):
                draft.refuse(
                    f"{deployment_id} was staged against an older state: {conflict}.",
                    _RESTAGE,
                )
            deployment = replace(deployment, members=members_if_published(draft.layout, deployment))
            if objections:
                draft.gates.append(
                    Gate("not_ready", deployment_id, f"It is not ready: {'; '.join(objections)}.")
                )
        _publish(draft, deployment)
    plan_hooks(drafts, drafts[0].layout.deployment(deployment_id).members.keys() & graph.models.keys())
    return assemble("deployment promote", drafts, deployment_id)


def plan_rollback(graph: Graph, catalogs: Sequence[Catalog], deployment_id: str | None, run_id: str) -> Plan:
    """Without an id, to the deployment that was active before the present one."""
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    if deployment_id is None:
        earlier = published_before(drafts[0].layout)
        if not earlier:
            raise StreamBuildError(
                "No earlier deployment is retained.", "`streambuild deployment list` shows what there is."
            )
        deployment_id = earlier[0].id
    _require_on_every_shard(drafts, deployment_id)
    for draft in drafts:
        deployment = draft.layout.deployment(deployment_id)
        if not deployment.promotion:
            draft.refuse(
                f"{deployment_id} has never been published.",
                f"Use `streambuild deployment promote {deployment_id}`.",
            )
        draft.warnings += [
            f"{model} may have missed rows while the relay of {table.definition.source} was broken."
            for model, table in draft.layout.members(deployment).items()
            if draft.layout.lost_its_relay(table)
        ]
        _publish(draft, deployment)
    return assemble("deployment rollback", drafts, deployment_id)


def _require_on_every_shard(drafts: Sequence[Draft], deployment_id: str) -> None:
    lacking = [str(n) for n, draft in enumerate(drafts, 1) if deployment_id not in draft.layout.deployments]
    if 0 < len(lacking) < len(drafts):
        drafts[0].refuse(f"{deployment_id} is incomplete: it is not on shard {', '.join(lacking)}.", _RESTAGE)
        drafts[0].stop_if_refused()


def published_before(layout: Layout) -> list[Deployment]:
    """The latest first."""
    published = [deployment for deployment in layout.deployments.values() if deployment.promotion]
    return sorted(published, key=lambda deployment: -deployment.promotion)[1:]


def missing_parts(layout: Layout, deployment: Deployment) -> list[str]:
    """What keeps it from being whole and streaming. Faults shared with the active one do not count."""
    shared = (
        set(layout.active.members.values()) if layout.active and layout.active is not deployment else set()
    )
    missing = []
    for model, name in deployment.members.items():
        relation = layout.catalog.relations.get(name)
        if relation is None or relation.mark is None:
            missing.append(name)
        elif (entries := relation.definition.entries) and not layout.catalog.has(entries):
            missing.append(entries)
        elif relation.definition.storage and name not in layout.feeds and name not in shared:
            missing.append(names.feed(model, relation.mark.deployment))
    return missing


def published_tables(layout: Layout) -> set[str]:
    """What the stable views read."""
    return {view.details(StableDetails).target for view in layout.catalog.marked("stable", layout.project)}


def has_published(catalog: Catalog, run_id: str) -> bool:
    return any(view.details(StableDetails).run == run_id for view in catalog.marked("stable"))


def members_if_published(layout: Layout, deployment: Deployment) -> dict[str, str]:
    """A staged one puts its own changes on top of what is active now, which may have moved on elsewhere."""
    if deployment.promotion:
        return dict(deployment.members)
    active = layout.active_members
    members = {model: name for model, name in active.items() if model not in deployment.replaces}
    return members | {
        model: name for model, name in deployment.members.items() if model in deployment.replaces
    }


def conflicts(layout: Layout, deployment: Deployment) -> Iterator[str]:
    active = layout.active_members
    members = members_if_published(layout, deployment)
    for model, name in members.items():
        relation = layout.catalog.relations.get(name)
        is_own = model in deployment.replaces
        # A model that both sides share is as consistent as it was.
        if (
            relation is None
            or relation.mark is None
            or (not is_own and deployment.members.get(model) == name)
        ):
            continue
        for upstream, read in relation.definition.reads.items():
            if (upstream in active or upstream in deployment.members) and members.get(upstream) != read:
                yield f"{model} reads another version of {upstream} than would be published"
    for model, replaced in deployment.replaces.items():
        if active.get(model, "") != replaced:
            yield f"another version of {model} has been published since"
    holders: dict[str, str] = {}
    for model, table in layout.members(replace(deployment, members=members)).items():
        if (other := holders.setdefault(table.definition.relation, model)) != model:
            yield f"{other} and {model} would both be published as {table.definition.relation}"
    moving = {table.marked.name for table in direct_tables(layout, deployment)}
    for table in layout.direct:
        is_member = table.marked.name in members or table.name in deployment.moves
        if is_member and table.marked.name not in moving:
            yield f"{table.marked.name} has been built as a direct model since"


def _stable_select(draft: Draft, table: Relation) -> str:
    # FINAL on a view is ignored without a word, so the view applies it for its readers.
    storage = table.definition.storage
    rows = draft.ddl.name(table.name) + passed_on(table.definition.query)
    # A star leaves out the columns that a table computes.
    has_computed = storage and (storage.materialized or storage.aliases)
    columns = column_list(column.name for column in table.definition.columns) if has_computed else "*"
    return f"SELECT {columns} FROM {rows}{' FINAL' if storage and storage.collapses else ''}"


def _stable_front(draft: Draft, work: str, table: Relation, mark: Mark) -> list[Statement]:
    built = table.definition
    dictionary, entries = built.dictionary, built.entries
    if not (dictionary and entries):
        create = Statement(draft.ddl.create_view(work, _stable_select(draft, table), mark))
        return [create, *draft.describe_columns(work, built.comments or {})]
    # dictGet cannot read a view, so readers get a twin of the dictionary.
    twin = partial(draft.ddl.create_dictionary, work, built.columns, dictionary, entries, mark)
    return [Statement.secret(twin), reload(draft, work)]


def _publish(draft: Draft, deployment: Deployment) -> None:
    layout, step = draft.layout, draft.step(f"Publish {deployment.id}")
    if missing := missing_parts(layout, deployment):
        draft.refuse(
            f"{deployment.id} is incomplete: {', '.join(missing)} missing.",
            _RESTAGE,
        )
    draft.stop_if_refused()
    members = layout.members(deployment)
    served = {table.definition.relation: table for table in members.values()}
    moving = direct_tables(layout, deployment)
    leave_direct(draft, step, moving, served)
    point_stable_views(draft, step, members, {table.name for table in moving})
    follow_deployment(draft, step, members, {table.name for table in moving})
    stable = list(draft.catalog.marked("stable", draft.project))
    retired = [view for view in stable if view.name not in served]
    leaving = {view.marked.name for view in stable} - members.keys()
    drop_models(draft, step, [*fronts_of(draft, leaving, "distributed"), *retired])
    reason = "not in this deployment; its table stays until the janitor drops it"
    draft.changes += [
        Change(action="drop", kind="view", name=view.marked.name, relation=view.name, reason=reason)
        for view in retired
    ]
    if layout.active and layout.active.id == deployment.id:
        draft.notes.append(f"{deployment.id} is active already.")
        return
    promotion = (layout.active.promotion if layout.active else 0) + 1
    published = replace(deployment, promotion=promotion, promoted_at=draft.catalog.now)
    record = names.deployment_record(deployment.id)
    successor = f"active in place of {layout.active.id}, which keeps streaming" if layout.active else "active"
    draft.changes.insert(
        0, Change(action="publish", kind="deployment", name=deployment.id, relation=record, reason=successor)
    )
    step.switch.append(Statement(draft.ddl.remark(record, draft.record_mark(published))))


def point_stable_views(
    draft: Draft, step: StepDraft, members: Mapping[str, Relation], moving: Collection[str] = ()
) -> None:
    """`moving` are the relations of direct models that stable views may replace."""
    replaced = {}
    for model, table in members.items():
        built = table.definition
        view = draft.catalog.relations.get(built.relation)
        if view and view.details(StableDetails).target == table.name:
            if not draft.catalog.has(names.distributed(model)):
                plan_distributed(draft, step, model, built, announce=True)
            continue
        draft.claim(built.relation, "model" if built.relation in moving else "stable")
        work = draft.work("stable", model)
        details = StableDetails(target=table.name, run=draft.run_id)
        mark = Mark(draft.project, "stable", model, table.marked.deployment, details=details)
        step.prepare += _stable_front(draft, work, table, mark)
        step.switch.append(draft.swap_in(work, built.relation))
        plan_distributed(draft, step, model, built)
        replaced[built.relation] = built.columns if are_typed(built.columns) else table.columns
        if view:
            # An insert reaches the two tables at different moments, so a reader's count could fall.
            draft.hold(step, [built.source])
        old = draft.layout.live[model].definition if model in draft.layout.live else built
        draft.changes.append(
            Change(
                action="publish",
                kind=built.kind,
                name=model,
                relation=built.relation,
                pipeline=built.pipeline,
                reason=f"now reads {table.name}",
                column_diff=column_diff(old.columns, built.columns),
                sql_diff=sql_diff(old, built.query, built.storage),
                fingerprint=table.name,
            )
        )
    check_dependents(draft, replaced)
