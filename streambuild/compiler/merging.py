"""Warns about aggregates that a table's engine cannot put together from one partial row per insert."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from streambuild.catalog import Storage
from streambuild.compiler.driving import OR_A_SCHEDULE, DrivingPath, Level
from streambuild.compiler.file_text import FileText
from streambuild.sql.aggregates import aggregate_base
from streambuild.sql.column_types import base_type, is_number
from streambuild.sql.expressions import columns_in, parse_fragment, unformatted
from streambuild.sql.lexer import Token, flatten, key_at, split
from streambuild.sql.outputs import Output
from streambuild.sql.quoting import unquote
from streambuild.sql.select import find_calls, has_window, is_subquery

# How the partial results of each function can be combined. Those of an unlisted function cannot.
_WAYS = {
    **dict.fromkeys(["sum", "count", "sumWithOverflow", "sumKahan", "sumMappedArrays"], "sum"),
    **dict.fromkeys(["any", "anyLast", "any_value", "first_value", "last_value"], "any"),
    "min": "min",
    "max": "max",
    "argMax": "latest",
    "max_by": "latest",
}
_NO_WAY = "none"
_KEEPS_SUMS = re.compile(r"(?i:cast|round|ifNull|coalesce|assumeNotNull|to(?:U?Int|Float|Decimal)\d+)")
_MERGING = ("SummingMergeTree", "AggregatingMergeTree")
_SIMPLE_STATE = re.compile(r"SimpleAggregateFunction\((\w+)(?:\(.*?\))?, (.*)\)")
_WIDEST = re.compile(r"(Nullable\()?(U?Int(64|128|256)|Float64|Decimal\((38|76), \d+\))\)?")
_COLLECTIONS = ("Array", "Map", "Tuple")
# SummingMergeTree adds up arrays that are named like `statsMap.key` and `statsMap.total`.
_NESTED_MAP = re.compile(r"\w*Map\.")
_USE_STATES = (
    'With engine "AggregatingMergeTree()", select its state, such as '
    "`uniqState(x)::AggregateFunction(uniq, String)`, and finish it with `uniqMerge` in a view."
)


def warn_of_unmerged_aggregates(file_text: FileText, path: DrivingPath, storage: Storage) -> None:
    grouped = next((level for level in path.levels if level.aggregates), None)
    if grouped is None and storage.family != "SummingMergeTree":
        return
    ways, outputs, key = ways_to_merge(path), path.levels[0].outputs, _key_columns(storage)
    plain = [output for output in outputs if not ways[output.name]]
    if grouped is None:
        _warn_of_unsummed_collections(file_text, plain, storage)
        return
    in_key = [out for out in outputs if ways[out.name] and out.name in key and storage.collapses]
    for output in in_key:
        message = (
            f"`{output.name}` is in the table's key, but each insert computes it on its own. One group can "
            "get several keys live, which never merge, and only one in a replay."
        )
        hint = f"Use only GROUP BY keys in `order_by` and `partition_by`, and leave `{output.name}` out."
        file_text.warn(message, output.expression[0].start, f"{hint} {OR_A_SCHEDULE}")
    unmerged = [
        out
        for out in outputs
        if (way := ways[out.name]) and out not in in_key and not _merges(out, way, storage)
    ]
    for output in unmerged if storage.family in _MERGING else unmerged[:1]:
        message = f"{storage.family} cannot merge `{output.name}`, which each insert computes on its own."
        file_text.warn(
            message, output.expression[0].start, f"{_fix(output, ways[output.name], storage)} {OR_A_SCHEDULE}"
        )
    if storage.collapses:
        _warn_of_lost_groups(file_text, grouped, plain, storage)
    elif len(plain) == len(outputs) and "GROUP" in grouped.select.clauses:
        hint = 'Use engine "ReplacingMergeTree()" with the GROUP BY keys in `order_by`.'
        file_text.warn(
            "GROUP BY removes repeats only within one insert.",
            grouped.select.clauses["GROUP"][0].start,
            f"{hint} {OR_A_SCHEDULE}",
        )


def ways_to_merge(path: DrivingPath) -> dict[str | None, str | None]:
    """For each name that the query defines, how its partial values combine; None if it has no aggregate."""
    ways: dict[str | None, str | None] = {}
    for level in reversed(path.levels):
        inputs, definitions = dict(ways), level.definitions
        # An alias may be used before it is defined, so this repeats until nothing changes.
        for _ in definitions:
            before = dict(ways)
            for output in definitions:
                ways[output.name] = inputs.get(output.name)
                ways[output.name] = _way(output.expression, ways)
            if ways == before:
                break
    return ways


def _way(tokens: Sequence[Token], known: Mapping[str | None, str | None]) -> str | None:
    """How partial values of an expression combine; None when it holds no aggregate."""
    found: dict[int, str] = {}
    arguments_end = -1
    for index, token in enumerate(tokens):
        way = None
        if token.kind == "word" and key_at(tokens, index + 1) == "(":
            base = aggregate_base(token.text)
            if base and not has_window(tokens, index + 1):
                distinct = "Distinct" in token.text or key_at(tokens[index + 1].inner, 0) == "DISTINCT"
                way = _NO_WAY if distinct and _WAYS.get(base) == "sum" else _WAYS.get(base, _NO_WAY)
                arguments_end = index + 1 + (key_at(tokens, index + 2) == "(")
        elif token.is_name:
            way = known.get(unquote(token.text))
        elif token.inner and index > arguments_end and not is_subquery(token):
            way = _way(token.inner, known)
            function = tokens[index - 1] if index and tokens[index - 1].kind == "word" else None
            if way == "sum" and function and not _KEEPS_SUMS.fullmatch(function.text):
                way = _NO_WAY
        if way:
            found[index] = way
    if len(found) < 2:
        return next(iter(found.values()), None)
    # Sums stay sums when they are added to each other, but not when multiplied or divided.
    added = all(any(token.key in ("+", "-") for token in tokens[a:b]) for a, b in pairwise(found))
    return "sum" if added and set(found.values()) == {"sum"} else _NO_WAY


def _merges(output: Output, way: str, storage: Storage) -> bool:
    family, type_text = storage.family, output.type or ""
    is_state = type_text.startswith("AggregateFunction(")
    if is_state and not storage.collapses:
        # If the engine does not merge the states, readers merge them, which is exact too.
        return True
    if family == "ReplacingMergeTree" and not is_state:
        return way == "any" or (way in ("max", "latest") and bool(_engine_columns(storage)))
    if family not in _MERGING:
        return False
    if _is_left_out(output, storage):
        return way == "any" and not is_state
    if is_state:
        return True
    if simple := _SIMPLE_STATE.fullmatch(type_text):
        return _WAYS.get(simple[1]) in (way, "any", None)
    if family == "SummingMergeTree" and _NESTED_MAP.match(output.name or ""):
        return True
    return way == ("sum" if family == "SummingMergeTree" and is_number(type_text) else "any")


def _engine_columns(storage: Storage) -> list[str]:
    return columns_in(parse_fragment(storage.engine)[1:])


def _key_columns(storage: Storage) -> set[str]:
    texts = filter(None, (*storage.order_by, storage.partition_by))
    return {name for text in texts for name in columns_in(parse_fragment(text))}


def _is_left_out(output: Output, storage: Storage) -> bool:
    """A SummingMergeTree that lists its columns merges no others, not even states."""
    listed = _engine_columns(storage) if storage.family == "SummingMergeTree" else []
    return bool(listed) and output.name not in listed and (output.name or "").partition(".")[0] not in listed


def _fix(output: Output, way: str | None, storage: Storage) -> str:
    simple = _SIMPLE_STATE.fullmatch(output.type or "")
    stored = simple[2] if simple else output.type or ""
    if _is_left_out(output, storage) and _merges(output, way or "", replace(storage, engine=storage.family)):
        return f"Add `{output.name}` to the columns that the engine lists."
    if way != "any" and base_type(stored) in _COLLECTIONS and _has_totals(output, way):
        return _fix_collection(stored, storage)
    if way == "sum" and storage.family not in _MERGING:
        return 'Use engine "SummingMergeTree()" with the GROUP BY keys in `order_by`.'
    if way == "sum" and not is_number(stored):
        return "Store the total as a number, and convert it in a view."
    if way == "any" or (way in ("sum", "min", "max") and base_type(stored) not in _COLLECTIONS):
        # `sum` itself takes only the widest type of each kind.
        function = "sumWithOverflow" if way == "sum" and not _WIDEST.fullmatch(stored) else way
        return f"Cast it to `SimpleAggregateFunction({function}, {stored})`{_on_merging_engine(storage)}."
    return _USE_STATES


def _has_totals(output: Output, way: str | None) -> bool:
    bases = {aggregate_base(call.name.text) for call in find_calls(output.expression) if call.aggregate}
    return way == "sum" or all(_WAYS.get(base or "") == "sum" for base in bases)


def _fix_collection(stored: str, storage: Storage) -> str:
    kind = base_type(stored)
    hint = "Give each total a number column of its own, and put them together in a view."
    if kind == "Tuple":
        return hint
    function = "sumForEach" if kind == "Array" else "sumMap"
    return (
        f"{hint} Or select `{function}State(x::{stored})::AggregateFunction({function}, {stored})`"
        f"{_on_merging_engine(storage)}, where x is one row's {kind.lower()}, "
        f"and finish it with `{function}Merge` in a view."
    )


def _on_merging_engine(storage: Storage) -> str:
    if storage.family in _MERGING and not _engine_columns(storage):
        return ""
    return ', with engine "AggregatingMergeTree()"'


def _warn_of_unsummed_collections(file_text: FileText, outputs: list[Output], storage: Storage) -> None:
    """Warns of numbers in arrays, maps and tuples where the query leaves the adding up to the engine."""
    key = _key_columns(storage)
    for output in outputs:
        stored, name = output.type or "", output.name or ""
        if (
            base_type(stored) in _COLLECTIONS
            and any(map(is_number, re.findall(r"\w+", stored)))
            and not (name in key or _NESTED_MAP.match(name) or _is_left_out(output, storage))
            and not set(columns_in(output.expression)) <= key
        ):
            message = (
                f"SummingMergeTree does not add up the numbers inside `{name}`. "
                "A merge keeps one row's value and drops the others."
            )
            other = "If it holds no totals, list the summed columns in the engine."
            file_text.warn(message, output.expression[0].start, f"{_fix_collection(stored, storage)} {other}")


def _warn_of_lost_groups(file_text: FileText, grouped: Level, plain: list[Output], storage: Storage) -> None:
    clause = grouped.select.clauses.get("GROUP", ())[2:]
    keys = {unformatted(flatten(key)) for key in split(clause)} | set(columns_in(clause))
    sorted_by = _key_columns(storage)
    # An output that repeats a sorted one, or is computed from sorted ones, makes no groups of its own.
    spellings = {unformatted(flatten(output.expression)) for output in plain if output.name in sorted_by}
    for output in plain:
        spelling, reads = unformatted(flatten(output.expression)), set(columns_in(output.expression))
        is_key = "ALL" in keys or not keys.isdisjoint((output.name, spelling))
        if is_key and output.name not in sorted_by and spelling not in spellings and not reads <= sorted_by:
            message = f"`{output.name}` is a GROUP BY key but not in `order_by`, so merges mix its groups."
            file_text.warn(message, output.expression[0].start, f'Add "{output.name}" to `order_by`.')
