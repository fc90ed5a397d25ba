"""A dictionary's key, layout and lifetime, checked against its outputs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streambuild.catalog import Dictionary
from streambuild.compiler.blocks import Block
from streambuild.errors import did_you_mean
from streambuild.project import values
from streambuild.project.header import Tagged
from streambuild.project.schema import Invalid
from streambuild.sql.column_types import is_nullable

_HASHED = ("hashed", "sparse_hashed", "hashed_array")
_COMPLEX = "complex_key_"
_LAYOUTS = values.one_of("flat", *_HASHED, *(_COMPLEX + name for name in _HASHED))
_USUAL_LIFETIME = 300
_UNIT_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400, "WEEK": 7 * 86400}


def layout(value: Any) -> Any:
    written = value.word if isinstance(value, Tagged) and not value.options else values.text(value)
    return _LAYOUTS(written.lower().removesuffix("()"))


def lifetime(value: Any) -> int:
    if re.fullmatch(r"[0-9]{1,9}", str(value)):
        return int(value)
    with suppress(Invalid, KeyError):
        number, unit = values.interval(value).split()
        return int(number) * _UNIT_SECONDS[unit]
    return values.duration(value)


def read_dictionary(block: Block, keys: Mapping[str, Any], types: Mapping[str, str] | None) -> Dictionary:
    """`types` is None if some outputs could not be read."""
    key: tuple[str, ...] = keys.get("key", ())
    if not key and block.header.values.get("key") in (None, []):
        block.error((), "A dictionary needs a `key`.", 'Name the outputs to look up by: key ["id"].')
    if types and key:
        _check_key(block, key, types)
    is_simple = len(key) == 1 and re.fullmatch(r"UInt(8|16|32|64)", (types or {}).get(key[0], "UInt64"))
    chosen = keys.get("layout", "hashed")
    if key and not is_simple and chosen == "flat":
        block.error(("layout",), "`flat` needs a key of one unsigned integer.", 'Write layout "hashed".')
    elif not is_simple and chosen in _HASHED:
        chosen = _COMPLEX + chosen
    return Dictionary(key, chosen, keys.get("lifetime", _USUAL_LIFETIME))


def _check_key(block: Block, key: tuple[str, ...], types: Mapping[str, str]) -> None:
    for index, name in enumerate(key):
        if name not in types:
            hint = did_you_mean(name, types) or "Select it, or use one of the dictionary's outputs."
            block.error(("key", index), f"`key` uses `{name}`, which is not an output.", hint)
        elif is_nullable(types[name]):
            hint = "Cast it to a type without Nullable."
            block.error(("key", index), f"`key` uses `{name}`, which is Nullable.", hint)
    if types.keys() <= set(key):
        hint = "Select one more output, such as `1::UInt8 AS known`."
        block.error(("key",), "A dictionary needs an output besides its key.", hint)
