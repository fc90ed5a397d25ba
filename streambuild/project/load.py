"""Finds a project, and loads everything in it but the SQL and the macros."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.document import Document
from streambuild.project.files import entries
from streambuild.project.keys import LOCAL_FILE, PROJECT_FILE
from streambuild.project.layers import load_configuration
from streambuild.project.pipeline_files import load_pipelines
from streambuild.project.pipelines import Pipeline
from streambuild.project.problems import Problems
from streambuild.project.schema import describe
from streambuild.project.settings import AuditDefaults, Overrides, Settings
from streambuild.project.sinks import SINK_KINDS, Sink
from streambuild.project.source_files import load_declared, read_declarations
from streambuild.project.sources import KINDS, Source
from streambuild.project.sources.entry import NameSource
from streambuild.project.values import SCHEDULE_HINT

_NEAR_MISSES = {
    PROJECT_FILE: r"streambuild([_.-]?project)?\.(toml|ya?ml)(\.txt)?",
    LOCAL_FILE: r"streambuild[_.-]?local\.(toml|ya?ml)(\.txt)?",
    "sources": r"sources?|sources?\.ya?ml",
    "sinks": r"sinks?|sinks?\.ya?ml",
    "pipelines": r"pipelines?",
    "macros": r"macros?",
    "audits": r"audits?",
    "tests": r"tests",
}


@frozen
class Project:
    settings: Settings
    sources: Mapping[str, Source]
    # This includes disabled pipelines.
    pipelines: Mapping[str, Pipeline]
    audit_defaults: AuditDefaults
    # Sources that are declared but invalid. A reference to one is not reported as a second mistake.
    broken: frozenset[str]
    # This includes disabled sinks.
    sinks: Mapping[str, Sink]


def find_root(start: Path) -> Path:
    """The nearest folder, from `start` upwards, that holds the project file."""
    start = Path(os.path.realpath(start))
    if not os.path.exists(start):
        raise StreamBuildError(f"There is no folder {start}.", "Check --project-dir.")
    for folder in (start, *start.parents):
        if os.path.lexists(folder / PROJECT_FILE):
            return folder
    hint = "Run this inside a project, pass --project-dir, or start one with `streambuild init DIR`."
    if near := _near_misses(start, Problems(start)).get(PROJECT_FILE):
        hint = f"Rename {near} to {PROJECT_FILE}."
    raise StreamBuildError(f"There is no {PROJECT_FILE} in {start} or any folder above it.", hint)


def load_project(root: Path, overrides: Overrides, problems: Problems, name_source: NameSource) -> Project:
    """Records mistakes in `problems` and returns what is valid.

    Raises ProjectError only if the project file cannot be read or no target can be chosen.
    """
    for expected, found in _near_misses(root, problems).items():
        problems.warn(f"`{found}` is ignored.", found, hint=f"Did you mean `{expected}`?")
    source_files, unread = read_declarations(problems, "source")
    sink_files, _ = read_declarations(problems, "sink")
    configuration = load_configuration(overrides, [*source_files, *sink_files], problems)
    sources, broken = load_declared("source", KINDS, source_files, configuration, name_source)
    sinks, _ = load_declared("sink", SINK_KINDS, sink_files, configuration, name_source)
    pipelines, pipeline_files = load_pipelines(configuration, problems)
    _warn_of_no_effect([configuration.project, *pipeline_files], problems)
    audit_defaults = AuditDefaults(**configuration.table("defaults", "audits"))
    return Project(
        configuration.settings,
        sources,
        pipelines,
        audit_defaults,
        frozenset((broken | unread) - sources.keys()),
        sinks,
    )


def _near_misses(root: Path, problems: Problems) -> dict[str, str]:
    """Maps each expected file or folder that is absent to a similarly named one that is there."""
    names = [entry.name for entry in entries(root, ".", problems)]
    return {
        expected: name
        for expected, pattern in _NEAR_MISSES.items()
        if not os.path.lexists(root / expected)
        for name in names
        if re.fullmatch(pattern, name.lower())
    }


def _warn_of_no_effect(documents: Iterable[Document], problems: Problems) -> None:
    ignored = [(document, path) for document in documents for path in document.ignored]
    if ignored:
        document, path = ignored[0]
        names = ", ".join(dict.fromkeys(describe(path) for _, path in ignored))
        problems.warn(
            f"These keys have no effect: {names}.", document.file, *document.position(path), SCHEDULE_HINT
        )
