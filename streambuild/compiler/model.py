"""Compiles one model file, as far as that is possible without the other models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from itertools import accumulate
from typing import Any

from streambuild.catalog import Dictionary, Schedule, Storage
from streambuild.compiler.blocks import Block, Body, Reader
from streambuild.compiler.columns import read_columns, read_view_columns, single_select
from streambuild.compiler.declared_columns import select_declared, with_declared
from streambuild.compiler.dictionaries import read_dictionary
from streambuild.compiler.driving import DrivingPath, find_driving, follow, passed_times, refuse_table_reads
from streambuild.compiler.file_text import Edit, FileText
from streambuild.compiler.graph import Model
from streambuild.compiler.hazards import warn_of_hazards, warn_of_outside_engine
from streambuild.compiler.model_header import by_column, relation_name, replay_policy
from streambuild.compiler.storage import StorageReader
from streambuild.project.pipelines import Pipeline
from streambuild.project.sources import Source
from streambuild.sql.expressions import unformatted
from streambuild.sql.lexer import SqlSyntaxError, index_at, tokenize
from streambuild.sql.outputs import Output, plain_column
from streambuild.sql.parameters import find_parameters
from streambuild.sql.select import Select
from streambuild.sql.table_names import TableName, tables_named


@dataclass(slots=True)
class ModelDraft:
    """A model that is not linked to its inputs yet. It may hold mistakes, all of them reported."""

    model: Model
    block: Block
    keys: Mapping[str, Any]
    # The text that the offsets of `model.query` refer to.
    file_text: FileText
    # False when outputs are missing from `model.columns`.
    all_columns: bool
    # The body before its outputs were given aliases. The offsets in `path` and `tables_named` refer to it.
    body: Body
    # Empty unless the model aggregates.
    path: DrivingPath
    tables_named: list[TableName]


def compile_model(
    name: str,
    block: Block,
    keys: Mapping[str, Any],
    pipeline: Pipeline,
    reader: Reader,
    sources: Mapping[str, Source],
) -> ModelDraft | None:
    relation = relation_name(block, keys, name, pipeline)
    body = reader.body(block.sql)
    if body is None:
        return None
    kind = keys.get("kind", "table")
    is_streaming = kind == "table" and "refresh" not in block.header.values
    select = single_select(body, is_streaming)
    read = read_view_columns if kind == "view" else read_columns
    columns, outputs = read(body.file_text, select) if select else ([], [])
    types = {column.name: column.type for column in columns}
    all_columns = select is not None and len(columns) == len(select.outputs) and "*" not in types
    if all_columns and "columns" in keys:
        columns = with_declared(block, keys, columns)
        types = {column.name: column.type for column in columns}

    storage, driving, path = None, None, DrivingPath()
    known = types if all_columns else None
    dictionary = read_dictionary(block, keys, known) if kind == "dictionary" else None
    # After a misspelt `kind`, the rules for tables would only add noise.
    if kind == "table" and ("kind" in keys or block.header.values.get("kind") is None):
        storage = StorageReader(block, keys, known).read(pipeline)
        warn_of_outside_engine(block, storage)
    if select and storage and is_streaming:
        path = follow(body.query, select, outputs)
        driving = find_driving(body, path)
    schedule = sources[driving].refresh_schedule if driving and driving in sources else None
    if storage and not is_streaming:
        schedule = Schedule(keys.get("refresh", ""), keys.get("append", False))
    # A scheduled model runs its whole query each time, so it has none of the hazards of a stream.
    if driving and storage and not schedule:
        refuse_table_reads(body, path)
        if not (body.file_text.errors or block.whole.errors or "into" in keys):
            warn_of_hazards(body, path, storage)

    times = passed_times(body, path) if driving else ()
    written = body
    if select and not body.file_text.errors:
        body = _name_outputs(body, select, outputs, reader)
        body = select_declared(body, keys, reader) if storage and not block.whole.errors else body
    model = Model(
        name=name,
        pipeline=pipeline.name,
        mode=pipeline.mode,
        kind=kind,
        relation=relation,
        file=block.whole.file,
        authored=block.whole.text,
        query_line=block.sql.line(0),
        query_lines=_moved_lines(body.file_text, block.sql),
        query=body.query,
        columns=tuple(columns),
        storage=storage,
        schedule=schedule,
        dictionary=dictionary,
        parameters=_read_parameters(body, kind),
        driving=driving,
        source=None,
        fingerprint=_fingerprint(relation, list(types), body, storage, dictionary, keys.get("into")),
        aggregates=any(level.aggregates for level in path.levels),
        passed_times=times,
        replay_anchor=keys.get("replay_anchor", "auto"),
        replay_policy=replay_policy(keys, pipeline.replay_policy),
        replay_settings={**pipeline.replay_settings, **keys.get("execution_settings", {}).get("replay", {})},
        description=keys.get("description", ""),
        column_descriptions=by_column(keys, "description"),
        history="forward_only" if "into" in keys else keys.get("history", pipeline.history),
        into=keys.get("into"),
        time_column=keys.get("time_column"),
        renamed_from=keys.get("renamed_from"),
        column_renames=by_column(keys, "renamed_from"),
        column_backfills=by_column(keys, "backfill"),
        tags=tuple(dict.fromkeys((*keys.get("tags", ()), *pipeline.tags))),
    )
    if model.time_column and storage and all_columns and not body.file_text.errors:
        from streambuild.compiler.time_columns import check_time_column

        check_time_column(block, model)
    named = tables_named(written.nested)
    written.forget_tokens()
    path = path if model.aggregates else DrivingPath()
    return ModelDraft(model, block, keys, body.file_text, all_columns, written, path, named)


def _name_outputs(body: Body, select: Select, outputs: list[Output], reader: Reader) -> Body:
    """Gives `x::T` the alias `x`. ClickHouse would call it `CAST(x, 'T')`, and views match by name."""
    edits = [
        Edit(tokens[-1].end, tokens[-1].end, f" AS {column.text}")
        for tokens, output in zip(select.outputs, outputs, strict=True)
        if output.alias is None and output.type and (column := plain_column(output.expression))
    ]
    return (reader.body(body.file_text.edited(edits)) if edits else None) or body


def _read_parameters(body: Body, kind: str) -> dict[str, str]:
    types: dict[str, str] = {}
    for parameter in find_parameters(body.query.text):
        name, type_ = parameter.name, parameter.type
        if kind != "view":
            message, hint = "Only a view can take parameters.", "Write a value, or use a macro."
        elif type_ == "Identifier":
            message, hint = (
                f"`{name}` would stand for a name.",
                "Give it the type of a value, such as String.",
            )
        elif types.setdefault(name, type_) != type_:
            message, hint = f"`{name}` is {types[name]} further up.", "Give it one type."
        else:
            continue
        body.file_text.error(message, parameter.start, hint)
    return types


def _moved_lines(expanded: FileText, authored: FileText) -> tuple[int, ...]:
    if expanded is authored or "@" not in authored.text:
        return ()
    starts = accumulate((len(line) + 1 for line in expanded.text.split("\n")[:-1]), initial=0)
    return tuple(expanded.line(start) for start in starts)


def _fingerprint(
    relation: str,
    outputs: list[str],
    body: Body,
    storage: Storage | None,
    dictionary: Dictionary | None,
    into: str | None,
) -> str:
    parts: list[object] = [relation, outputs, _unformatted_body(body)]
    if dictionary:
        parts += [dictionary.key, dictionary.layout, dictionary.lifetime]
    if storage:
        fragments = (storage.engine.removesuffix("()"), storage.partition_by, storage.ttl, *storage.order_by)
        parts += [_unformatted_text(text or "") for text in fragments]
        parts += sorted((name, str(value)) for name, value in storage.settings.items())
        parts += _design(storage, into)
    return sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]


def _design(storage: Storage, into: str | None) -> list[tuple[str, str | int, str]]:
    """Each part only if it is set, so that a model without them has the fingerprint that it always had."""
    design: dict[str, Mapping[Any, str]] = {
        "primary_key": dict(enumerate(storage.primary_key)),
        "sample_by": {0: storage.sample_by} if storage.sample_by else {},
        "indexes": storage.indexes,
        "projections": storage.projections,
        "codecs": storage.codecs,
        "column_ttls": storage.column_ttls,
        "expressions": storage.expressions,
        "into": {0: into} if into else {},
    }
    if not any(design.values()):
        return []
    return sorted(
        (key, name, _unformatted_text(text)) for key, texts in design.items() for name, text in texts.items()
    )


@lru_cache(maxsize=1024)
def _unformatted_text(text: str) -> str:
    try:
        return unformatted(tokenize(text))
    except SqlSyntaxError:
        return text


def _unformatted_body(body: Body) -> str:
    """Each reference has one spelling in it, so that its quotes and AS make no difference."""
    pieces = []
    flat, position = body.flat, 0
    for reference in body.query.references:
        pieces.append(unformatted(flat[position : index_at(flat, reference.start)]))
        text = repr(
            (reference.function, reference.name, reference.ref_type, reference.alias, reference.final)
            + ("all",) * reference.with_rejected
        )
        pieces.append(text + _unformatted_text(reference.arguments) if reference.arguments else text)
        position = index_at(flat, reference.end)
    return " ".join(filter(None, [*pieces, unformatted(flat[position:])]))
