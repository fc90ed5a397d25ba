"""Warns about SQL that gives other rows live than in a replay, and engines that write elsewhere."""

import re

from streambuild.catalog import Storage
from streambuild.compiler.blocks import Block, Body
from streambuild.compiler.conversions import warn_of_throwing_conversions
from streambuild.compiler.driving import OR_A_SCHEDULE, DrivingPath, Level
from streambuild.compiler.file_text import FileText
from streambuild.compiler.merging import warn_of_unmerged_aggregates
from streambuild.errors import did_you_mean
from streambuild.sql.engines import INSIDE_ENGINES, keeps_rows_inside
from streambuild.sql.lexer import words
from streambuild.sql.quoting import unquote

_CLOCKS = words(
    "NOW NOW64 NOWINBLOCK NOWINBLOCK64 TODAY YESTERDAY CURRENT_DATE CURRENT_TIMESTAMP UTCTIMESTAMP"
)
_RANDOM = re.compile(r"rand(?:32|64|om\w*|[A-Z]\w*)?|generate(?:UUIDv\d|ULID|SnowflakeID)")
_MERGE_TREES = [f"{kind}MergeTree" for kind in ("", "Replacing", "Summing", "Aggregating", "Collapsing")]
_PER_INSERT = "sees one insert at a time when live, but many rows at once in a replay."
_IN_A_VIEW = f"Move it into a `kind view` model over this one. {OR_A_SCHEDULE}"


def warn_of_hazards(body: Body, path: DrivingPath, storage: Storage) -> None:
    file_text = body.file_text
    for level in path.levels:
        _warn_of_whole_table_sql(file_text, level, storage)
        for call in level.calls:
            if call.name.key in _CLOCKS:
                hint = "Use `_replay_timestamp` or `_replay_landed_at`, which belong to the row."
            elif _RANDOM.fullmatch(call.name.text):
                hint = "Derive the value from the row, such as with cityHash64(...) of its key."
            else:
                continue
            file_text.warn(f"`{call.name.text}()` gives another value in each replay.", call.name.start, hint)
    _warn_of_side_reads(body, path)
    warn_of_throwing_conversions(file_text, path)
    warn_of_unmerged_aggregates(file_text, path, storage)


def _warn_of_whole_table_sql(file_text: FileText, level: Level, storage: Storage) -> None:
    select = level.select
    distinct = [select.modifier] if select.modifier and select.modifier.key == "DISTINCT" else []
    if select.operator and select.operator.key != "UNION":
        file_text.warn(f"{select.operator.key} {_PER_INSERT}", select.operator.start, _IN_A_VIEW)
    if distinct and storage.family != "ReplacingMergeTree":
        hint = (
            f'Use engine "ReplacingMergeTree()" with the identifying columns in `order_by`. {OR_A_SCHEDULE}'
        )
        file_text.warn(f"DISTINCT {_PER_INSERT}", distinct[0].start, hint)
    limits = [select.clauses[key][0] for key in ("LIMIT", "OFFSET", "FETCH") if key in select.clauses]
    for limit in (limits or ([select.modifier] if select.modifier and not distinct else []))[:1]:
        file_text.warn(f"{limit.key} {_PER_INSERT}", limit.start, _IN_A_VIEW)
    if "HAVING" in select.clauses and level.aggregates:
        file_text.warn(f"HAVING {_PER_INSERT}", select.clauses["HAVING"][0].start, _IN_A_VIEW)
    for call in level.calls:
        if call.window:
            file_text.warn(
                f"The window function `{call.name.text}` {_PER_INSERT}", call.name.start, _IN_A_VIEW
            )


def _warn_of_side_reads(body: Body, path: DrivingPath) -> None:
    for select, reference in path.ends[1:]:
        if select.tokens and (reference is None or reference.ref_type):
            message = "This branch does not read the driving input, so every insert repeats its rows."
            body.file_text.warn(message, select.tokens[0].start, _IN_A_VIEW)
    for token in path.second_reads(body.flat):
        message = f"This second read of `{unquote(token.text)}` {_PER_INSERT}"
        body.file_text.warn(message, token.start, _IN_A_VIEW)


def warn_of_outside_engine(block: Block, storage: Storage) -> None:
    """Warns of an engine that `build` refuses. An error would keep such a model from being destroyed."""
    if reason := why_engine_is_refused(storage):
        message, hint = reason
        block.whole.warn(
            f"`plan` and `build` refuse this model. {message}", block.header.offset("engine"), hint
        )


def why_engine_is_refused(storage: Storage) -> tuple[str, str] | None:
    """A message and a hint, if a replay into such a table could write outside the database."""
    if keeps_rows_inside(storage.engine):
        return None
    message = (
        f"The engine {storage.family} is not one that keeps its rows inside the database. Through it, each "
        "build, even a failed one, could send the model's whole history somewhere else again."
    )
    guess = did_you_mean(storage.family, [*_MERGE_TREES, *INSIDE_ENGINES - {storage.family}])
    hint = "Use a MergeTree engine. To send its rows on, declare a sink in sinks/."
    return message, guess or hint
