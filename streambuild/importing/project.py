"""Puts the imported pieces together into a project, and leaves out whatever does not compile."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from streambuild.compiler.compile import compile_project
from streambuild.compiler.graph import Graph
from streambuild.errors import ProjectError, StreamBuildError
from streambuild.frozen import frozen
from streambuild.importing.built import Built
from streambuild.importing.handwritten import Piece, Writer
from streambuild.importing.installation import Installation
from streambuild.importing.survey import take_survey
from streambuild.project.keys import PROJECT_FILE
from streambuild.project.scaffold import project_name, write_new_files, write_project
from streambuild.project.settings import Connection, Overrides
from streambuild.project.writing import verbatim
from streambuild.warehouse.client import Client

REPORT = "LEFT_ALONE.md"


@frozen
class Imported:
    graph: Graph
    files: list[str]
    # Each object that the project does not manage, with the reason.
    left_alone: dict[str, str]
    # The environment variables that must hold its secrets.
    variables: list[str]


def import_project(directory: Path, connection: Connection, database: str) -> Imported:
    if directory.is_dir() and any(not path.name.startswith(".") for path in directory.iterdir()):
        raise StreamBuildError(f"{directory} is not empty; nothing was written.", "Choose a new directory.")
    installation, failures = Installation(Client(connection, database)), dict[str, str]()
    while True:
        built, survey = Built(installation, failures), take_survey(installation, failures)
        survey.adopted = [place for place in survey.adopted if place not in built.inputs]
        writer = Writer(installation, survey, built.inputs)
        pieces = _by_path([*built.pieces(), *writer.pieces()])
        files = {path: piece.text for path, piece in pieces.items()} | dict(built.other_files())
        files[PROJECT_FILE] = _project_file(built.project or project_name(directory), connection, database)
        outcome = writer.failures or _compile(files, pieces, installation, failures)
        if isinstance(outcome, Graph):
            break
        failures |= outcome
    left = dict(sorted({**built.left, **survey.left}.items()))
    if not pieces:
        reasons = "".join(f"\n{name}: {reason}." for name, reason in left.items())
        raise StreamBuildError(f"The database {database} has nothing that a project could describe.{reasons}")
    files |= {REPORT: _report(left)} if left else {}
    variables = {name for text in files.values() for name in re.findall(r"(?<!\$)\$\{ENV:(\w+)\}", text)}
    return Imported(outcome, write_project(directory, files), left, sorted(variables))


def _by_path(pieces: Sequence[Piece]) -> dict[str, Piece]:
    """A model goes into the pipeline of the source at the top of its first input."""
    by_name = {piece.name: piece for piece in pieces}

    def path(piece: Piece) -> str:
        top, seen = piece, {piece.name}
        while not top.pipeline and top.inputs and top.inputs[0] in by_name.keys() - seen:
            top = by_name[top.inputs[0]]
            seen.add(top.name)
        pipeline = top.pipeline or f"pl__{top.name if top.is_source else 'views'}"
        return f"sources/{piece.name}.yml" if piece.is_source else f"pipelines/{pipeline}/{piece.name}.sql"

    return {path(piece): piece for piece in pieces}


def _compile(
    files: Mapping[str, str],
    pieces: Mapping[str, Piece],
    installation: Installation,
    failures: Mapping[str, str],
) -> Graph | dict[str, str]:
    """The graph or, if there are mistakes, the objects to leave alone because of them."""
    with tempfile.TemporaryDirectory() as folder:
        write_new_files(Path(folder), files)
        try:
            return compile_project(Path(folder), Overrides())
        except ProjectError as error:
            blamed: dict[str, str] = {}
            for found in error.diagnostics:
                if found.severity == "error" and (piece := pieces.get(found.file or "")):
                    reason = f"its file would not compile: {found.message}"
                    # An adopted table stays a source for as long as an imported view reads it.
                    readers = (
                        v.place.name
                        for v in installation.views
                        if v.driving and v.driving.name == piece.subject
                    )
                    for subject in (piece.subject, *(readers if piece.is_source else ())):
                        blamed.setdefault(subject, reason.rstrip("."))
            if blamed.keys() <= failures.keys():
                raise
            return blamed


def _project_file(name: str, connection: Connection, database: str) -> str:
    def line(key: str, value: object) -> str:
        return f"{key} = {verbatim(json.dumps(value, ensure_ascii=False))}\n"

    keys = ("host", "port", "username", "secure", "ca_cert")
    login = "".join(line(key, value) for key in keys if (value := getattr(connection, key)))
    login += 'password = "${ENV:STREAMBUILD_CLICKHOUSE_PASSWORD}"\n' * bool(connection.password)
    return f"""{line("name", name)}default_target = "live"

# A model's table or view has the name of its file.
[naming]
table_prefix = ""
view_prefix = ""

# The server that this project was imported from.
[targets.live]
{line("database", database)}
[targets.live.connection]
{login}"""


def _report(left: Mapping[str, str]) -> str:
    listed = "".join(f"- `{name}`: {reason}.\n" for name, reason in left.items())
    return f"# Left alone\n\nThese objects go on working, and no build changes them.\n\n{listed}"
