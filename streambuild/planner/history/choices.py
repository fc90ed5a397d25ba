"""Decides what a build does with the rows of each model's table. All shards get the same answer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from streambuild.catalog import Relation, Schedule, engine_family
from streambuild.compiler.graph import Graph, Model
from streambuild.errors import Diagnostic, Refused
from streambuild.frozen import frozen
from streambuild.planner.difference import describe_damage, loses_columns
from streambuild.planner.guarantee import why_inexact
from streambuild.planner.history.sameness import (
    expires_no_later,
    gives_same_rows,
    has_same_keys,
    renamed_inputs,
)
from streambuild.planner.layout import Layout
from streambuild.planner.request import BuildRequest
from streambuild.project.settings import History


@frozen
class Choice:
    # `as_is`: its rows are right as they are, whatever was asked.
    history: History | Literal["as_is"] = "replay"
    # Its own SQL gives other rows than the SQL that filled its table.
    is_edited: bool = True
    # This build gives one of its inputs other rows for times that have passed.
    has_new_input: bool = False
    # Neither it nor anything above it in this build is edited, so new rows reach both tables alike.
    stays_alike: bool = False
    # Why none of its rows can be kept. It completes "because".
    obstacle: Diagnostic | None = None

    @property
    def keeps_all(self) -> bool:
        return self.history in ("forward_only", "as_is")


def choose_histories(
    layouts: Sequence[Layout], closure: Collection[str], forced: Collection[str], request: BuildRequest
) -> dict[str, Choice]:
    """`forced` are the models whose rebuild was asked for, changed or not."""
    graph = layouts[0].graph
    choices: dict[str, Choice] = {}
    refusals: list[Diagnostic] = []
    for name in closure:
        model = graph.models[name]
        tables = [(layout, table) for layout in layouts if (table := layout.table_to_keep(model))]
        inputs = [choices[read] for read in model.inputs if read in choices]
        is_edited = not tables or not all(_is_unedited(graph, model, table) for _, table in tables)
        history, obstacle = _asked(model, request), None
        if request.end_time and history != "keep" and model.is_streaming and tables:
            hint = "Add --keep-history, which keeps the rows from that time on."
            refusals.append(Diagnostic(f"With --end-time, `{name}` would lose its newer rows.", hint=hint))
        if history == "keep" and model.fillers and tables:
            message = f"Several models fill `{name}`, so no part of it can be recomputed alone."
            refusals.append(Diagnostic(message, model.file, hint="Use --forward-only or --full-refresh."))
        may_stay = not (is_edited or request.full_refresh or request.start_time or request.end_time) and (
            name not in forced or any(_is_on_the_move(graph, model, table) for _, table in tables)
        )
        if model.storage and tables:
            obstacle = next(filter(None, (_obstacle(model, table) for _, table in tables)), None)
        if model.into and not any(layout.table_to_keep(graph.models[model.into]) for layout in layouts):
            history = "replay"
        elif history == "forward_only" and all(_passes_rows_on(model, table) for _, table in tables):
            obstacle = None
        if obstacle and obstacle.hint and history == "keep":
            refusals.append(_unkeepable(model, obstacle))
        # Such a model may still go on with its table. `refuse_unkeepable` sees to the rest.
        may_idle = history == "forward_only" and obstacle and obstacle.hint
        choices[name] = Choice(
            "replay"
            if (obstacle and not may_idle) or not tables
            else "as_is"
            if may_stay
            and not obstacle
            and all(choice.keeps_all for choice in inputs)
            and all(_stores_same_rows(layout, model, table) for layout, table in tables)
            else history,
            is_edited,
            any(not each.keeps_all and (each.is_edited or each.has_new_input) for each in inputs),
            not is_edited and all(each.stays_alike for each in inputs),
            obstacle,
        )
    if refusals:
        raise Refused(refusals)
    return choices


def refuse_unkeepable(graph: Graph, choices: Mapping[str, Choice], idle: Collection[str]) -> None:
    refusals = [
        _unkeepable(graph.models[name], choice.obstacle)
        for name, choice in choices.items()
        if choice.obstacle and choice.keeps_all and name not in idle
    ]
    if refusals:
        raise Refused(refusals)


def _unkeepable(model: Model, obstacle: Diagnostic) -> Diagnostic:
    message = f"The rows of `{model.name}` cannot be kept, because {obstacle.message}."
    return Diagnostic(message, model.file, hint=obstacle.hint)


def _passes_rows_on(model: Model, table: Relation) -> bool:
    """A Null table has no rows to keep, and forward-only it needs no replay either."""
    return bool(model.storage and model.storage.family == table.engine == "Null")


def idle_models(
    layouts: Sequence[Layout], choices: Mapping[str, Choice], changed: Collection[str]
) -> set[str]:
    """Those that need no new table: they are unchanged, and they and their inputs keep all rows."""
    graph = layouts[0].graph
    unchanged = [
        name
        for name, choice in choices.items()
        if name not in changed
        and (choice.history == "as_is" if graph.models[name].schedule else choice.keeps_all)
    ]
    busy = set(choices)
    for name in unchanged:
        if busy.isdisjoint(graph.models[name].inputs):
            busy.remove(name)
    # A model between two that are rebuilt is rebuilt too, since the lower one is fed through its shadow.
    for name in reversed(unchanged):
        model = graph.models[name]
        inputs = busy.intersection(model.inputs)
        if (
            model.mode == "direct"
            # Its view is attached anew, which loses rows unless the source is held.
            and not (model.source and any(why_inexact(layout, model.source) for layout in layouts))
            and busy.isdisjoint(graph.readers.get(name, ()))
            and all(choices[read].keeps_all and _still_fits(layouts, graph.models[read]) for read in inputs)
        ):
            busy.discard(name)
    return choices.keys() - busy


def _asked(model: Model, request: BuildRequest) -> History:
    if model.schedule:
        return "forward_only" if model.schedule.appends and not request.full_refresh else "replay"
    has_range = request.start_time or request.end_time
    return request.history or ("keep" if model.history == "forward_only" and has_range else model.history)


def _is_unedited(graph: Graph, model: Model, table: Relation) -> bool:
    return bool(table.built and gives_same_rows(graph, model, table.built))


def _is_on_the_move(graph: Graph, model: Model, table: Relation) -> bool:
    """A new name or mode is no reason to replay, so it is not taken for one in a build of everything."""
    mark = table.marked
    return (
        mark.name != model.name
        or bool(mark.deployment) != (model.mode == "virtual")
        or bool(renamed_inputs(graph, model, table.definition))
    )


def _stores_same_rows(layout: Layout, model: Model, table: Relation) -> bool:
    old, new = table.definition.storage, model.storage
    if not (old and new):
        built = table.definition
        return built.kind == model.kind and (built.dictionary.key if built.dictionary else ()) == model.key
    if _appends(table.definition.schedule) != _appends(model.schedule):
        return False
    return has_same_keys(old, new) and expires_no_later(old, new) and not describe_damage(layout, table)


def _appends(schedule: Schedule | None) -> bool | None:
    return schedule.appends if schedule else None


def _still_fits(layouts: Sequence[Layout], model: Model) -> bool:
    """Whether the views that read the model can go on as they are."""
    tables = [layout.live.get(model.name) for layout in layouts]
    return all(
        table and table.name == model.relation and not loses_columns(table.definition.columns, model.columns)
        for table in tables
    )


def _obstacle(model: Model, table: Relation) -> Diagnostic | None:
    """One with a hint refuses a build that asks to keep history. With any other, the model is replayed."""
    assert model.storage
    families = {engine_family(table.engine), model.storage.family}
    if table.is_view or "Null" in families:
        return Diagnostic("a view or a Null table holds none")
    if model.schedule:
        return None
    if table.built and table.built.schedule:
        hint = "Build a streaming model of another name, and join the two in a view."
        return Diagnostic("they came from refreshes, which a stream does not carry on", hint=hint)
    if other := next((family for family in families if not family.endswith("MergeTree")), None):
        hint = "Use an engine of the MergeTree family, or give the model `history replay` and no flag."
        return Diagnostic(f"no snapshot can be taken of a {other} table", hint=hint)
    if table.built and table.built.source != model.source:
        hint = "Build a model of another name on the new source, and join the two in a view."
        return Diagnostic(f"they came from {table.built.source}, and it now reads {model.source}", hint=hint)
    return None
