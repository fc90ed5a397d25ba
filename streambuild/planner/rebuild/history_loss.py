"""Works out which rows of its source a rebuilt model would no longer reflect."""

from collections.abc import Mapping

from streambuild.catalog import Arrivals, Definition, Relation
from streambuild.compiler.graph import Model
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin
from streambuild.planner.rebuild.windows import Window
from streambuild.sql import names
from streambuild.sql.engines import retention_seconds


def skipped_rows(
    closure: Closure, origins: Mapping[str, Origin], windows: Mapping[str, Window]
) -> dict[str, int]:
    """For each table, how many rows that ever reached its source it will not reflect."""
    draft = closure.draft
    skipped: dict[str, int] = {}
    for model in closure.streaming:
        arrivals = draft.catalog.arrivals_at(model.source)
        window = windows[model.name]
        origin = origins[model.name].name if model.name in origins else model.driving or ""
        if window.seeded:
            recent = arrivals.missing(window.since) if origin == model.source else 0
            skipped[model.name] = max(draft.layout.live[model.name].definition.skipped, recent)
        elif window.division:
            old = draft.layout.table_to_keep(model)
            built = old.built if old else None
            skipped[model.name] = built.skipped if built else arrivals.missing()
        elif window.since is not None:
            skipped[model.name] = arrivals.missing() + arrivals.held_before(window.since)
        elif origin == model.source or closure.expires_more(origin):
            skipped[model.name] = arrivals.missing()
        else:
            skipped[model.name] = (
                skipped[origin] if origin in skipped else draft.layout.live[origin].definition.skipped
            )
    return skipped


def weigh_loss(
    closure: Closure, model: Model, live: Relation, skipped: int, window: Window
) -> tuple[int, str] | None:
    """How many rows the live table would lose to its successor, and why."""
    catalog, built = closure.draft.catalog, live.definition
    if live.rows and built.schedule and built.schedule.appends:
        return (
            live.rows,
            f"Its {live.rows:,} rows were appended by past refreshes, which cannot be run again.",
        )
    if not live.rows or built.source is None:
        return None
    if model.source not in (built.source, None):
        message = (
            f"Its {live.rows:,} rows came from {built.source}, and the rebuild replays only {model.source}."
        )
        return (live.rows, message) if catalog.has(names.tally(built.source)) else None
    arrivals = catalog.arrivals_at(built.source)
    # Any other model replays nothing, so the table's rows could come back only from the source.
    rows = _lost_rows(
        catalog.now, arrivals, model, built, skipped if model.is_streaming else arrivals.missing(), window
    )
    cause = "are gone or lie before the start of the replay" if window.drops_history else "are no longer held"
    return (
        (rows, f"{rows:,} rows of {built.source} that it reflects now {cause}, and would be lost.")
        if rows > 0
        else None
    )


def _lost_rows(
    now: int, arrivals: Arrivals, model: Model, built: Definition, skipped: int, window: Window
) -> int:
    """Of the skipped rows, the ones that the live table reflects and that its own TTL would have kept."""
    lost = skipped - built.skipped - arrivals.repeats_since(built)
    if built.windowed and built.since and not window.seeded:
        # Old rows that come back must not make up for newer ones that go.
        lost = max(
            lost,
            min(skipped, arrivals.missing(built.since) - built.skipped_since - arrivals.repeats_since(built)),
        )
    spans = [retention_seconds(storage.ttl) for storage in (built.storage, model.storage) if storage]
    if span := min(filter(None, spans), default=None):
        horizon = now - span
        kept = arrivals.missing(horizon)
        if window.drops_history and window.since and window.since > horizon:
            kept += arrivals.held_before(window.since) - arrivals.held_before(horizon)
        lost = min(lost, kept)
    return lost
