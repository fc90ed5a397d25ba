"""Writes a new source or model into a project. It never overwrites a file."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from streambuild.catalog import Column
from streambuild.compiler.compile import compile_project
from streambuild.compiler.graph import Graph
from streambuild.errors import ProjectError, StreamBuildError, did_you_mean
from streambuild.frozen import frozen
from streambuild.generating.shapes import infer_fields, objects_in, parsing_select
from streambuild.project import values
from streambuild.project.encoding import find_encoding
from streambuild.project.scaffold import write_new_files
from streambuild.project.schema import Invalid
from streambuild.project.sources import AdoptedSource, KafkaSource
from streambuild.project.sources.registry import SchemaRegistry, registry_url
from streambuild.project.writing import model_file, name_in_sql, source_file, verbatim
from streambuild.sandbox import control
from streambuild.sql import landing
from streambuild.warehouse.client import READ_ONLY
from streambuild.warehouse.inspect import read_catalog, read_table_engine
from streambuild.wording import counted
from streambuild.workspace import Workspace

_SAMPLE_SIZE = 1000
_SAMPLE_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LOGIN = {"username": "SCHEMA_REGISTRY_USERNAME", "password": "SCHEMA_REGISTRY_PASSWORD"}


@frozen
class Generated:
    files: list[str]
    # What it was inferred from, and what was left out.
    notes: list[str]


def generate_source(
    workspace: Workspace, name: str, topic: str, broker_list: str | None, registry: str | None
) -> Generated:
    _require_free(workspace.compiled, name)
    entry: dict[str, Any] = {
        "name": name,
        "kind": "kafka",
        "broker_list": broker_list,
        "topic": verbatim(topic),
    }
    files: dict[str, str] = {}
    notes = ["Its messages land as JSON text."]
    if registry:
        from streambuild.generating.schemas import registered_keys

        try:
            registry = registry_url(registry)
        except Invalid as invalid:
            hint = f"Write it as https://host:port, and put a login in {' and '.join(_LOGIN.values())}."
            raise StreamBuildError(f"--schema-registry {invalid.message}.", hint) from None
        login = {key: os.environ[variable] for key, variable in _LOGIN.items() if variable in os.environ}
        login = login if len(login) == len(_LOGIN) else {}
        asked = KafkaSource(
            name=name, file="", line=0, mode="offsets", broker_list="", topic=topic,
            registry=SchemaRegistry(registry, bool(login), lambda: login),
        )  # fmt: skip
        keys, files, left_out = registered_keys(asked)
        entry |= {
            **keys,
            "schema_registry": {"url": registry, **{key: f"${{ENV:{_LOGIN[key]}}}" for key in login}},
        }
        notes = [f"Its columns are those of the latest {keys['format']} schema of {topic}."]
        notes += [f"No column can read {', '.join(left_out)}."] * bool(left_out)
    files[f"sources/{name}.yml"] = source_file({**entry, "replay_boundary": {"mode": "offsets"}})
    return Generated(_add(workspace, files), notes)


def generate_model(workspace: Workspace, name: str, source_name: str, sample: Path | None) -> Generated:
    graph = workspace.compiled
    _require_free(graph, name)
    source = graph.sources.get(source_name)
    if not isinstance(source, KafkaSource | AdoptedSource):
        problem = (
            f"is a {source.kind} source, which has no messages"
            if source
            else "is not a source of the project"
        )
        hint = (
            did_you_mean(source_name, graph.sources) or "`streambuild generate source` writes a Kafka source."
        )
        raise StreamBuildError(f"`{source_name}` {problem}.", hint)
    time = source.time_column
    value = time if time == "_replay_landed_at" else "ifNull(_replay_timestamp, _replay_landed_at)"
    last, order = f"{value}::DateTime64(3) AS {time}", [time]
    if isinstance(source, AdoptedSource):
        table = read_catalog(workspace.clients[0]).relations.get(source.relation)
        if table is None:
            raise StreamBuildError(f"The table {source.origin} does not exist.", "Create it first.")
        columns = [column for column in table.columns if column.name not in source.roles]
        times = [f"assumeNotNull({time})::DateTime64(3) AS {time}"] if source.stored_times else []
        select, basis, order = (
            _handing_on(columns, source.name, times),
            f"the table {source.origin}",
            order * len(times),
        )
    elif source.decoding.columns:
        select, basis = _handing_on(source.decoding.columns, source.name, [last]), "the source's columns"
    else:
        objects, basis = _samples(workspace, source, sample)
        select = parsing_select(infer_fields(objects), source.name, last)
    pipeline = next((model.pipeline for model in graph.models.values() if model.source == source.name), None)
    header = {"description": f"One row for each message of {source.name}.", "order_by": order}
    path = f"pipelines/{pipeline or _new_pipeline(graph, source.name)}/{name}.sql"
    return Generated(_add(workspace, {path: model_file(header, select)}), [f"Its columns come from {basis}."])


def _new_pipeline(graph: Graph, source: str) -> str:
    name = graph.settings.pipeline_prefix + source
    return f"{name}_models" if name in (*graph.sources, *graph.models) else name


def _handing_on(columns: Sequence[Column], source: str, last: Sequence[str]) -> str:
    outputs = (
        f"{name_in_sql(column.name)}::{column.type} AS {name_in_sql(column.name)}" for column in columns
    )
    listed = ",\n".join(f"  {output}" for output in (*outputs, *last))
    return f'SELECT\n{listed}\nFROM __source("{source}")'


def _samples(
    workspace: Workspace, source: KafkaSource, sample: Path | None
) -> tuple[list[dict[str, Any]], str]:
    """Some messages, and where they are from."""
    if not sample and any(objects := objects_in(_landed(workspace, source))):
        return objects, f"the latest {counted(len(objects), 'landed message')}"
    stems = (source.name, *source.topics)
    usual = (
        workspace.root / "sample_data" / f"{stem}{suffix}" for stem in stems for suffix in _SAMPLE_SUFFIXES
    )
    file = sample or next(filter(Path.is_file, usual), None)
    if file is None:
        raise StreamBuildError(
            f"There is no message of `{source.name}` to learn from.",
            f"Put some in sample_data/{source.name}.jsonl. Or land some with `streambuild build --select "
            f"source:{source.name}`.",
        )
    if not any(objects := objects_in(_messages_in(file))):
        raise StreamBuildError(f"{file} holds no JSON object with a field.", "Put one message on each line.")
    return objects, f"{counted(len(objects), 'message')} in {file.name}"


def _landed(workspace: Workspace, source: KafkaSource) -> list[str]:
    if workspace.compiled.settings.sandbox and not control.find(control.project_folder(workspace.root)):
        return []
    try:
        client = workspace.clients[0]
    except StreamBuildError as error:
        workspace.notify(f"No landed messages can be read. {error.diagnostics[0].message}")
        return []
    if not read_table_engine(client, source.relation):
        return []
    rows = landing.readable_rows(client.ddl.name(source.relation))
    latest = f"SELECT kafka_value FROM {rows} ORDER BY _replay_landed_at DESC LIMIT {_SAMPLE_SIZE}"
    return [row["kafka_value"] for row in client.rows(latest, READ_ONLY)]


def _messages_in(file: Path) -> list[str]:
    """A `.json` file may also be one document over several lines."""
    try:
        with file.open(encoding=find_encoding(file).name, errors="replace") as stream:
            lines = [line.lstrip("\ufeff") for line in islice(stream, 100 * _SAMPLE_SIZE)]
    except OSError as error:
        raise StreamBuildError(f"Cannot read {file}: {error.strerror}.") from None
    whole = ["".join(lines)]
    return whole if objects_in(whole) else lines


def _require_free(graph: Graph, name: str) -> None:
    try:
        values.plain_name(name)
    except Invalid as invalid:
        raise StreamBuildError(f"`{name}` {invalid.message}.", invalid.hint) from None
    if name in (*graph.sources, *graph.models, *graph.disabled, *graph.pipelines):
        raise StreamBuildError(
            f"The project has a `{name}` already; nothing was written.", "Choose another name."
        )


def _add(workspace: Workspace, files: dict[str, str]) -> list[str]:
    """Takes the files back if the project does not compile with them."""
    root = workspace.root
    new_folders = {folder for file in files for folder in (root / file).parents if not folder.exists()}
    write_new_files(root, files, "Choose another name.")
    try:
        compile_project(root, workspace.overrides)
    except ProjectError as error:
        for file in files:
            (root / file).unlink()
        for folder in sorted(new_folders, reverse=True):
            folder.rmdir()
        error.outcome = "Nothing was written."
        raise
    return sorted(files)
