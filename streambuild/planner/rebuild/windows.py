"""How much history each model replays, and whether the rest is copied from its active table."""

from collections.abc import Iterable
from dataclasses import field, replace

from streambuild.catalog import Relation, Storage, collapses
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.time_columns import time_column_of
from streambuild.frozen import frozen
from streambuild.planner.difference import column_changes, is_breaking
from streambuild.planner.history.division import Division, old_values, why_not_split
from streambuild.planner.history.outline import Outline
from streambuild.planner.layout import Layout
from streambuild.planner.request import BuildRequest
from streambuild.project.sources import StreamSource
from streambuild.sql.engines import engine_ttl, retention_seconds
from streambuild.sql.lexer import tokenize
from streambuild.sql.quoting import unquote
from streambuild.wording import format_duration, format_time

# Time to approve a plan, in which the source's TTL must not reach the window.
_EXPIRY_MARGIN = 6 * 3600


@frozen
class Window:
    # Seconds since 1970; None replays everything.
    since: int | None = None
    # Older rows are copied from the active table.
    seeded: bool = False
    explanation: str | None = field(default=None, compare=False)
    # Set if the next table takes over any rows.
    division: Division | None = None
    # For a bounded replay of an aggregate: where its division is to start, once a survey has allowed that.
    bound: int | None = None

    @property
    def drops_history(self) -> bool:
        return self.since is not None and not self.seeded


def cutoffs(graph: Graph, request: BuildRequest, now: int) -> list[int]:
    """Every moment at which a window of this build may start."""
    if (start := request.span(now).start) is not None:
        return [start]
    policies = {model.replay_policy for model in graph.models.values() if model.mode == "virtual"}
    return sorted(
        {
            now - span
            for policy in policies
            for span in (policy.breaking, policy.non_breaking)
            if span is not None
        }
    )


def choose_windows(layout: Layout, models: Iterable[Model], request: BuildRequest) -> dict[str, Window]:
    """For the models of a closure, each after its inputs, if they are replayed."""
    # With --keep-history it bounds what is recomputed, and a new model still gets all there is.
    start = None if request.keep_history else request.span(layout.catalog.now).start
    windows: dict[str, Window] = {}
    # Model to why its old rows are no longer right.
    breaking: dict[str, str] = {}
    timed: set[str] = set()
    for model in models:
        source = layout.graph.sources.get(model.source or "")
        if not isinstance(source, StreamSource):
            windows[model.name] = Window()
            continue
        live = layout.live.get(model.name)
        if model.mode == "direct" or live is None:
            since = f"from {format_time(start)} (--start-time)" if start is not None else None
            windows[model.name] = Window(
                start, False, since or ("full: new" if model.mode == "virtual" else None)
            )
            breaking[model.name] = "new"
        elif is_breaking(live.definition, model):
            breaking[model.name] = "breaking change"
        elif upstream := [name for name in model.inputs if name in breaking]:
            breaking[model.name] = f"breaking change upstream, in {upstream[0]}"
        column = source.time_column
        upstream_is_timed = (
            model.driving in timed
            if model.driving in windows
            else carries_time(layout, model.driving, column)
        )
        if column in model.passed_times and upstream_is_timed and not model.aggregates:
            timed.add(model.name)
        if model.name not in windows and live:
            obstacle = _why_not_seeded(layout, model, live, column, model.name in timed)
            window = _by_policy(layout, model, breaking.get(model.name), start, request, obstacle)
            if window.seeded and model.name not in timed:
                window = Window(explanation=window.explanation, bound=window.since)
            window = _around_stall(layout, source, window)
            parent = layout.live.get(model.driving or "")
            # A parent that has kept all its rows stands in for the source.
            is_anchored = parent and parent.definition.anchor and model.driving not in windows
            if window.seeded and not is_anchored:
                window = _within_held_rows(layout, source, window, may_move=start is None)
            if window.seeded:
                timed_by = next(each for each in model.columns if each.name == column)
                window = replace(window, division=Division(timed_by, Span(window.since)))
            windows[model.name] = window
    return windows


def with_outline(layout: Layout, model: Model, window: Window, outline: Outline) -> Window:
    """`window` is the one that a replay would have."""
    if outline.choice.history == "replay" and window.bound is None:
        return window
    table = layout.table_to_keep(model)
    division = outline.division if table and not table.is_view else None
    if window.bound is None or outline.choice.history != "replay":
        return Window(division=division)
    return Window(
        explanation=window.explanation if division else f"full: {outline.reason}", division=division
    )


