"""Plans how the shadow of a scheduled model gets its rows."""

from streambuild.catalog import Schedule
from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.history.keeping import Keeping
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.refreshes import IfOverdue, Refresh
from streambuild.planner.operations.replays import Fill, Replay
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.refreshes import start_refreshes, stop_refreshes
from streambuild.planner.steps import StepDraft
from streambuild.sql import names
from streambuild.sql.ddl import insertable
from streambuild.sql.query import subquery

# Before it, refreshable views were experimental.
FIRST_VERSION_WITH_REFRESH = (24, 10)
_NEVER_DUE = Schedule("100 YEAR", appends=True)


def fill_scheduled(closure: Closure, step: StepDraft, model: Model, keeping: Keeping | None) -> None:
    assert model.storage and model.schedule
    draft, shadow = closure.draft, closure.shadow(model.name)
    select = closure.whole_select(model, closure.shadow)
    if keeping:
        stops = stop_refreshes(draft, keeping.old)
        step.fill += [*stops, keeping.copy_at_rest()]
        # In a direct build the switch drops the old view.
        step.switch += start_refreshes(draft, stops) if closure.deployment else []
        feed = names.feed(model.name, closure.deployment)
        start = Statement(draft.ddl.system("REFRESH VIEW", feed))
        refresh = Refresh(model=model.name, view=feed, start=start, may_fail=True)
        step.afterwards += [IfOverdue(stop.view, refresh) for stop in stops]
        if stops:
            draft.notes.append(
                f"{model.name} is not refreshed during the build. If refreshes fall due, one runs after it."
            )
    # One more run could count a period twice, unless the engine replaces rows by their key.
    if keeping and model.storage.family != "ReplacingMergeTree":
        step.fill.append(
            Statement(f"SELECT * FROM {subquery(select)} FORMAT Null", file=model.file, slow=True)
        )
    elif not keeping or model.schedule.appends:
        fill = Fill(
            model=model.name,
            file=model.file,
            select=lambda _: select,
            into=lambda rows: draft.ddl.insert(shadow, model.inserted, rows),
            settings=model.replay_settings,
        )
        step.fill.append(Replay(fill=fill, input=None))
    # This view only shows that the server accepts the real one.
    stored = insertable(select, model.storage)
    view = draft.ddl.create_feed(draft.work("view", model.name), shadow, stored, schedule=_NEVER_DUE)
    step.fill.append(Statement(view, file=model.file))


def check_server(draft: Draft, model: Model, shards: int) -> None:
    if model.schedule and draft.catalog.version < FIRST_VERSION_WITH_REFRESH:
        draft.refuse(
            "`{}` needs a refreshable view, and so ClickHouse {}.{} or later; this is {}.{}.".format(
                model.name, *FIRST_VERSION_WITH_REFRESH, *draft.catalog.version
            ),
            "Upgrade the server, or make it a `kind view` model.",
            model.file,
        )
    split = next(filter(draft.layout.is_sharded, model.inputs), None)
    # A model that has a driving input gets a warning instead.
    if (
        model.kind != "view"
        and not model.driving
        and split
        and shards > 1
        and not draft.graph.settings.cluster
    ):
        draft.refuse(
            f"`{model.name}` would see only one shard's rows of `{split}`.",
            f"Set `cluster` under [targets.{draft.graph.settings.target}], so that it can read all shards.",
            model.file,
        )
