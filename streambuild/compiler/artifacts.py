"""Writes `target/`. Nothing reads it back: state lives in the warehouse."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from streambuild import __version__
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.listing import model_ddl, source_ddl
from streambuild.errors import StreamBuildError
from streambuild.project.sources import Source

DIRECTORY = "target"
_FORMAT_VERSION = 1
# Marks the files that a later compile may delete, since --target-dir can name any folder.
_GENERATED = "-- Written by `streambuild compile`.\n"


def write_manifest(graph: Graph, directory: Path) -> dict[str, Any]:
    settings = graph.settings
    members: dict[str, list[Model]] = {name: [] for name in graph.pipelines}
    for model in graph.models.values():
        members[model.pipeline].append(model)
    manifest = {
        "format_version": _FORMAT_VERSION,
        "streambuild_version": __version__,
        "project": settings.name,
        "target": settings.target,
        "database": settings.database,
        "sources": {name: _source(source, settings.database) for name, source in graph.sources.items()},
        "pipelines": {
            name: {
                "directory": pipeline.directory,
                "mode": pipeline.mode,
                "source": next((model.source for model in members[name] if model.source), None),
                "protection": pipeline.protection and vars(pipeline.protection),
                "schema_policy": pipeline.schema_policy,
                "models": [model.name for model in members[name]],
            }
            for name, pipeline in graph.pipelines.items()
        },
        "models": {name: _model(model) for name, model in graph.models.items()},
        "sinks": {
            name: {"kind": sink.kind, "file": sink.file, "model": sink.model, "writes": sink.address}
            for name, sink in graph.sinks.items()
        },
        "skipped": list(graph.disabled),
        "tests": [{"name": test.name, "file": test.file, "models": test.models} for test in graph.tests],
        "audits": [
            {"name": audit.name, "file": audit.file, "severity": audit.severity, "inputs": audit.inputs}
            for audit in graph.audits
        ],
    }
    write_json(directory / "manifest.json", manifest)
    return manifest


def write_compiled(graph: Graph, directory: Path) -> None:
    nodes = [{"name": name, "kind": "source", "pipeline": None} for name in graph.sources]
    nodes += [
        {"name": name, "kind": model.kind, "pipeline": model.pipeline} for name, model in graph.models.items()
    ]
    nodes += [{"name": name, "kind": "sink", "pipeline": None} for name in graph.sinks]
    edges = [vars(edge) for edge in (*graph.edges, *graph.sink_edges)]
    dag = {"format_version": _FORMAT_VERSION, "nodes": nodes, "edges": edges}
    write_json(directory / "streambuild_dag.json", dag)
    compiled = directory / "compiled"
    files = {f"sources/{name}.sql": source_ddl(graph, source) for name, source in graph.sources.items()}
    files |= {model.file: model_ddl(graph, model) for model in graph.models.values()}
    with _writing():
        for old in list(compiled.rglob("*.sql")):
            if old.relative_to(compiled).as_posix() not in files and _is_generated(old):
                old.unlink()
                with suppress(OSError):
                    old.parent.rmdir()
        for folder in {name.rpartition("/")[0] for name in files}:
            (compiled / folder).mkdir(parents=True, exist_ok=True)
        # Making a Path for each of thousands of files takes nearly as long as writing them.
        prefix = f"{compiled}/"
        for name, ddl in files.items():
            with open(prefix + name, "wb") as file:
                file.write((_GENERATED + ddl).encode())


def write_plan(root: Path, plan: dict[str, Any], script: str) -> None:
    directory = root / DIRECTORY / "run" / "plan"
    # A read-only checkout can still plan.
    with suppress(StreamBuildError), _writing():
        write_json(directory / "plan.json", plan)
        (directory / "plan.sql").write_bytes(script.encode())


def write_json(path: Path, value: object) -> None:
    with _writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(json.dumps(value, check_circular=False).encode() + b"\n")


def _source(source: Source, database: str | None) -> dict[str, Any]:
    return {"kind": source.kind, "file": source.file, "reads": source.origin, **source.manifest(database)}


def _model(model: Model) -> dict[str, Any]:
    descriptions = model.column_descriptions
    return {
        "pipeline": model.pipeline,
        "mode": model.mode,
        "kind": model.kind,
        "relation": model.relation,
        "file": model.file,
        "description": model.description,
        "tags": model.tags,
        "source": model.source,
        "driving": model.driving,
        "inputs": model.inputs,
        "fingerprint": model.fingerprint,
        "columns": [_column(it.name, it.type, descriptions.get(it.name, "")) for it in model.columns],
        "schedule": model.schedule and vars(model.schedule),
        "dictionary": model.dictionary and vars(model.dictionary),
        "parameters": dict(model.parameters),
        "storage": model.storage and {**vars(model.storage), "settings": dict(model.storage.settings)},
    }


# A column mostly passes through many models, whose entries can all hold the same object.
@lru_cache(maxsize=4096)
def _column(name: str, type_: str, description: str) -> dict[str, str]:
    return {"name": name, "type": type_, "description": description}


def _is_generated(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline() == _GENERATED.encode()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write {error.filename or 'the output'}: {error.strerror}."
        raise StreamBuildError(message, "Choose another folder with --target-dir.") from None
