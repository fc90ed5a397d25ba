"""Compares two deployments: their SQL, their columns and their data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streambuild.catalog import Relation
from streambuild.deployments.inventory import locate
from streambuild.deployments.table_totals import ColumnTotals as ColumnTotals
from streambuild.deployments.table_totals import TableTotals, read_totals
from streambuild.errors import StreamBuildError
from streambuild.planner.deployments import publish
from streambuild.planner.difference import column_diff, sql_diff
from streambuild.planner.layout import Layout
from streambuild.warehouse.client import Client
from streambuild.workspace import Workspace

_MOST_READINGS = 4


@dataclass(frozen=True)
class ColumnComparison:
    name: str
    # None on the side that lacks the column.
    before: ColumnTotals | None
    after: ColumnTotals | None
    differs: bool


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    model: str
    # `shared` means that both deployments use the same table, so its rows are not read.
    change: Literal["added", "removed", "rebuilt", "shared"]
    # The name of the model's table or view in each deployment.
    before: str | None
    after: str | None
    sql_diff: tuple[str, ...] = ()
    column_diff: tuple[str, ...] = ()
    # Rows on all shards, counted as the engine would merge them.
    rows_before: int | None = None
    rows_after: int | None = None
    columns: tuple[ColumnComparison, ...] = ()
    # Whether the rows differ in the columns that both sides have.
    data_differs: bool = False
    # Rows kept arriving between the two readings, which explains a small difference.
    moving: bool = False


@dataclass(frozen=True)
class DeploymentDiff:
    # None where nothing was published before.
    before: str | None
    after: str
    models: tuple[ModelComparison, ...]


def diff_deployments(workspace: Workspace, after: str, before: str | None = None) -> DeploymentDiff:
    """Compares `before` with `after`.

    `before` defaults to the active deployment, or to the previous one if `after` is itself active.
    """
    layouts = workspace.layouts()
    layout, deployment = locate(layouts, after)
    if before is None:
        earlier = publish.published_before(layout) if deployment is layout.active else [layout.active]
        before = next((found.id for found in earlier if found), None)
    old, new = _members(layouts, before) if before else {}, _members(layouts, after)
    compared = []
    for model in dict.fromkeys([*new, *old]):
        # Each shard has all rows of a model that reads a file or PostgreSQL, so one shard is enough.
        clients = workspace.clients if layout.is_sharded(model) else workspace.clients[:1]
        compared.append(_compare(clients, model, old.get(model), new.get(model)))
    return DeploymentDiff(before, after, tuple(compared))


def _members(layouts: Sequence[Layout], deployment_id: str) -> dict[str, Relation]:
    layout, deployment = locate(layouts, deployment_id)
    members = publish.members_if_published(layout, deployment)
    for name in members.values():
        if not all((found := shard.catalog.relations.get(name)) and found.mark for shard in layouts):
            raise StreamBuildError(
                f"{deployment_id} cannot be compared: {name} is missing.",
                f"`streambuild deployment show {deployment_id}` shows what is left of it.",
            )
    return {model: layout.catalog.relations[name] for model, name in members.items()}


def _compare(
    clients: Sequence[Client], model: str, old: Relation | None, new: Relation | None
) -> ModelComparison:
    compared = ModelComparison(
        model=model,
        change="added" if not old else "removed" if not new else "shared" if old is new else "rebuilt",
        before=old.name if old else None,
        after=new.name if new else None,
    )
    if compared.change == "shared":
        return compared
    common = []
    if old and new:
        was, now = old.definition, new.definition
        common = sorted({column.name for column in old.columns} & {column.name for column in new.columns})
        compared = replace(
            compared,
            sql_diff=sql_diff(was, now.query, now.storage),
            column_diff=column_diff(was.columns, now.columns),
        )
    # The sides cannot be read at one instant, so a difference counts once a second reading confirms it.
    previous = None
    for _ in range(_MOST_READINGS):
        first, second = (
            read_totals(clients, side.name, side.columns, common) if side else None for side in (old, new)
        )
        reading = _with_data(compared, first, second)
        if not reading.data_differs or (previous and _is_repeat(previous, reading)):
            return reading
        previous = reading
    return replace(reading, moving=True)


def _with_data(
    compared: ModelComparison, old: TableTotals | None, new: TableTotals | None
) -> ModelComparison:
    columns = tuple(_columns(old.columns if old else {}, new.columns if new else {}))
    return replace(
        compared,
        rows_before=old.rows if old else None,
        rows_after=new.rows if new else None,
        columns=columns,
        data_differs=bool(old and new and (old.rows, old.checksum) != (new.rows, new.checksum))
        or any(column.differs for column in columns),
    )


def _columns(old: dict[str, ColumnTotals], new: dict[str, ColumnTotals]) -> Iterator[ColumnComparison]:
    for name in dict.fromkeys([*new, *old]):
        differs = name in old and name in new and not old[name].matches(new[name])
        yield ColumnComparison(name, old.get(name), new.get(name), differs)


def _is_repeat(first: ModelComparison, second: ModelComparison) -> bool:
    def checksums(reading: ModelComparison) -> list[str]:
        sides = (side for column in reading.columns for side in (column.before, column.after))
        return [side.checksum for side in sides if side]

    return checksums(first) == checksums(second)
