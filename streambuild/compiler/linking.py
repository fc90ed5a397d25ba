"""Puts models in order, and checks the rules that hold between a model and its inputs."""

from collections.abc import Mapping

from streambuild.compiler.direct_names import check_direct_names
from streambuild.compiler.driving import JOIN_IN_A_VIEW, OR_A_SCHEDULE
from streambuild.compiler.graph import Model
from streambuild.compiler.model import ModelDraft
from streambuild.compiler.namespace import Namespace
from streambuild.compiler.shared_tables import link_shared_tables
from streambuild.compiler.unmerged_inputs import warn_of_counted_versions
from streambuild.project.settings import Settings
from streambuild.project.sources import Source
from streambuild.project.sources.base import Objection
from streambuild.sql.names import raw
from streambuild.sql.query import Reference

_LONGEST_CYCLE_SHOWN = 12


def link(names: Namespace) -> dict[str, Model]:
    """Returns the models, each after its inputs and with its source filled in."""
    sources = names.project.sources
    models: dict[str, Model] = {}
    link_shared_tables(names)
    for draft in _in_order(names.drafts):
        model = draft.model
        if model.driving:
            parent = models.get(model.driving)
            source = sources.get((parent.source or "") if parent else model.driving)
            times = _times_offered(parent or source)
            passed = tuple(name for name in model.passed_times if name in times)
            # Only the draft holds the model yet, and `dataclasses.replace` is slow for so many fields.
            vars(model).update(source=source.name if source else None, passed_times=passed)
        models[model.name] = model
    for draft in names.drafts.values():
        for reference in draft.model.query.references:
            found = names.resolve(reference, draft.file_text)
            _check_messages(draft, reference, found)
            if isinstance(found, ModelDraft):
                _check_boundaries(draft, reference, found.model, names.project.settings)
                _check_kind(draft, reference, found.model, sources.get(found.model.driving or ""))
            elif found:
                _check_source(draft, reference, found)
            _check_ref_type(
                draft, reference, found.model if isinstance(found, ModelDraft) else found, sources
            )
        if not (draft.body.file_text.errors or draft.file_text.errors):
            warn_of_counted_versions(draft, models)
    _check_relations(names.drafts, sources)
    _check_renames(names.drafts)
    check_direct_names(names.drafts, sources, names.project.settings.database)
    return models


def _in_order(drafts: Mapping[str, ModelDraft]) -> list[ModelDraft]:
    """Sorts models after their inputs, and reports each reference that closes a cycle.

    It keeps a stack of its own, because a long chain of models would exceed Python's recursion limit.
    """
    ordered: dict[str, ModelDraft] = {}
    for first in drafts.values():
        stack = [(first, iter(_predecessors(first.model)))]
        depths = {first.model.name: 0}
        while stack:
            draft, references = stack[-1]
            reference = next(references, None)
            if reference is None:
                ordered[draft.model.name] = stack.pop()[0]
                del depths[draft.model.name]
            elif reference.function == "source" or reference.name in ordered:
                continue
            elif (depth := depths.get(reference.name)) is not None:
                shown = [entry.model.name for entry, _ in stack[depth : depth + _LONGEST_CYCLE_SHOWN]]
                shown += ["..."] * (len(stack) - depth > len(shown))
                message = f"Models read each other in a cycle: {' -> '.join([*shown, reference.name])}."
                draft.file_text.error(message, reference.start, "Remove one of these references.")
            elif upstream := drafts.get(reference.name):
                depths[reference.name] = len(stack)
                stack.append((upstream, iter(_predecessors(upstream.model))))
    return list(ordered.values())


def _predecessors(model: Model) -> list[Reference]:
    """What it reads, and the models that fill its table too."""
    return [*model.query.references, *(Reference("ref", name, None, 0, 0) for name in model.fillers)]


def _times_offered(driving: Model | Source | None) -> set[str]:
    if isinstance(driving, Model):
        return {column.name for column in driving.columns}
    return set(driving.replay_columns) if driving else set()


def _check_boundaries(draft: ModelDraft, reference: Reference, upstream: Model, settings: Settings) -> None:
    model = draft.model
    crossing = (upstream.pipeline, model.pipeline)
    if upstream.mode != model.mode:
        message = (
            f"The {model.mode} pipeline `{model.pipeline}` cannot read `{upstream.name}` "
            f"of the {upstream.mode} pipeline `{upstream.pipeline}`."
        )
        hint = "References cannot cross the mode boundary. Give both pipelines one mode, or read the source."
    elif (
        settings.reference_scope == "pipeline"
        and upstream.pipeline != model.pipeline
        and crossing not in settings.allowed_cross_pipeline_references
    ):
        message = f'`{upstream.name}` is in `{upstream.pipeline}`, and model_reference_scope is "pipeline".'
        hint = (
            f'Add {{ upstream_pipeline = "{crossing[0]}", downstream_pipeline = "{crossing[1]}" }} '
            "to dependencies.allowed_cross_pipeline_references."
        )
    else:
        return
    draft.file_text.error(message, reference.start, hint)


