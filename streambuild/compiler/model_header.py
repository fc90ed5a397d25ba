"""The keys of a MODEL header, and what a model inherits where it sets none."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streambuild.compiler import dictionaries
from streambuild.compiler.blocks import Block
from streambuild.project import values
from streambuild.project.header import Tagged
from streambuild.project.pipelines import Pipeline
from streambuild.project.schema import Convert, Each, Invalid, ListOf, Rule
from streambuild.project.settings import ReplayPolicy
from streambuild.sql.expressions import parse_fragment
from streambuild.sql.lexer import SqlSyntaxError, key_at

RESERVED_PREFIXES = ("kafka__", "raw__", "mv__", "stream__", "dist__", "_streambuild")


def sql_text(value: Any) -> str:
    if isinstance(value, Tagged) and not value.options:
        return f"{value.word}()"
    return values.text(value)


def fragment(value: Any, commas: bool = False) -> str:
    text = sql_text(value)
    try:
        parse_fragment(text, commas)
    except SqlSyntaxError as error:
        raise Invalid("must be one SQL expression", error.message) from None
    return text


def _engine(value: Any) -> str:
    tokens = parse_fragment(text := fragment(value))
    if tokens[0].kind != "word" or [token.key for token in tokens[1:]] not in ([], ["("]):
        raise Invalid(
            "must be a name and its arguments", 'For example: engine "ReplacingMergeTree(version)".'
        )
    return text


def _codec(value: Any) -> str:
    tokens = parse_fragment(text := fragment(value, commas=True), commas=True)
    is_wrapped = [token.key for token in tokens] == ["CODEC", "("]
    return text[tokens[1].start + 1 : tokens[1].end - 1] if is_wrapped else text


def _index(value: Any) -> str:
    text = fragment(value)
    if "TYPE" not in (token.key for token in parse_fragment(text)):
        raise Invalid("must give the index's TYPE", 'For example: "id TYPE bloom_filter GRANULARITY 1".')
    return text


def _projection(value: Any) -> str:
    text = values.text(value)
    text = text[1:-1].strip() if text[0] + text[-1] == "()" else text
    with suppress(SqlSyntaxError):
        (brackets, *rest) = parse_fragment(f"({text})")
        if not rest and key_at(brackets.inner, 0) in ("SELECT", "WITH"):
            return text
    raise Invalid("must be one SELECT, with no comment", 'For example: "SELECT * ORDER BY kind".')


def one_or_more(convert: Convert) -> Convert:
    return lambda value: tuple(map(convert, value if isinstance(value, list) else [value]))


def _audit_use(value: Any) -> Tagged:
    if not isinstance(value, str | Tagged):
        raise Invalid("must name an audit", "Write `not_null`, or `between (min 0, max 9)`.")
    return Tagged(value, {}) if isinstance(value, str) else value


def _value(value: Any) -> str:
    return fragment(str(value) if isinstance(value, int | float) else value)


_FOR_STORED_COLUMNS: dict[str, Rule] = {
    "renamed_from": values.text,
    "backfill": _value,
    "type": values.column_type,
    "position": values.count,
    "default": _value,
    "materialized": _value,
    "alias": _value,
    "codec": _codec,
    "ttl": fragment,
}
_FOR_ANY_MODEL: dict[str, Rule] = {
    "kind": values.one_of("table", "view", "dictionary"),
    "relation_name": values.text,
    "description": values.verbatim,
    "columns": Each({"description": values.verbatim, "audits": ListOf(_audit_use), **_FOR_STORED_COLUMNS}),
    "renamed_from": values.text,
    "audits": ListOf(_audit_use),
    "tags": one_or_more(values.text),
    "enabled": values.flag,
}
_FOR_TABLES: dict[str, Rule] = {
    "into": values.text,
    "engine": _engine,
    "order_by": one_or_more(sql_text),
    "partition_by": sql_text,
    "primary_key": one_or_more(sql_text),
    "sample_by": sql_text,
    "indexes": Each(_index),
    "projections": Each(_projection),
    "refresh": values.interval,
    "append": values.flag,
    "ttl": lambda value: fragment(value, commas=True),
    "retention": values.MODEL_RETENTION,
    "settings": values.SERVER_SETTINGS,
    "execution_settings": {"replay": values.SERVER_SETTINGS},
}
_FOR_STREAMING: dict[str, Rule] = {
    "history": values.HISTORY,
    "time_column": values.text,
    "replay_anchor": values.one_of("auto", "never"),
    "replay_on_change": values.REPLAY_ON_CHANGE,
    "bounded_replay_fallback": values.FALLBACK,
}
_FOR_DICTIONARIES: dict[str, Rule] = {
    "key": one_or_more(values.text),
    "layout": dictionaries.layout,
    "lifetime": dictionaries.lifetime,
}
MODEL_KEYS = _FOR_ANY_MODEL | _FOR_TABLES | _FOR_STREAMING | _FOR_DICTIONARIES
DICTIONARY_PREFIX = "dict__"


def read_keys(block: Block, pipeline: Pipeline) -> dict[str, Any]:
    keys: dict[str, Any] = block.check(block.header.values, MODEL_KEYS)
    kind, written = keys.get("kind", "table"), block.header.values
    for key in keys:
        if kind != "table" and (key in _FOR_TABLES or key in _FOR_STREAMING):
            block.error(
                (key,), f"`{key}` does not apply to a {kind}.", f"Remove it, or remove `kind {kind}`."
            )
        elif key in _FOR_DICTIONARIES and written.get("kind", kind) == kind != "dictionary":
            block.error(
                (key,), f"`{key}` applies only to a dictionary.", "Remove it, or write `kind dictionary`."
            )
        elif key == "append" and "refresh" not in written:
            block.error(
                (key,), "`append` applies only to a scheduled model.", 'Add refresh "5 MINUTE", or remove it.'
            )
        elif key in _FOR_STREAMING and "refresh" in written:
            hint = "Remove it. With `append true`, a rebuild keeps the rows."
            block.error(
                (key,), f"`{key}` does not apply to a scheduled model, which is never replayed.", hint
            )
        elif key in ("replay_on_change", "bounded_replay_fallback") and pipeline.mode == "direct":
            hint = f'Remove it, or set mode = "virtual" in {pipeline.directory}/pipeline.toml.'
            block.error((key,), f"`{key}` is invalid in direct mode, which always rebuilds in full.", hint)
    for column, about in keys.get("columns", {}).items():
        for key in about.keys() & _FOR_STORED_COLUMNS.keys() if kind != "table" else ():
            block.error(("columns", column, key), f"`{key}` does not apply to a {kind}.", "Remove it.")
        if {"renamed_from", "backfill"} <= about.keys():
            message = "`renamed_from` and `backfill` exclude each other."
            block.error(("columns", column, "backfill"), message, "Name the old column in the backfill.")
    return keys


def by_column(keys: Mapping[str, Any], key: str) -> dict[str, str]:
    """What the header says under `key` for each column that has it."""
    columns = keys.get("columns")
    return {column: about[key] for column, about in columns.items() if key in about} if columns else {}


def relation_name(block: Block, keys: Mapping[str, Any], name: str, pipeline: Pipeline) -> str:
    prefixes = {"view": pipeline.view_prefix, "dictionary": DICTIONARY_PREFIX}
    prefix = prefixes.get(keys.get("kind", ""), pipeline.table_prefix)
    relation: str = keys.get("relation_name", prefix + name)
    for reserved in RESERVED_PREFIXES:
        if relation.startswith(reserved):
            message = (
                f"The relation `{relation}` starts with `{reserved}`, which StreamBuild keeps for itself."
            )
            block.error(("relation_name",), message, "Choose another `relation_name` or prefix.")
    return relation


def replay_policy(keys: Mapping[str, Any], inherited: ReplayPolicy) -> ReplayPolicy:
    if "replay_on_change" not in keys and "bounded_replay_fallback" not in keys:
        return inherited
    own = {key: values.parse_replay_window(text) for key, text in keys.get("replay_on_change", {}).items()}
    return ReplayPolicy(
        own.get("breaking", inherited.breaking),
        own.get("non_breaking", inherited.non_breaking),
        keys.get("bounded_replay_fallback", inherited.fallback),
    )
