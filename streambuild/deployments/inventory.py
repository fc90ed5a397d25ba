"""What deployments there are and what state each is in, read from the catalog of every shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from streambuild.catalog import Catalog, ModelKind, Relation
from streambuild.catalog.details import Deployment
from streambuild.planner.deployments import publish
from streambuild.planner.layout import Layout
from streambuild.workspace import Workspace

# `retained` was published before and can be returned to. `outdated` conflicts with what is active now.
Status: TypeAlias = Literal["active", "staged", "retained", "outdated", "incomplete"]
State: TypeAlias = Literal["streaming", "stopped", "view", "missing"]


@dataclass(frozen=True, kw_only=True)
class DeploymentSummary:
    id: str
    status: Status
    # Seconds since 1970.
    created_at: int
    promoted_at: int | None
    # The models that the deployment built, and those that it removes.
    models: tuple[str, ...]
    removed: tuple[str, ...]
    # The size of the tables that it built, on all shards.
    bytes: int
    # Its missing parts, and its conflicts with the active deployment.
    problems: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Member:
    model: str
    kind: ModelKind
    # The stable name, and the relation behind it.
    relation: str
    physical: str
    # The deployment that built the relation. For a shared relation, that is an earlier deployment.
    built_by: str | None
    state: State
    # The rows as stored, before merges. None for a view.
    rows: int | None
    bytes: int
    # Readers of the stable name see this relation now.
    published: bool


@dataclass(frozen=True)
class DeploymentDetail(DeploymentSummary):
    members: tuple[Member, ...]


def list_deployments(
    workspace: Workspace, catalogs: Sequence[Catalog] | None = None
) -> list[DeploymentSummary]:
    """All deployments, the latest first."""
    layouts = workspace.layouts(catalogs)
    found = {key: record for layout in reversed(layouts) for key, record in layout.deployments.items()}
    ordered = sorted(found.values(), key=lambda record: (record.created_at, record.id), reverse=True)
    return [summarize(layouts, record.id) for record in ordered]


def show_deployment(
    workspace: Workspace, deployment_id: str, catalogs: Sequence[Catalog] | None = None
) -> DeploymentDetail:
    layouts = workspace.layouts(catalogs)
    layout, deployment = locate(layouts, deployment_id)
    members = publish.members_if_published(layout, deployment)
    published = set.intersection(*map(publish.published_tables, layouts))
    return DeploymentDetail(
        **vars(summarize(layouts, deployment_id)),
        members=tuple(_member(layouts, model, name, published) for model, name in sorted(members.items())),
    )


def locate(layouts: Sequence[Layout], deployment_id: str) -> tuple[Layout, Deployment]:
    """Finds a deployment, and the first shard that has its record."""
    layout = next((layout for layout in layouts if deployment_id in layout.deployments), layouts[0])
    return layout, layout.deployment(deployment_id)


def summarize(layouts: Sequence[Layout], deployment_id: str) -> DeploymentSummary:
    first, deployment = locate(layouts, deployment_id)
    faults: list[str] = []
    for number, layout in enumerate(layouts, 1):
        own = layout.deployments.get(deployment_id)
        where = f" on shard {number}" if len(layouts) > 1 else ""
        missing = publish.missing_parts(layout, own) if own else ["its record"]
        faults += [f"{name} is missing{where}" for name in missing]
        if own and deployment is first.active:
            published = publish.published_tables(layout)
            faults += [
                f"{table.definition.relation} does not read {table.name}{where}; promote it again"
                for table in layout.members(own).values()
                if table.name not in published
            ]
    conflicts = [] if deployment.promotion else list(publish.conflicts(first, deployment))
    status: Status = "retained" if deployment.promotion else "outdated" if conflicts else "staged"
    built = {model: name for model, name in deployment.members.items() if model in deployment.replaces}
    return DeploymentSummary(
        id=deployment_id,
        status="active" if deployment is first.active else "incomplete" if faults else status,
        created_at=deployment.created_at,
        promoted_at=deployment.promoted_at,
        models=tuple(built),
        removed=tuple(model for model in deployment.replaces if model not in built),
        bytes=sum(copy.bytes for name in built.values() for copy in _copies(layouts, name)),
        problems=(*faults, *conflicts),
    )


def _copies(layouts: Sequence[Layout], name: str) -> list[Relation]:
    found = (layout.catalog.relations.get(name) for layout in layouts)
    return [relation for relation in found if relation and relation.mark]


def _member(layouts: Sequence[Layout], model: str, name: str, published: set[str]) -> Member:
    copies = _copies(layouts, name)
    is_view = bool(copies and copies[0].is_view)
    flow: State = "streaming" if all(name in layout.feeds for layout in layouts) else "stopped"
    return Member(
        model=model,
        kind=copies[0].definition.kind if copies else "table",
        relation=copies[0].definition.relation if copies else name.rpartition("__")[0],
        physical=name,
        built_by=copies[0].marked.deployment if copies else None,
        state="missing" if len(copies) < len(layouts) else "view" if is_view else flow,
        rows=None if is_view or not copies else sum(copy.rows or 0 for copy in copies),
        bytes=sum(copy.bytes for copy in copies),
        published=name in published,
    )
