"""Compares two versions of a SELECT."""

from collections.abc import Collection, Mapping

from streambuild.sql.expressions import unformatted
from streambuild.sql.lexer import Token, flatten, nest, split, tokenize
from streambuild.sql.outputs import read_output
from streambuild.sql.query import Binding, Query, Reference
from streambuild.sql.quoting import literal


def same_but_for_outputs(old: str, new: str, added: Collection[str]) -> bool:
    """Whether `new` differs from `old` only by the outputs that `added` names."""
    return _without(old, ()) == _without(new, added)


def same_query(old: Query, new: Query, old_names: Mapping[str, str]) -> bool:
    """Whether they differ only in formatting, and in the names of inputs that were renamed."""

    def spelling(query: Query, names: Mapping[str, str]) -> str:
        def bind(read: Reference) -> Binding:
            return Binding(
                literal(f"{names.get(read.name, read.name)} {read.ref_type} {read.with_rejected}"), "input"
            )

        return unformatted(tokenize(query.render(bind)))

    return spelling(old, {}) == spelling(new, old_names)


def _without(select: str, outputs: Collection[str]) -> list[list[str]]:
    tokens = nest(tokenize(select))
    keys = [token.key for token in tokens]
    start = keys.index("SELECT") + 1 if "SELECT" in keys else 0
    start += keys[start : start + 1] == ["DISTINCT"]
    end = keys.index("FROM", start) if "FROM" in keys[start:] else len(keys)
    kept = [item for item in split(tokens[start:end]) if read_output(item).name not in outputs]
    return [_spelling(part) for part in (tokens[:start], *kept, tokens[end:])]


def _spelling(tokens: list[Token]) -> list[str]:
    return [token.key for token in flatten(tokens)]
