"""Names what a change does to the rows that are kept, and refuses one that would ruin them."""

from streambuild.catalog import Relation, Storage, engine_family
from streambuild.compiler.graph import Model
from streambuild.errors import did_you_mean
from streambuild.planner.difference import describe_damage
from streambuild.planner.draft import Draft
from streambuild.planner.history.division import Division, old_values
from streambuild.sql import names
from streambuild.sql.conversions import is_widening
from streambuild.sql.expressions import column_names
from streambuild.sql.merging import expressions_of
from streambuild.sql.quoting import unquote


def check_kept_rows(draft: Draft, model: Model, old: Relation, division: Division) -> None:
    assert model.storage
    if old.engine == "Null":
        return
    _refuse_impossible(draft, model, old)
    values, types = old_values(model, old), {column.name: column.type for column in model.columns}
    before = {column.name: column.type for column in (old.built or old).columns}
    read = column_names(", ".join(values.values()))
    say = draft.warnings.append
    if dropped := [c.name for c in old.columns if c.name not in read and c.name not in old.aliases]:
        hint = " If one has only a new name, give that column a `renamed_from`." * (len(values) < len(types))
        say(f"The kept rows of {model.name} lose their values in {', '.join(dropped)}.{hint}")
    if empty := [name for name in types if name not in values and name not in model.storage.expressions]:
        draft.notes.append(
            f"The kept rows of {model.name} get their type's default in {', '.join(empty)}. "
            "A `backfill` would give them values."
        )
    for name, sql in values.items():
        type_before = None if name in model.column_backfills else before.get(unquote(sql))
        if type_before and not is_widening(type_before, types[name]):
            say(
                f"{model.name}.{name} narrows from {type_before} to {types[name]}. "
                "A kept value that does not fit fails the build."
            )
    if _merges_more(old, model.storage, values):
        say(
            f"{model.storage.family} will merge the kept rows of {model.name} that share "
            f"({', '.join(model.storage.order_by)}). Rows that are distinct now cannot be told apart again."
        )
    if model.is_streaming:
        _warn_of_faults(draft, model, old, division)


def _refuse_impossible(draft: Draft, model: Model, old: Relation) -> None:
    assert model.storage
    values, present = old_values(model, old), {column.name for column in old.columns}
    for name, former in model.column_renames.items():
        if unquote(values.get(name, name)) == former and former not in present:
            draft.refuse(
                f"`{name}` is renamed from `{former}`, which {old.name} does not have.",
                did_you_mean(former, present) or f"Its columns are {', '.join(sorted(present))}.",
                model.file,
            )
    ttls = ", ".join([model.storage.ttl or "", *model.storage.column_ttls.values()])
    if empty := column_names(ttls) & {column.name for column in model.columns} - {
        *values,
        *model.storage.expressions,
    }:
        draft.refuse(
            f"A TTL of `{model.name}` reads the new column `{min(empty)}`, whose default would expire the "
            "kept rows.",
            f'Give it a value for them: columns ({min(empty)} (backfill "...")).',
            model.file,
        )
    if not values:
        draft.refuse(f"`{model.name}` has no column in common with {old.name}.", None, model.file)
    if model.schedule:
        return
    source = draft.graph.sources[model.source or ""]
    if not (old.built or draft.catalog.has(source.relation) or draft.catalog.has(names.tally(source.name))):
        draft.refuse(
            f"{old.name} may hold messages that the new source {source.name} is about to read again.",
            f"First build only the source, with --select source:{source.name} on a project without this "
            "model, and let it catch up.",
            model.file,
        )


def _merges_more(old: Relation, new: Storage, values: dict[str, str]) -> bool:
    if not new.collapses:
        return False
    if engine_family(old.engine) != new.family:
        return True
    keys = {"".join(unquote(values.get(key, key)).split()) for key in (*new.order_by, new.partition_by or "")}
    spelt = (old.built and old.built.storage) or Storage(
        order_by=tuple(expressions_of(old.sorting_key)), partition_by=old.partition_key
    )
    return any(
        "".join(unquote(key).split()) not in keys for key in (*spelt.order_by, spelt.partition_by) if key
    )


def _warn_of_faults(draft: Draft, model: Model, old: Relation, division: Division) -> None:
    if draft.catalog.arrivals_at(model.source).stalled_by:
        draft.warnings.append(
            f"The rows that {model.name} keeps may count each retry of the batch that stalls {model.source}."
        )
    damage = describe_damage(draft.layout, old) if old.built else "it was not fed by this project"
    if damage and division.span is None:
        draft.warnings.append(
            f"{model.name} is not replayed, so any rows that it has missed stay missing ({damage}). "
            "--keep-history would fill them in."
        )
