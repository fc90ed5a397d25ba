"""Plans the tables that several models fill.

A model with `into` writes to a Null table of its own, from which a view, its pipe, passes the rows on.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from streambuild.catalog import Relation
from streambuild.catalog.details import FeedDetails
from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.replays import Fill
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.inputs import Inputs
from streambuild.planner.steps import StepDraft


def is_replayed_into(closure: Closure, filler: Model) -> bool:
    """Whether the shared table starts empty in this build, and so needs the history of each of its models."""
    return filler.into in closure.models and filler.into not in closure.keeping


def connect_shadows(closure: Closure, step: StepDraft, inputs: Inputs) -> None:
    """Has the next table of each model get the rows that other models send it during the build."""
    draft, ddl = closure.draft, closure.draft.ddl
    for model in closure.tables:
        if model.into and is_replayed_into(closure, model):
            view, select = draft.work("pipe", model.name), f"SELECT * FROM {closure.during(model.name)}"
            step.prepare.append(Statement(ddl.create_feed(view, closure.shadow(model.into), select)))
            step.in_last_hold.append(Statement(ddl.drop(view)))
        elif model.into:
            draft.notes.append(
                f"{model.name} is not replayed: it sends {model.into} the rows that arrive from now on."
            )
        old = closure.present_table(model.name) if model.name in closure.keeping else None
        for pipe in draft.layout.pipes_into(old.name) if old else ():
            _tap(closure, inputs, model, draft.layout.live[pipe.marked.name])


def _tap(closure: Closure, inputs: Inputs, owner: Model, filler: Relation) -> None:
    ddl = closure.draft.ddl
    columns = [column.name for column in filler.columns if column.name in owner.inserted]
    into = partial(ddl.insert, closure.shadow(owner.name), columns)
    fill = Fill(model=owner.name, file=owner.file, select="SELECT * FROM {}".format, into=into, ordered=True)
    tap = inputs.tap(filler.name, owner.source or "", filler.name, filler.columns, fill)
    if not tap.is_exact:
        insert = ddl.insert(closure.final(owner.name), columns, fill.select(ddl.name(tap.spool)))
        inputs.after_switch.append(Statement(insert, guard=tap.spool, file=owner.file))


def drop_pipes(closure: Closure) -> list[Statement]:
    """Those from and into the tables that the closure replaces."""
    pipes = closure.draft.layout.pipes
    touched = {name for model in closure.models.values() for name in (model.name, *model.fillers)}
    return [closure.draft.drop_view(pipes[name].name) for name in sorted(touched & pipes.keys())]


def create_pipes(closure: Closure) -> Iterator[Statement]:
    draft = closure.draft
    fillers = {name for model in closure.tables for name in (model.name, *model.fillers)}
    built = (draft.graph.models[name] for name in sorted(fillers & {*closure.models, *draft.layout.live}))
    return pipes_of(draft, built)


def pipes_of(draft: Draft, models: Iterable[Model]) -> Iterator[Statement]:
    for model in models:
        if model.into:
            target = draft.graph.models[model.into].relation
            mark = draft.mark("pipe", model.name, FeedDetails(target=target, reads=(model.relation,)))
            yield Statement(draft.ddl.create_pipe(model.name, model.relation, target, mark), file=model.file)
