"""Sets aside the settings of a connection or a user's profile that would change what a query gives.

A live view runs with the server's default profile, whoever built it. A replay must give the same rows.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# With any other value, a query can leave out rows and still succeed.
WHOLE_RESULTS = {
    **{
        f"{limit}_overflow_mode": "throw"
        for limit in ("read", "group_by", "sort", "result", "timeout", "set", "join", "transfer", "distinct")
    },
    "read_overflow_mode_leaf": "throw",
    "timeout_overflow_mode_leaf": "throw",
    "limit": "0",
    "offset": "0",
    "additional_table_filters": "{}",
    "additional_result_filter": "",
    "parallel_replicas_count": "0",
    "skip_unavailable_shards": "0",
    "materialized_views_ignore_errors": "0",
    "partial_result_on_first_cancel": "0",
    "use_query_cache": "0",
    "empty_result_for_aggregation_by_empty_set": "0",
}
# These decide how a query runs, or whether it may. The rest may decide what it gives.
_HARMLESS = re.compile(
    r"^(max|min|log|http|network|s3|database|distributed|background|stream|prefer|force|optimize|query_plan)_"
    r"|^allow_(?!experimental_analyzer)|^enable_.*_(type|index|engine|view|compression|cache)$"
    r"|timeout|memory|thread|priority|workload|quorum|keeper|cache|progress|profiler|replica|_sync|wait|ddl"
    r"|^(readonly|join_algorithm|compatibility|cloud_mode.*|throw_on_.*|default_.*|async_.*)$"
)
PROFILE_ELEMENTS = """
    SELECT profile_name, inherit_profile, setting_name, value
    FROM system.settings_profile_elements ORDER BY index"""


def live_values(
    asked: Iterable[str],
    users_values: Mapping[str, str],
    built_in: Mapping[str, str],
    elements: list[dict[str, Any]],
) -> dict[str, str]:
    """The values that a live view runs with, for each setting that may differ on this connection.

    `asked` names the connection's settings, and `elements` are the rows of PROFILE_ELEMENTS. If the user may
    not read those, the user's own profile is assumed to be the default one.
    """
    values = {name: users_values[name] for name in asked if name in users_values}
    if any(element["profile_name"] == "default" for element in elements):
        values |= {name: built_in[name] for row in elements if (name := row["setting_name"]) in built_in}
        values |= _profile(elements, "default")
    return {name: value for name, value in values.items() if not _HARMLESS.search(name)} | WHOLE_RESULTS


def _profile(elements: list[dict[str, Any]], name: str, outer: tuple[str, ...] = ()) -> dict[str, str]:
    values: dict[str, str] = {}
    for element in elements:
        if element["profile_name"] != name:
            continue
        if element["inherit_profile"] and element["inherit_profile"] not in outer:
            values |= _profile(elements, element["inherit_profile"], (*outer, name))
        elif element["value"] is not None:
            values[element["setting_name"]] = element["value"]
    return values
