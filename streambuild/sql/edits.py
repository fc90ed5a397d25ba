"""Compares two versions of a SELECT."""

from collections.abc import Collection

from streambuild.sql.lexer import Token, flatten, nest, split, tokenize
from streambuild.sql.outputs import read_output


def same_but_for_outputs(old: str, new: str, added: Collection[str]) -> bool:
    """Whether `new` differs from `old` only by the outputs that `added` names."""
    return _without(old, ()) == _without(new, added)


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
