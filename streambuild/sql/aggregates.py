"""Tells aggregate functions from others, by the names that ClickHouse lists and their combinators."""

import re
from functools import cache, lru_cache
from pathlib import Path

# aggregate_names.txt holds the output of this query. A test compares the two.
NAMES_QUERY = (
    "SELECT if(case_insensitive, lower(name) || ' any-case', name) AS line "
    "FROM system.functions WHERE is_aggregate ORDER BY line"
)
_COMBINATOR = re.compile(
    r"(?:SimpleState|OrDefault|Distinct|Resample|ForEach|ArgMax|ArgMin|OrNull|Tuple|Merge|State|Array|Map|If)$"
)


@cache
def listed_names() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("aggregate_names.txt").read_text().splitlines())


@lru_cache(maxsize=4096)
def aggregate_base(function: str) -> str | None:
    """`sum` for `SUM` and for `sumIfState`; None for a function that is no aggregate."""
    while function not in listed_names():
        if f"{function.lower()} any-case" in listed_names():
            return function.lower()
        combinator = _COMBINATOR.search(function, max(0, len(function) - 11))
        if combinator is None:
            return None
        function = function[: combinator.start()]
    return function
