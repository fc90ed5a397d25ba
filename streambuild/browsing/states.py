"""The states of models and sources for their pages, and how a model differs from what is built."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from streambuild.catalog import Relation
from streambuild.checks.readings import read_consumer_errors
from streambuild.checks.shards import Shard, reach_shards
from streambuild.checks.status.models import ModelStatus, model_statuses
from streambuild.checks.status.report import read_sources
from streambuild.checks.status.sources import SourceStatus
from streambuild.compiler.graph import Model
from streambuild.planner.difference import column_diff, model_diff
from streambuild.planner.layout import Layout
from streambuild.warehouse.failures import ServerError
from streambuild.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class ModelState(ModelStatus):
    # What a badge says: the most urgent of its health, its state, and what keeps its source's rows from it.
    word: str


@dataclass(frozen=True)
class Edits:
    """What a model's file changes in one built version of it."""

    columns: tuple[str, ...] = ()
    sql: tuple[str, ...] = ()
    deployment: str | None = None


@dataclass(frozen=True)
class Difference:
    status: ModelState
    live: Edits
    # From the latest version that is staged and not published, if there is one.
    staged: Edits | None


def model_states(workspace: Workspace, only: str | None = None) -> dict[str, ModelState]:
    """What `status` says of each model. Sources and brokers are asked only if a model has thrown."""
    return _states(workspace, reach_shards(workspace)[0], only)


def source_states(workspace: Workspace) -> tuple[dict[str, SourceStatus], int]:
    """What `status` says of each source, and the server's time. Models and sinks are not measured."""
    shards = reach_shards(workspace)[0]
    return {status.name: status for status in read_sources(workspace, shards)[0]}, shards[0].catalog.now


def difference(workspace: Workspace, model: Model) -> Difference:
    shards = reach_shards(workspace)[0]
    live = (_edits(model, shard.layout.live.get(model.name)) for shard in shards)
    staged = _staged(shards[0].layout).get(model.name)
    return Difference(
        _states(workspace, shards, model.name)[model.name],
        next((edits for edits in live if edits.columns or edits.sql), Edits()),
        _edits(model, staged) if staged else None,
    )


def _states(workspace: Workspace, shards: Sequence[Shard], only: str | None) -> dict[str, ModelState]:
    workspace.hide_passwords()
    sources = read_sources(workspace, shards)[0] if any(map(_has_a_thrower, shards)) else ()
    graph, staged = shards[0].layout.graph, _staged(shards[0].layout)
    stops = {source.name: "source_stalled" for source in sources if source.stalled_by}
    for shard in shards:
        stops |= {name: "source_paused" for name in graph.sources if shard.layout.is_paused(name)}
        if not shard.is_busy:
            stops |= {name: "source_held" for name in graph.sources if shard.layout.is_held(name)}
    statuses = model_statuses(shards, sources, only)
    return {
        status.name: ModelState(
            **vars(status), word=_word(status, graph.models.get(status.name), stops, staged)
        )
        for status in statuses
    }


def _word(
    status: ModelStatus, model: Model | None, stops: Mapping[str, str], staged: Mapping[str, Relation]
) -> str:
    if status.health != "ok":
        return status.health
    if model and status.state == "current":
        return stops.get(model.source or "", status.state)
    if model and status.state == "staged" and model.name in staged and _is_edited(model, staged[model.name]):
        return "edited"
    return status.state


def _has_a_thrower(shard: Shard) -> bool:
    with suppress(ServerError):
        errors = read_consumer_errors(shard.client) if any(shard.catalog.marked("kafka")) else {}
        return any(error.view for found in errors.values() for error in found)
    return False


def _staged(layout: Layout) -> dict[str, Relation]:
    """Each model's table in the latest unpublished deployment that built one."""
    return {
        model: table
        for deployment in layout.deployments.values()
        if not deployment.promotion
        for model, table in layout.members(deployment).items()
        if table.marked.deployment == deployment.id
    }


def _is_edited(model: Model, built: Relation) -> bool:
    return not built.definition.fingerprint.startswith(model.fingerprint)


def _edits(model: Model, built: Relation | None) -> Edits:
    if built is None or not _is_edited(model, built):
        return Edits(deployment=built.marked.deployment if built else None)
    old = built.definition
    return Edits(column_diff(old.columns, model.columns), model_diff(old, model), built.marked.deployment)
