"""Writes the starter project of `streambuild init`."""

import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from streambuild.errors import StreamBuildError

_STARTER = Path(__file__).with_name("starter")
_SERVER_DATABASES = ("system", "information_schema")


def write_starter(directory: Path) -> list[str]:
    """Writes the starter project, and returns the relative paths of its files.

    If one of them exists already, it writes nothing. An existing `.gitignore` is the exception, and is simply
    kept.
    """
    name = project_name(directory)
    files = {
        path.relative_to(_STARTER).as_posix(): path.read_text("utf-8").replace("PROJECT_NAME", name)
        for path in _STARTER.rglob("*")
        if path.is_file()
    }
    del files["gitignore"]
    return write_project(directory, files)


def write_project(directory: Path, files: Mapping[str, str]) -> list[str]:
    if not os.path.lexists(directory / ".gitignore"):
        # Stored without its dot, since packaging leaves hidden files out.
        files = {**files, ".gitignore": (_STARTER / "gitignore").read_text("utf-8")}
    write_new_files(directory, files, "Choose a new or empty directory.")
    return sorted(files)


def write_new_files(directory: Path, files: Mapping[str, str], hint: str | None = None) -> None:
    """Writes all of them, or none if one exists already. `hint` says what to do then."""
    if taken := sorted(file for file in files if os.path.lexists(directory / file)):
        raise StreamBuildError(f"{directory} already holds {', '.join(taken)}; nothing was written.", hint)
    try:
        for file in files:
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            with open(directory / file, "x", encoding="utf-8") as stream:
                stream.write(text)
    except OSError as error:
        message = f"Cannot create {error.filename or directory}: {error.strerror}."
        raise StreamBuildError(message, "Choose a directory that you may write to.") from None


def project_name(directory: Path) -> str:
    """A project name made from the folder's name. It is also valid as a database's name, without quotes."""
    folder = Path(os.path.abspath(directory)).name
    unaccented = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", unaccented.lower())[:60].strip("_") or "project"
    return f"project_{name}" if name[0].isdigit() or name in _SERVER_DATABASES else name
