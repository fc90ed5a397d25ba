"""Finds what has come apart in a catalog: views without a target or input, and tables without a view."""

from collections.abc import Iterator
from functools import partial

from streambuild.catalog import Relation
from streambuild.catalog.details import FeedDetails, StableDetails
from streambuild.catalog.problems import Finding
from streambuild.planner.deployments.publish import missing_parts, published_before
from streambuild.planner.layout import Layout
from streambuild.sql import names


def find_breakage(layout: Layout) -> Iterator[Finding]:
    yield from _views_without_target(layout)
    for table in layout.catalog.marked("model", layout.project):
        yield from _broken_model(layout, table)
    yield from _broken_stable_views(layout)


def _rebuild(model: str, deployment: str | None) -> str:
    return f"`streambuild build --select {model}`{' and promote the deployment' if deployment else ''}"


def _views_without_target(layout: Layout) -> Iterator[Finding]:
    catalog, project = layout.catalog, layout.project
    targets = [(view, view.details(FeedDetails).target) for view in catalog.marked("feed", project)]
    for role, target_of in (("tally", names.tally), ("gate", names.stream), ("ingest", names.raw)):
        views = (view for view in catalog.marked(role, project) if view.is_view)  # type: ignore[arg-type]
        targets += [(view, target_of(view.marked.name)) for view in views]
    for view, target in targets:
        if catalog.has(target):
            continue
        mark = view.marked
        build = _rebuild(mark.name if mark.role == "feed" else f"source:{mark.name}", mark.deployment)
        # Dropping the view on a Kafka table can lose messages, while leaving it only delays them.
        fixable = mark.role != "ingest"
        yield Finding(
            severity="error",
            kind="view_without_target",
            subject=view.name,
            message=f"{view.name} writes to {target}, which is gone, so rows cannot pass it.",
            hint=f"`streambuild doctor --fix` drops the view. Then run {build}."
            if fixable
            else f"Run {build}.",
            model=mark.name if mark.role == "feed" else None,
            fixable=fixable,
        )


def _broken_model(layout: Layout, table: Relation) -> Iterator[Finding]:
    mark, built = table.marked, table.definition
    # A build cuts off the models that are disabled or gone from the project.
    is_live = layout.live.get(mark.name) is table and mark.name in layout.graph.models
    is_fed = table.name in layout.feeds
    gone = [name for name, relation in built.reads.items() if not layout.catalog.has(relation)]
    broken = partial(Finding, "error", subject=table.name, model=mark.name)
    rebuild = _rebuild(mark.name, mark.deployment)
    if gone and (is_live or is_fed):
        yield broken(
            f"{table.name} reads {', '.join(built.reads[name] for name in gone)}, which is gone.",
            f"Run {_rebuild(f'+{mark.name}', mark.deployment)}.",
            kind="missing_input",
        )
    elif is_live and built.storage and not is_fed:
        yield broken(
            f"{table.name} gets no new rows: its materialized view is gone or detached.",
            f"Run {rebuild}, which also fills in the rows that it missed.",
            kind="not_fed",
        )
    elif is_live and (built.gap or layout.lost_its_relay(table)):
        cause = built.gap or f"the table of {built.source} was altered or lost its relay"
        yield broken(f"{table.name} may lack rows: {cause}.", f"Run {rebuild}.", kind="not_fed")


def _broken_stable_views(layout: Layout) -> Iterator[Finding]:
    members = layout.active_tables
    for model, table in members.items():
        name = table.definition.relation
        view = layout.catalog.relations.get(name)
        mark = view.mark if view else None
        is_ours = mark is not None and (mark.project, mark.role) == (layout.project, "stable")
        if view and is_ours and view.details(StableDetails).target == table.name:
            continue
        fixable = view is None or is_ours
        state = "is gone" if view is None else "reads another table" if is_ours else "was replaced by hand"
        yield Finding(
            severity="error",
            kind="stable_view",
            subject=name,
            message=f"{name} should show {table.name} to readers, but {state}.",
            hint="Rename or drop it. " * (not fixable) + "`streambuild doctor --fix` restores the view.",
            model=model,
            fixable=fixable,
        )
    earlier = [found for found in published_before(layout) if not missing_parts(layout, found)]
    for view in layout.catalog.marked("stable", layout.project):
        model, target = view.marked.name, view.details(StableDetails).target
        if model not in members and not layout.catalog.has(target):
            whole = [found.id for found in earlier if model in found.members]
            rollback = f"`streambuild deployment rollback {whole[0]}`, or " if whole else ""
            yield Finding(
                severity="error",
                kind="stable_view",
                subject=view.name,
                message=f"{view.name} points at {target}, which is gone, so reading it fails.",
                hint=f"Run {rollback}{_rebuild(model, target)}.",
                model=model,
            )
