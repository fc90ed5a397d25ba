"""Compares two versions of a SELECT."""

from collections.abc import Collection, Mapping, Sequence

from streambuild.sql.expressions import unformatted
from streambuild.sql.lexer import Token, flatten, key_at, nest, split, tokenize
from streambuild.sql.outputs import read_output
from streambuild.sql.parsed_json import parsed_fields, path_at
from streambuild.sql.query import Binding, Query, Reference
from streambuild.sql.quoting import literal, unquote


def same_but_for_outputs(old: str, new: str, added: Collection[str]) -> bool:
    """Whether `new` differs from `old` only by the outputs that `added` names, and fields for them."""
    (old_head, *old_rest), (new_head, *new_rest) = _without(old, ()), _without(new, added)
    if list(map(_spelling, old_rest)) != list(map(_spelling, new_rest)):
        return False
    old_items, new_items = split(old_head[:-1]), split(new_head[:-1])
    if len(old_items) != len(new_items) or _spelling(old_head[-1:]) != _spelling(new_head[-1:]):
        return False
    return all(
        _spelling(before) == _spelling(after) or _parses_more(before, after, [*old_items, *old_rest])
        for before, after in zip(old_items, new_items, strict=True)
    )


def same_query(old: Query, new: Query, old_names: Mapping[str, str]) -> bool:
    """Whether they differ only in formatting, and in the names of inputs that were renamed."""

    def spelling(query: Query, names: Mapping[str, str]) -> str:
        def bind(read: Reference) -> Binding:
            return Binding(
                literal(f"{names.get(read.name, read.name)} {read.ref_type} {read.with_rejected}"), "input"
            )

        return unformatted(tokenize(query.render(bind)))

    return spelling(old, {}) == spelling(new, old_names)


def _without(select: str, outputs: Collection[str]) -> list[list[Token]]:
    """What precedes the outputs, each output that is not named, and what follows them."""
    tokens = nest(tokenize(select))
    keys = [token.key for token in tokens]
    start = keys.index("SELECT") + 1 if "SELECT" in keys else 0
    start += keys[start : start + 1] == ["DISTINCT"]
    end = keys.index("FROM", start) if "FROM" in keys[start:] else len(keys)
    kept = [item for item in split(tokens[start:end]) if read_output(item).name not in outputs]
    return [tokens[:start], *kept, tokens[end:]]


def _parses_more(before: list[Token], after: list[Token], query: list[list[Token]]) -> bool:
    """Whether an item of WITH only gains fields at the end of a Tuple, which the old `query` cannot see."""
    old, new = (read_output(item[key_at(item, 0) == "WITH" :]) for item in (before, after))
    fields = parsed_fields(old.expression)
    if not (fields and set(fields) <= set(parsed_fields(new.expression)) and old.alias):
        return False
    # All of the call but the type, which is its last argument.
    calls = {(item.name, item.type, *_spelling(item.expression)[:-2]) for item in (old, new)}
    if len(calls) > 1:
        return False
    paths = {(old.name, *field.path) for field in fields}
    tokens = flatten([token for part in query for token in part])
    return all(
        path_at(tokens, index) in paths
        for index, token in enumerate(tokens)
        if token.is_name and unquote(token.text) == old.name and token is not old.alias
        if key_at(tokens, index - 1) != "."
    )


def _spelling(tokens: Sequence[Token]) -> list[str]:
    return [token.key for token in flatten(tokens)]
