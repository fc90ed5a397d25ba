"""Decides how to define a snapshot, so that ClickHouse lets it take the parts of a table.

`ATTACH PARTITION FROM` wants the same columns, indices and projections, which `CREATE TABLE ... AS` copies.
It also wants the same keys, which older servers compare as text, and the same granularity. Other settings
add indices or name a part's files. So a snapshot repeats the table's own words, less the few that harm it.
"""

from streambuild.catalog import Relation, engine_family
from streambuild.sql.engines import keyword_starts
from streambuild.sql.lexer import nest, split, tokenize
from streambuild.sql.quoting import literal

_NOT_INHERITED = (
    # The storage policy stands for these. The server hides the secrets in a disk's definition.
    "disk",
    "table_disk",
    "storage_policy",
    # With these, the snapshot would refuse the parts, or refuse the replay that reads them.
    "table_readonly",
    "enable_mixed_granularity_parts",
    "max_table_size_",
    "max_partitions_to_read",
    "max_concurrent_queries",
    # Copying the parts would make the hold long.
    "always_use_copy_instead_of_hardlinks",
)
# The table may have got these from the query that created it, so its definition need not show them.
_LENIENT = {"allow_nullable_key": "1", "allow_suspicious_indices": "1"}
# A replay reads parts by name, so they must not merge. Unlike SYSTEM STOP MERGES, this outlasts a restart.
_NO_MERGES = {
    "max_bytes_to_merge_at_max_space_in_pool": "0",
    "max_bytes_to_merge_at_min_space_in_pool": "0",
    "min_age_to_force_merge_seconds": "0",
}


def snapshot_engine(table: Relation) -> str:
    """The clauses from ENGINE on. A planned table may give its keys in place of `engine_full`."""
    text, starts = table.engine_full, keyword_starts(table.engine_full)
    if "ORDER" in starts or "PRIMARY" in starts:
        first = min(starts[word] for word in ("PARTITION", "PRIMARY", "ORDER") if word in starts)
        keys = text[first : starts.get("TTL", starts.get("SETTINGS"))].strip()
    else:
        keys = f"PARTITION BY {table.partition_key} " if table.partition_key else ""
        keys += f"ORDER BY ({table.sorting_key})" if table.sorting_key else "ORDER BY tuple()"
    assignments = text[starts["SETTINGS"] :].removeprefix("SETTINGS") if "SETTINGS" in starts else ""
    settings = {
        name.text: assignments[equals.end : (value[-1].closer or value[-1]).end].strip()
        for name, equals, *value in split(nest(tokenize(assignments)))
        if not name.text.startswith(_NOT_INHERITED)
    }
    if table.storage_policy not in ("", "default"):
        settings["storage_policy"] = literal(table.storage_policy)
    listed = ",\n    ".join(f"{name} = {value}" for name, value in (settings | _LENIENT | _NO_MERGES).items())
    return f"ENGINE = MergeTree\n{keys}\nSETTINGS {listed}"


def why_no_snapshot(table: Relation) -> str | None:
    """Names the kind of table, if it is one whose parts ClickHouse does not share."""
    starts = keyword_starts(table.engine_full)
    if not engine_family(table.engine).endswith("MergeTree"):
        return f"a {table.engine} table"
    if "UNIQUE" in starts:
        return "a table with a UNIQUE KEY"
    if table.engine_full and not {"ORDER", "PRIMARY"} & starts.keys():
        return "a table in the deprecated MergeTree syntax"
    return None
