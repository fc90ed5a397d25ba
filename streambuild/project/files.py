"""Finds and reads the project's files."""

import os
import re
import stat
import unicodedata
from pathlib import Path

from streambuild.project.encoding import read_decoded
from streambuild.project.limits import MAX_FILE_BYTES, MOVE_DATA_OUT
from streambuild.project.problems import Problems

_LITTER_STARTS = (".", "#", "~$")
_LITTER_ENDS = ("~", ".swp", ".swo", ".bak", ".orig", ".rej", ".tmp")
_LITTER_NAMES = frozenset({"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"})
_NOT_UTF8 = "The file is not UTF-8 text."
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)


def name_of(path: str, suffix: str = "") -> str:
    """The name that a file or folder gives to what it defines, the same on every system.

    macOS may store `é` as `e` and an accent, where editors and other systems write one character.
    """
    name = path.rpartition("/")[2].removesuffix(suffix)
    return unicodedata.normalize("NFC", _as_utf8(name))


def _as_utf8(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode(errors="replace")


def read_text(root: Path, relative: str, problems: Problems) -> str | None:
    """The file's text with LF line ends, or None after recording why it cannot be read."""
    if "\ufffd" in _as_utf8(relative):
        problems.error("This path is not UTF-8.", relative, hint="Rename the file or folder.")
        return None
    path = os.path.join(root, relative)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            problems.error("This is not a regular file.", relative, hint="Replace it with a text file.")
            return None
        if status.st_size > MAX_FILE_BYTES:
            problems.error(
                f"The file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.",
                relative,
                hint=MOVE_DATA_OUT,
            )
            return None
        text, encoding = read_decoded(path)
    except OSError as error:
        hint = "Check that it exists and that you may read it."
        problems.error(f"Cannot read the file: {error.strerror}.", relative, hint=hint)
        return None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problems.error(_NOT_UTF8, relative, line, hint="Save it as UTF-8.")
        return None
    if "\0" in text or (encoding.guessed_at and (encoding.has_utf8 or encoding.name != "cp1252")):
        problems.error(_NOT_UTF8, relative, encoding.guessed_at or 1, hint="Save it as UTF-8.")
        return None
    if "\n>>>>>>> " in text and (conflict := _CONFLICT.search(text)):
        line = text.count("\n", 0, conflict.start()) + 1
        problems.error("The file holds an unresolved merge conflict.", relative, line, hint="Keep one side.")
        return None
    if encoding.guessed_at:
        message = "The file is not UTF-8, so it was read as Windows-1252."
        problems.warn(message, relative, encoding.guessed_at, hint="Check the accents, and save it as UTF-8.")
    return text


def find_files(root: Path, directory: str, suffix: str, problems: Problems) -> list[str]:
    """Sorted paths, relative to the root, of the files at any depth whose names end in `suffix`."""
    return with_suffix(walk(root, directory, problems), suffix, problems)


def with_suffix(files: list[str], suffix: str, problems: Problems) -> list[str]:
    """The files that end in `suffix`. Warns of each that nearly does, such as `x.SQL` or `x.sql.txt`."""
    found = []
    for file in files:
        if file.endswith(suffix):
            found.append(file)
        elif file.lower().rstrip().endswith((suffix, f"{suffix}.txt")):
            message = f"This file is ignored, because its name does not end in `{suffix}`."
            problems.warn(message, file, hint=f"Rename it to end in `{suffix}`, in lower case.")
    return found


def walk(root: Path, directory: str, problems: Problems) -> list[str]:
    """Every file under the directory, sorted. A folder is read once, even if several links lead to it."""
    files: list[str] = []
    seen: set[str] = set()
    folders: list[tuple[str, str | None]] = [(directory, None)]
    links: list[tuple[str, str | None]] = []
    # Real folders go first, so that a file is listed under its own path rather than a link's.
    while folders or links:
        folder, real = (folders or links).pop()
        real = real or os.path.realpath(os.path.join(root, folder))
        if real in seen:
            continue
        seen.add(real)
        for entry in entries(root, folder, problems):
            path = f"{folder}/{entry.name}"
            if not entry.is_symlink():
                if entry.is_dir():
                    folders.append((path, os.path.join(real, entry.name)))
                else:
                    files.append(path)
            elif not os.path.isdir(entry.path):
                files.append(path)
            # A link to a folder above would pull in the rest of the project.
            elif not Path(real).is_relative_to(os.path.realpath(entry.path)):
                links.append((path, None))
    return sorted(files)


def entries(root: Path, directory: str, problems: Problems) -> list[os.DirEntry[str]]:
    """One folder's entries, sorted, without hidden files and editors' backups.

    Empty if there is no folder.
    """
    try:
        with os.scandir(os.path.join(root, directory)) as listing:
            return sorted((entry for entry in listing if not _is_litter(entry.name)), key=lambda e: e.name)
    except FileNotFoundError:
        return []
    except OSError as error:
        hint = "Check that it is a folder and that you may read it."
        problems.error(f"Cannot read the folder: {error.strerror}.", directory, hint=hint)
        return []


def _is_litter(name: str) -> bool:
    return name.startswith(_LITTER_STARTS) or name.endswith(_LITTER_ENDS) or name in _LITTER_NAMES
