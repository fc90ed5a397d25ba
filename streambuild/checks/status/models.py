"""Each model's size, drift and faults, put together from every shard."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streambuild.catalog import ModelKind
from streambuild.catalog.definition import Kept
from streambuild.catalog.problems import Problem
from streambuild.checks.shards import Health, Shard, health_of
from streambuild.checks.status.sources import SourceStatus
from streambuild.planner.difference import find_difference
from streambuild.planner.upkeep.breakage import find_breakage
from streambuild.warehouse.refreshes import Refresh, read_loads, read_refreshes


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    name: str
    pipeline: str
    kind: ModelKind
    # The name that readers use.
    relation: str
    # `staged`: built, but not yet promoted. `removed`: live, but no longer in the project.
    # `unknown`: live, while the project does not compile.
    state: Literal["current", "drifted", "staged", "not_built", "disabled", "removed", "unknown"]
    health: Health = "ok"
    # The rows as stored, before merges. None for a view, and for a model that is not built.
    rows: int | None = None
    bytes: int = 0
    # Seconds since 1970.
    built_at: int | None = None
    deployment: str | None = None
    # How the live model differs from the project's.
    drift: str | None = None
    # Set if it keeps rows that its present query may not have made.
    kept_rows: str | None = None
    # Of a scheduled model, or a dictionary's loads.
    refresh: Refresh | None = None
    problems: tuple[Problem, ...] = ()


def model_statuses(
    shards: Sequence[Shard], sources: Sequence[SourceStatus], only: str | None = None
) -> Iterator[ModelStatus]:
    refreshes = [_read_refreshes(shard) for shard in shards]
    problems: dict[str, list[Problem]] = {}
    for shard in shards:
        for finding in () if shard.is_busy else find_breakage(shard.layout):
            problem = Problem("error", finding.message, "Run `streambuild doctor`.", shard.number)
            problems.setdefault(finding.model or "", []).append(problem)
    for source in sources:
        if source.stalled_by:
            problem = Problem("error", f"It throws, which stalls {source.name}.")
            problems.setdefault(source.stalled_by, []).append(problem)
    layout = shards[0].layout
    waiting = (found for found in layout.deployments.values() if not found.promotion)
    staged = {model: found.id for found in waiting for model in layout.members(found)}
    live = (name for shard in shards for name in shard.layout.live)
    for name in [only] if only else dict.fromkeys([*layout.graph.models, *live]):
        status = _measure(name, shards, staged.get(name))
        if any(refreshes):
            status = _with_refresh(status, shards, refreshes)
        found = (*problems.get(name, ()), *status.problems)
        yield replace(status, problems=found, health=health_of(found)) if found else status


def _measure(name: str, shards: Sequence[Shard], staged_in: str | None) -> ModelStatus:
    layout = shards[0].layout
    model = layout.graph.models.get(name)
    tables = [shard.layout.live[name] for shard in shards if name in shard.layout.live]
    if not tables:
        assert model
        return ModelStatus(
            name=name,
            pipeline=model.pipeline,
            kind=model.kind,
            relation=model.relation,
            state="staged" if staged_in else "not_built",
            deployment=staged_in,
        )
    built = tables[0].definition
    counted = tables if layout.is_sharded(name) else tables[:1]
    status = ModelStatus(
        name=name,
        pipeline=model.pipeline if model else built.pipeline,
        kind=built.kind,
        relation=built.relation,
        state="current" if model else "disabled" if name in layout.graph.disabled else "removed",
        rows=sum(table.rows or 0 for table in counted) if built.storage else None,
        bytes=sum(table.bytes for table in tables),
        built_at=built.built_at,
        deployment=tables[0].marked.deployment,
        kept_rows=_kept_rows(built.kept),
    )
    if model is None:
        return replace(status, state="unknown") if layout.graph.errors else status
    problems = [
        Problem("error", "It is not built on this shard.", "Run `streambuild build`.", shard.number)
        for shard in shards
        if name not in shard.layout.live and not shard.is_busy
    ]
    differences = {
        shard.number: find_difference(shard.layout, model, shard.layout.live[name])
        for shard in shards
        if name in shard.layout.live
    }
    if drift := next((difference.reason for difference in differences.values() if difference), None):
        where = [str(number) for number, difference in differences.items() if difference]
        drift += f" (shard {', '.join(where)})" if len(where) < len(differences) else ""
        status = replace(status, state="drifted", drift=drift)
    return replace(status, problems=tuple(problems)) if problems else status


def _kept_rows(kept: Kept | None) -> str | None:
    if kept is None or kept.current is None:
        return None
    if not kept.current:
        return "It keeps rows from before its present query."
    return f"Its present query made the rows {kept.describe()}. The others were kept."


def _read_refreshes(shard: Shard) -> dict[str, Refresh]:
    built = [table.definition for table in shard.layout.live.values()]
    refreshes = read_refreshes(shard.client) if any(each.schedule for each in built) else {}
    return refreshes | (read_loads(shard.client) if any(each.dictionary for each in built) else {})


def _with_refresh(
    status: ModelStatus, shards: Sequence[Shard], refreshes: Sequence[Mapping[str, Refresh]]
) -> ModelStatus:
    found, problems = [], list(status.problems)
    for shard, by_view in zip(shards, refreshes, strict=True):
        table = shard.layout.live.get(status.name)
        view = shard.layout.feeds.get(table.name, table) if table else None
        if table and view and (refresh := by_view.get(view.name)):
            # Until the first scheduled refresh, the build that filled the table counts as the last success.
            found.append(replace(refresh, last_success=refresh.last_success or table.definition.built_at))
            if refresh.error and table.definition.dictionary:
                hint = (
                    "Fix it before the server restarts, or every lookup will fail. If the login has changed, "
                )
                hint += f"run `streambuild build --select {status.name}`."
                problems.append(
                    Problem("error", f"Its last load failed: {refresh.error}", hint, shard.number)
                )
            elif refresh.is_stranded and not shard.is_busy:
                message = "It is not refreshed, because the view of a scheduled model that it reads is gone."
                problems.append(Problem("error", message, "Run `streambuild build --changed`.", shard.number))
            elif refresh.error:
                problems.append(
                    Problem("error", f"Its last refresh failed: {refresh.error}", None, shard.number)
                )
            elif refresh.stopped and not shard.is_busy:
                hint = f"Run in ClickHouse: {shard.client.ddl.system('START VIEW', view.name)}"
                problems.append(Problem("error", "Its refreshes are stopped.", hint, shard.number))
    worst = min(found, key=lambda refresh: (not refresh.error, refresh.last_success), default=None)
    return replace(status, refresh=worst, problems=tuple(problems))
