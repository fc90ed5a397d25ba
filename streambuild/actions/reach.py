"""Finds how far back a model can be recomputed, by surveying its table on every shard."""

from collections.abc import Sequence
from dataclasses import field, replace

from streambuild.catalog import Column, Relation
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Model
from streambuild.errors import Diagnostic, Refused
from streambuild.frozen import frozen
from streambuild.planner.history import ranges
from streambuild.planner.history.surveys import Survey, plan_survey
from streambuild.planner.layout import Layout
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin, find_origin
from streambuild.planner.rebuild.windows import Window, clear_of_ttl
from streambuild.planner.recomputation import CannotJudge
from streambuild.sql.engines import engine_ttl
from streambuild.sql.times import HOUR
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.surveys import Findings, Surveyor

# Rows this young keep coming, and cannot have expired.
_FRESH_SECONDS = 60


@frozen
class Shard:
    client: Client
    closure: Closure
    # As a replay would have them.
    usual: dict[str, Window]
    # Of the models that are settled so far.
    windows: dict[str, Window] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return self.closure.draft.layout

    def settle(self, model: Model, window: Window) -> None:
        self.windows[model.name] = window
        (self.closure.keeping.add if window.division else self.closure.keeping.discard)(model.name)
        if model.is_streaming:
            self.origins[model.name] = find_origin(self.closure, model, self.windows, self.origins)


@frozen
class Reach:
    # None if there is no limit.
    start: int | None = None
    # What the table holds before that and cannot be recomputed. It completes "holds".
    surplus: str | None = None
    # The input has lost those rows. Otherwise they may never have been in it.
    is_lost: bool = False
    # Set if the table has rows from before this moment, which is where those of its input begin.
    input_start: int | None = None


def find_reach(
    model: Model, column: Column, tables: Sequence[tuple[Shard, Relation]], span: Span, with_margin: bool
) -> Reach:
    """That of the shard which reaches back least far. `with_margin` keeps clear of the input's TTL."""
    reaches = [
        _reach_on(
            shard, model, plan_survey(shard.closure, model, table, column, shard.origins), span, with_margin
        )
        for shard, table in tables
    ]
    latest = max(reaches, key=lambda reach: (reach.start is not None, reach.start))
    return replace(latest, is_lost=any(reach.is_lost for reach in reaches))


def _reach_on(shard: Shard, model: Model, survey: Survey, span: Span, with_margin: bool) -> Reach:
    def cutting(moment: int | None) -> list[int]:
        return [moment] if moment is not None and span.starting(moment) != span else []

    now, thinned = shard.layout.catalog.now, cutting(ranges.last_thinned(shard.layout, survey))
    doubt_before = min(*thinned, now - _FRESH_SECONDS) if thinned else None
    found = _run(model, Surveyor(shard.client, survey, doubt_before), span)
    surplus = found.surplus
    limits = cutting(ranges.last_expired_above(shard.closure, model, shard.origins))
    if found.used_new_sql or ranges.may_miss_a_loss(survey, span.starting(surplus.end if surplus else None)):
        limits += thinned
    is_older = surplus is not None and (found.first_given is None or surplus.start < found.first_given)
    is_lost = bool(limits or thinned or is_older)
    limits += [surplus.end] if surplus else []
    if with_margin and (limits or thinned) and survey.origin:
        limits += cutting(clear_of_ttl(now, engine_ttl(survey.origin.engine_full)))
    if surplus is None:
        return Reach(max(limits, default=None), is_lost=bool(limits))
    held = shard.layout.catalog.arrivals_at(model.source).held if survey.reads_source else {}
    first = max(found.first_given or max(limits), min(held, default=0) * HOUR)
    return Reach(
        max(limits), surplus.amount, is_lost, min(max(limits), first) if surplus.start < first else None
    )


def _run(model: Model, surveyor: Surveyor, span: Span) -> Findings:
    try:
        return surveyor.run(span)
    except (CannotJudge, ServerError) as error:
        cause = error.summary if isinstance(error, ServerError) else str(error)
        message = f"Which rows of `{model.name}` can be recomputed could not be measured: {cause}"
        raise Refused([Diagnostic(message, model.file, hint="--forward-only keeps them all.")]) from None
