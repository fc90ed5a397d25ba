"""Turns a project's files into a Graph, or into every mistake in them."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from streambuild.compiler.audits import compile_audits
from streambuild.compiler.blocks import Block, Reader
from streambuild.compiler.columns import report_missing_commas
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.hooks import compile_hooks
from streambuild.compiler.linking import link
from streambuild.compiler.macros.library import BrokenMacros, loaded_macros
from streambuild.compiler.model import compile_model
from streambuild.compiler.model_header import read_keys
from streambuild.compiler.namespace import Namespace
from streambuild.compiler.sinks import compile_sinks
from streambuild.compiler.sql_tests import compile_tests
from streambuild.errors import ProjectError, StreamBuildError
from streambuild.project.files import name_of
from streambuild.project.keys import PROJECT_FILE
from streambuild.project.load import load_project
from streambuild.project.pipelines import Pipeline
from streambuild.project.problems import Problems
from streambuild.project.settings import Overrides

_MODEL_FOLDERS = ("pipelines", "macros", "audits", "tests", "sinks")


def compile_project(root: Path, overrides: Overrides) -> Graph:
    """Compiles without contacting any server. Raises ProjectError with every mistake that it finds."""
    problems = Problems(root)
    with loaded_macros(root, problems) as macros:
        project = load_project(root, overrides, problems, macros.name_source)
        reader = Reader(project.settings, macros, problems, project.broken.union(project.sources))
        names = Namespace(project, problems)
        _read_models(reader, names)
        models = link(names)
        pipelines = {name: pipeline for name, pipeline in project.pipelines.items() if pipeline.enabled}
        for pipeline in pipelines.values():
            _check_pipeline(pipeline, models, reader, names)
        audits = compile_audits(reader, names)
        tests = compile_tests(reader, names)
        sinks = compile_sinks(names, models)
        hooks = compile_hooks(reader, names)
    for draft in names.drafts.values() if problems.has_errors else ():
        report_missing_commas(draft.body)
    problems.raise_errors()
    return Graph(
        project.settings,
        project.sources,
        pipelines,
        models,
        audits,
        names.disabled,
        problems.warnings,
        tests,
        sinks=sinks,
        hooks=hooks,
    )


def compile_for_recovery(root: Path, overrides: Overrides) -> Graph:
    """Compiles the project. If its SQL or macros are broken, returns only the settings and sources.

    Those are enough to reach the warehouse, so commands such as `status` and `deployment rollback` still
    work.
    """
    try:
        return compile_project(root, overrides)
    except ProjectError as error:
        return recovery_graph(root, overrides, error)


def recovery_graph(root: Path, overrides: Overrides, error: StreamBuildError) -> Graph:
    """The settings and sources of a project that failed to compile. Raises `error` if it concerns those."""
    errors = tuple(found for found in error.diagnostics if found.severity == "error")
    files = {found.file or "" for found in errors}
    # A hook's file may be in any folder.
    if not all(file.partition("/")[0] in _MODEL_FOLDERS or file.endswith(".sql") for file in files):
        raise error
    problems = Problems(root)
    with loaded_macros(root, problems) as macros:
        project = load_project(root, overrides, problems, macros.name_source)
    return Graph(project.settings, project.sources, {}, {}, errors=errors)


def _model_name(file: str) -> str:
    return name_of(file, ".sql")


def _read_models(reader: Reader, names: Namespace) -> None:
    # All headers are read first. A processor is quicker at one kind of work than at changing between several.
    for name, block, keys, pipeline in list(_read_headers(reader, names)):
        draft = compile_model(name, block, keys, pipeline, reader, names.project.sources)
        if draft and names.files.get(name) == block.whole.file:
            names.drafts[name] = draft


def _read_headers(reader: Reader, names: Namespace) -> Iterator[tuple[str, Block, dict[str, Any], Pipeline]]:
    """The name, block, valid keys and pipeline of each enabled model."""
    for pipeline in names.project.pipelines.values():
        for file in pipeline.model_files:
            name = _model_name(file)
            names.claim(name, file)
            block = next(reader.blocks(file, "MODEL"), None) if pipeline.enabled else None
            # A disabled model is not compiled, so it may be unfinished.
            if not pipeline.enabled or (block and str(block.header.values.get("enabled")).lower() == "false"):
                names.disabled[name] = pipeline.name
            elif block:
                yield name, block, read_keys(block, pipeline), pipeline


def _check_pipeline(
    pipeline: Pipeline, models: Mapping[str, Model], reader: Reader, names: Namespace
) -> None:
    members = [models.get(_model_name(file)) for file in pipeline.model_files]
    roots: dict[str, Model] = {}
    for model in members:
        if model and model.source and model.pipeline == pipeline.name:
            roots.setdefault(model.source, model)
    for first, model in pairwise(roots.values()):
        message = (
            f"The pipeline `{pipeline.name}` has several sources: `{first.source}` drives "
            f"`{first.name}`, and `{model.source}` drives `{model.name}`."
        )
        offset = next(reference.start for reference in model.query.references if reference.ref_type is None)
        names.drafts[model.name].file_text.error(message, offset, "Give each source a pipeline of its own.")
    # A pipeline may seem to have no source only because a model is broken or disabled. Its name is not
    # checked then.
    if len(roots) == 1 or all(model and not (model.is_streaming or model.driving) for model in members):
        _check_pipeline_name(pipeline, next(iter(roots), None), reader)


def _check_pipeline_name(pipeline: Pipeline, source: str | None, reader: Reader) -> None:
    macro = reader.settings.pipeline_naming_macro
    if macro is None:
        return
    from streambuild.compiler.macros.models import PipelineNamingContext

    model_names = tuple(sorted(map(_model_name, pipeline.model_files)))
    context = PipelineNamingContext(pipeline.name, source, model_names, pipeline.directory, pipeline.mode)
    try:
        required = reader.macros.text(macro, reader.macros.run(macro, [context], {}))
    except BrokenMacros:
        return
    except StreamBuildError as error:
        cause = error.diagnostics[0]
        reader.problems.error(f"`pipeline_naming_macro`: {cause.message}", PROJECT_FILE, hint=cause.hint)
        return
    if required != pipeline.name:
        message = f"The macro `{macro}` requires the pipeline `{pipeline.name}` to be named `{required}`."
        reader.problems.error(message, pipeline.directory, hint=f"Rename the directory to `{required}`.")
