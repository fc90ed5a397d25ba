"""The project as it is on disk now, compiled again whenever a file has changed."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streambuild.api import Workspace
from streambuild.compiler.compile import compile_project, recovery_graph
from streambuild.compiler.graph import Graph
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.project.settings import Overrides

_COMPILED_FOLDERS = ("sources", "sinks", "pipelines", "macros", "tests", "audits")


@dataclass(frozen=True)
class Snapshot:
    # This changes with every edit. Open pages poll it to know when to refresh.
    revision: str
    # The last version of the project that compiled.
    graph: Graph | None
    # The errors in the present files, if they do not compile.
    problems: tuple[Diagnostic, ...] = ()
    # Then also their settings and sources alone, if those are sound. See `compile_for_recovery`.
    recovery: Graph | None = None
    # What the lineage page has drawn of `graph`, by the page's parameters.
    drawings: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict, init=False, compare=False)


class LiveProject:
    """Checks the files for changes on each request, instead of watching them.

    That way a page is never out of date, and nothing runs while no page is open. It also works on file
    systems that send no notifications.
    """

    def __init__(self, root: Path, overrides: Overrides) -> None:
        self.root = root
        self.overrides = overrides
        # Also guards the compiler, which loads macros into this process.
        self._compiling = threading.Lock()
        self._snapshot = Snapshot("", None)
        self._files: set[tuple[object, ...]] | None = None

    def snapshot(self) -> Snapshot:
        with self._compiling:
            files = set(self._stamps())
            if files != self._files:
                lookups = self._lookups()
                try:
                    graph, problems = compile_project(self.root, self.overrides), ()
                    self._snapshot = Snapshot(secrets.token_hex(6), graph, problems)
                except StreamBuildError as error:
                    last, recovery = self._snapshot.graph, None
                    with suppress(StreamBuildError):
                        recovery = recovery_graph(self.root, self.overrides, error)
                    self._snapshot = Snapshot(secrets.token_hex(6), last, error.diagnostics, recovery)
                self._files = files | {_stamp(path) for path in self._lookups() - lookups}
            return self._snapshot

    def for_watching(self) -> tuple[Graph, tuple[Diagnostic, ...]]:
        """The best graph that there is to reach the warehouse with, and the errors in the present files."""
        snapshot = self.snapshot()
        if not (graph := snapshot.graph or snapshot.recovery):
            raise ProjectError(snapshot.problems)
        return graph, snapshot.problems

    def for_writing(self, *, needs_models: bool = True) -> Workspace:
        """A workspace for the present files.

        Raises if they do not compile, so an older graph is never built.
        """
        snapshot = self.snapshot()
        if snapshot.problems and (needs_models or not snapshot.recovery):
            raise ProjectError(snapshot.problems)
        return Workspace(self.root, self.overrides, compiled=snapshot.recovery or snapshot.graph)

    def _lookups(self) -> set[Path]:
        """The files that the project names, which may be in any folder."""
        graph = self._snapshot.graph
        named = {self.root / found.file for found in self._snapshot.problems if found.file}
        if graph:
            named |= {file for source in graph.sources.values() for file in source.project_files}
            named |= {self.root / file for file in graph.settings.after_build}
        return named

    def _stamps(self) -> Iterator[tuple[object, ...]]:
        yield from map(_stamp, self._lookups())
        pending, visited = [], set()
        for entry in _entries(str(self.root)):
            if entry.name in _COMPILED_FOLDERS:
                pending.append(entry.path)
            # Other folders are not searched. Their own stamp changes when a lookup file appears in them.
            elif entry.name.endswith(".toml") or (entry.name != "target" and os.path.isdir(entry)):
                yield _stamp(entry)
        while pending:
            folder = pending.pop()
            if (real := os.path.realpath(folder)) not in visited:
                visited.add(real)
                yield (folder,)
                for entry in _entries(folder):
                    if _is_folder(entry):
                        pending.append(entry.path)
                    else:
                        yield _stamp(entry)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith((".", "__pycache__"))]
    return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _stamp(path: os.PathLike[str]) -> tuple[object, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return (os.fspath(path),)
    return os.fspath(path), found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