def _check_kind(draft: ModelDraft, reference: Reference, upstream: Model, driver: Source | None) -> None:
    """A model that sees one insert at a time cannot read every kind of model in every way."""
    if draft.model.driving is None or reference.is_looked_up:
        return
    name = upstream.name
    if upstream.kind == "view":
        objection: Objection | None = Objection(
            f"`{name}` is a view, and a streaming model cannot read a view.",
            f"Read the tables behind it, or share its SQL through a macro. {OR_A_SCHEDULE}",
        )
    elif reference.ref_type is None and not upstream.is_streaming:
        what = "a dictionary" if upstream.dictionary else "refreshed" + " from PostgreSQL" * bool(driver)
        objection = Objection(
            f"`{name}` is {what}, so it cannot drive a table model.",
            f'Join it with ref_type="reference", or read it in a `kind view` model. {OR_A_SCHEDULE}',
        )
    else:
        replacing = upstream.storage is not None and upstream.storage.family == "ReplacingMergeTree"
        objection = (
            driver.objection_to_joining(name, merged=replacing and reference.final) if driver else None
        )
    if objection:
        draft.file_text.error(objection.message, reference.start, objection.hint)


def _check_messages(draft: ModelDraft, reference: Reference, found: ModelDraft | Source | None) -> None:
    if not (reference.with_rejected and found):
        return
    if isinstance(found, ModelDraft) or not found.readable:
        draft.file_text.error("`messages` applies only to a Kafka source.", reference.start, "Remove it.")
    elif any(it.name == found.name and not it.with_rejected for it in draft.model.query.references):
        message = f"Every read of `{found.name}` in one model must have the same `messages`."
        draft.file_text.error(message, reference.start, 'Give each of them messages="all".')


def _check_source(draft: ModelDraft, reference: Reference, source: Source) -> None:
    model = draft.model
    virtual_pipeline = model.pipeline if model.mode == "virtual" else None
    if model.driving:
        objection = source.objection_to_table(reference.ref_type, virtual_pipeline)
    else:
        objection = source.objection_to_pipeline(virtual_pipeline) if model.kind != "view" else None
    if objection:
        draft.file_text.error(objection.message, reference.start, objection.hint)


def _check_ref_type(
    draft: ModelDraft, reference: Reference, found: Model | Source | None, sources: Mapping[str, Source]
) -> None:
    model, offset = draft.model, reference.start
    if reference.ref_type is None or found is None or reference.is_looked_up:
        return
    if model.kind == "view":
        draft.file_text.error("A view reads its inputs without ref_type.", offset, "Remove ref_type.")
    if model.driving is None:
        return
    # An adopted table drives models through its relay, so a side reference to it does read the whole table.
    is_one_relation = isinstance(found, Model) or (found.is_stream and found.stream == found.relation)
    if found.name == model.driving and is_one_relation:
        message = (
            f"`{found.name}` also drives this model, so live, this reference sees only the batch that is "
            f"being inserted and none of the stored rows. A replay sees all of `{found.name}`."
        )
        draft.file_text.warn(message, offset, JOIN_IN_A_VIEW)
        return
    if reference.ref_type == "mutable":
        message = f"`{found.name}` is mutable: a replay joins old rows to its state of today."
        draft.file_text.warn(message, offset, "To keep history, store its versions and use an ASOF JOIN.")
    feeder = sources.get(found.source or "") if isinstance(found, Model) else found
    if feeder and feeder.name == model.source and feeder.is_stream:
        message = (
            f"`{found.name}` is fed by this model's own source, so a live row may miss a key "
            "from the same batch that a replay would find."
        )
        draft.file_text.warn(
            message,
            offset,
            f"Join in a `kind view` model, or give the reference its own source. {OR_A_SCHEDULE}",
        )


def _check_relations(drafts: Mapping[str, ModelDraft], sources: Mapping[str, Source]) -> None:
    owners = {
        source.relation: f"the table that the source `{source.name}` adopts"
        for source in sources.values()
        if source.relation != raw(source.name)
    }
    for name, draft in drafts.items():
        relation = draft.model.relation
        if relation in owners:
            message = f"The relation `{relation}` is already {owners[relation]}."
            draft.block.error(("relation_name",), message, "Choose another `relation_name`.")
        owners.setdefault(relation, f"that of the model `{name}`")


def _check_renames(drafts: Mapping[str, ModelDraft]) -> None:
    heirs: dict[str, str] = {}
    for name, draft in drafts.items():
        if (old := draft.model.renamed_from) is None:
            continue
        if old in drafts:
            hint = "Remove the old model's file, or remove `renamed_from`."
            draft.block.error(("renamed_from",), f"`{old}` is still a model of this project.", hint)
        elif heirs.setdefault(old, name) != name:
            message = f"`{heirs[old]}` is renamed from `{old}` too, and only one model can have its table."
            draft.block.error(("renamed_from",), message, "Remove one of the two.")