def clear_of_ttl(now: int, ttl: str | None) -> int | None:
    """From here on, an input's TTL removes no row in the time that it takes to approve and run a plan."""
    span = retention_seconds(ttl)
    return now - span + min(span // 2, _EXPIRY_MARGIN) if span else None


def carries_time(layout: Layout, name: str | None, column: str) -> bool:
    """Whether a live model's `column` is its source's, handed down unchanged."""
    while name in layout.live:
        built = layout.live[name].definition
        if column not in built.passed_times:
            return False
        name = built.driving
    return True


def _by_policy(
    layout: Layout,
    model: Model,
    breakage: str | None,
    start: int | None,
    request: BuildRequest,
    obstacle: str | None,
) -> Window:
    if request.full_refresh:
        return Window(explanation="full: --full-refresh")
    policy = model.replay_policy
    span = policy.breaking if breakage else policy.non_breaking
    cause = breakage or "non-breaking change"
    if start is not None:
        since, label = start, f"from {format_time(start)}: --start-time"
    elif span is not None:
        since, label = layout.catalog.now - span, f"bounded-{format_duration(span)}: {cause}"
    else:
        return Window(explanation=f"full: {cause}")
    if obstacle is None:
        added = _added_columns(model, layout.live[model.name])
        defaults = f", and get defaults in {', '.join(added)}" if added else ""
        return Window(since, True, f"{label}; older rows are copied from the active table{defaults}")
    if policy.fallback == "full":
        return Window(explanation=f"full: bounded_replay_fallback, because {obstacle}")
    return Window(since, False, f"{label}; without older rows (bounded_replay_fallback), because {obstacle}")


def _around_stall(layout: Layout, source: StreamSource, window: Window) -> Window:
    """The active table may hold each retry of a batch that will come once more, so none of it is copied."""
    oldest = layout.catalog.arrivals_at(source.name).stalled_since
    if not window.seeded or window.since is None or oldest is None or oldest >= window.since:
        return window
    moved = f"the cut is moved to {format_time(oldest)}, before the messages that stall {source.name}"
    return Window(oldest, True, f"{window.explanation}; {moved}")


def _within_held_rows(layout: Layout, source: StreamSource, window: Window, may_move: bool) -> Window:
    """Moves the start past what the source has lost or soon will, since the active table still has that."""
    assert window.since is not None
    catalog, since = layout.catalog, window.since
    table = catalog.relations.get(source.relation)
    if table is None or collapses(table.engine):
        return window
    if clear := clear_of_ttl(catalog.now, engine_ttl(table.engine_full)):
        since = max(since, clear)
    arrivals = catalog.arrivals_at(source.name)
    # Losses are known by the hour. In the hour of the start, a TTL accounts for them.
    first = -(-since // 3600) if clear else since // 3600
    thinned = [hour for hour, rows in arrivals.tallied.items() if arrivals.held.get(hour, 0) < rows]
    if thinned and max(thinned) >= first:
        since = (max(thinned) + 1) * 3600
    if since == window.since:
        return window
    if not may_move:
        lacking = f"{source.name} may lack rows before {format_time(since)}"
        return replace(window, explanation=f"{window.explanation}; {lacking}")
    moved = f"the cut is moved to {format_time(since)}, because {source.name} does not keep all earlier rows"
    return Window(since, True, f"{window.explanation}; {moved}")


def _added_columns(model: Model, live: Relation) -> list[str]:
    old = old_values(model, live)
    return [column.name for column in model.columns if column.name not in old]


def _why_not_seeded(layout: Layout, model: Model, live: Relation, column: str, timed: bool) -> str | None:
    built = live.definition
    engines = {storage.family if storage else "View" for storage in (built.storage, model.storage)}
    splittable = [{"MergeTree"}, {"ReplacingMergeTree"}]
    if model.aggregates:
        splittable += [{"SummingMergeTree"}, {"AggregatingMergeTree"}]
        if (own := time_column_of(model)) is None or why_not_split(layout.graph, model, live, own):
            return "an aggregate cannot be split by time"
    elif not timed or not carries_time(layout, model.name, column):
        return f"it does not carry the source's {column} unchanged"
    if engines not in splittable:
        return f"rows cannot be split by time or copied with the engine {' and '.join(sorted(engines))}"
    assert built.storage and model.storage
    if model.storage.collapses and _merge_rule(built.storage) != _merge_rule(model.storage):
        return "the active table has merged its rows by another key or version"
    in_ttl = {unquote(token.text) for token in tokenize(model.storage.ttl or "")}
    if expiring := in_ttl.intersection(_added_columns(model, live)):
        return f"its TTL reads the new column {min(expiring)}, whose default would expire the copied rows"
    if built.source != model.source:
        return "the active table was built from another source"
    if not live.marked.deployment:
        return "its table is a direct one"
    if live.name not in layout.feeds:
        return "the active table has stopped streaming"
    if built.gap or layout.may_have_gap(live):
        return "the active table may have missed rows"
    if retyped := [c for c in column_changes(built.columns, model.columns) if c.kind == "retyped"]:
        return f"a column changed type ({retyped[0].spelling})"
    return None


def _merge_rule(storage: Storage) -> list[str]:
    clauses = [storage.engine.partition("(")[2].rstrip(" )"), *storage.order_by]
    return ["".join(clause.split()) for clause in clauses]
