"""Checks the models whose `into` sends their rows to another model's table."""

from dataclasses import replace

from streambuild.compiler.model import ModelDraft
from streambuild.compiler.namespace import Namespace
from streambuild.errors import did_you_mean

# The other model's header describes the table.
_OWN_KEYS = {"into", "description", "tags", "enabled", "execution_settings", "renamed_from"}


def link_shared_tables(names: Namespace) -> None:
    """Tells each model which others fill its table."""
    fillers = {name: draft for name, draft in names.drafts.items() if draft.model.into}
    for name, draft in fillers.items():
        into = draft.model.into or ""
        for key in sorted(draft.keys.keys() - _OWN_KEYS):
            draft.block.error(
                (key,), f"`{key}` does not go with `into`.", f"Set it in `{into}`, or remove it."
            )
        if (owner := names.drafts.get(into)) and _may_fill(draft, owner, names):
            owner.model = replace(owner.model, fillers=(*owner.model.fillers, name))
        elif into in names.disabled:
            draft.block.error(("into",), f"The model `{into}` is disabled.", "Disable this one too.")
        elif into not in names.files:
            hint = did_you_mean(into, names.files) or "Name the model that defines the table."
            draft.block.error(("into",), f"Unknown model `{into}`.", hint)
    for draft in names.drafts.values() if fillers else ():
        for reference in draft.model.query.references:
            if filler := fillers.get(reference.name):
                message = f"`{reference.name}` has no table of its own."
                draft.file_text.error(message, reference.start, f"Read `{filler.model.into}`.")


def _may_fill(draft: ModelDraft, owner: ModelDraft, names: Namespace) -> bool:
    model, other, sources = draft.model, owner.model, names.project.sources
    drivers = (sources.get(each.driving or "") for each in (model, other))
    if (
        other.into
        or not (other.is_streaming and model.is_streaming)
        or any(it and not it.is_stream for it in drivers)
    ):
        problem = "only streaming table models can share a table, and one of them must have no `into`"
        hint = "Name the model that defines the table."
    elif "virtual" in (model.mode, other.mode):
        problem, hint = "a deployment has one table for each model", "Make both pipelines direct."
    elif other.history != "forward_only":
        problem = "a table that several models fill must keep its rows"
        hint = f"Give `{other.name}` the header key `history forward_only`."
    elif owner.all_columns and (extra := [name for name in model.inserted if name not in other.inserted]):
        problem = f"that table takes no column `{extra[0]}`"
        hint = did_you_mean(extra[0], other.inserted) or f"Declare it under `columns` in `{other.name}`."
    else:
        return True
    draft.block.error(("into",), f"`{model.name}` cannot fill `{other.name}`: {problem}.", hint)
    return False
