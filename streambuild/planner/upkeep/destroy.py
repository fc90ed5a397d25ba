"""Plans `destroy`: the selected models go, with every deployment's copy of them. Landed rows stay."""

from collections.abc import Sequence

from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph
from streambuild.compiler.selectors import select, split_selectors
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.plan import Change, Gate, Plan
from streambuild.planner.sinks.captures import disconnect_sinks
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import (
    disconnect_source,
    drop_models,
    dropped,
    forget_members,
    fronts_of,
    lost_with,
)


def plan_destroy(graph: Graph, catalogs: Sequence[Catalog], models: set[str], run_id: str) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        _plan_shard(draft, models)
    return assemble("destroy", drafts)


def select_models(graph: Graph, catalogs: Sequence[Catalog], selectors: Sequence[str]) -> set[str]:
    """Knows, besides the project, the pipelines and models that exist only in the warehouse."""
    recorded: dict[str, set[str]] = {}
    for catalog in catalogs:
        for relation in catalog.marked("model", graph.settings.name):
            model, pipeline = relation.marked.name, relation.definition.pipeline
            if model not in graph.models:
                for selector in (pipeline, f"pipeline:{pipeline}", model, f"model:{model}"):
                    recorded.setdefault(selector, set()).add(model)
    words = split_selectors(graph, selectors, recorded)
    current = [
        word for word in words if word not in recorded or word.removeprefix("pipeline:") in graph.pipelines
    ]
    models = select(graph, current) & graph.models.keys() if current else set()
    return models.union(*(recorded.get(word, ()) for word in words))


def _plan_shard(draft: Draft, models: set[str]) -> None:
    step = draft.step("Drop models")
    doomed = [
        relation
        for relation in draft.catalog.marked("model", draft.project)
        if relation.marked.name in models
    ]
    stranded = {
        reader.marked.name for reader in draft.layout.readers_of(relation.name for relation in doomed)
    } - models
    if stranded:
        draft.refuse(
            f"Destroying the selection would strand {', '.join(sorted(stranded))}, which read from it.",
            "Select those too (a + after a selector takes everything downstream), "
            "or rebuild them without it.",
        )
    if not doomed:
        draft.notes.append(
            "The selection has no built model. `destroy` drops models only, never a source's rows."
        )
        return
    draft.protect(
        (
            draft.graph.models[name].pipeline
            for name in models & {r.marked.name for r in doomed} & draft.graph.models.keys()
        ),
        doomed,
    )
    if draft.graph.settings.production:
        draft.gates.append(
            Gate("production", draft.graph.settings.target, "This is a production target.", "PRODUCTION")
        )
    fronts = fronts_of(draft, models, "distributed", "stable")
    drop_models(draft, step, [*fronts, *doomed])
    disconnect_sinks(draft, step, {relation.name for relation in doomed})
    draft.changes += [
        Change(action="drop", kind="view", name=front.marked.name, relation=front.name, reason="destroyed")
        for front in fronts
    ]
    draft.changes += [dropped(relation, "destroyed") for relation in doomed]
    live = draft.layout.live
    draft.warnings += filter(None, (lost_with(draft, live[name]) for name in sorted(models & live.keys())))
    forget_members(draft, step, models)
    for stream in draft.catalog.marked("stream", draft.project):
        if all(reader.marked.name in models for reader in draft.layout.readers_of([stream.name])):
            # The relay goes first, so the source needs no hold; nor could one be released without it.
            source = stream.marked.name
            step.holds.pop(source, None)
            closing = StepDraft("")
            disconnect_source(
                draft, closing, source, "no model is left to read it; the adopted table is untouched"
            )
            step.switch[:0] = closing.switch[:1]
            step.switch += closing.switch[1:]
