"""Turns `sources/*.yml` into sources, and `sinks/*.yml` into sinks."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from streambuild.project import values
from streambuild.project.document import Document
from streambuild.project.files import read_text, walk
from streambuild.project.interpolation import DocumentChecker
from streambuild.project.layers import Configuration
from streambuild.project.problems import Problems
from streambuild.project.schema import ListOf, listing
from streambuild.project.sinks import Sink
from streambuild.project.sources import Source
from streambuild.project.sources.entry import Entry, NameSource
from streambuild.project.yaml_file import parse_yaml

Declared = TypeVar("Declared", Source, Sink)


def read_declarations(problems: Problems, noun: str) -> tuple[list[Document], set[str]]:
    """The files that parse, and the names that the others seem to declare."""
    documents, unread = [], set()
    for file in walk(problems.root, f"{noun}s", problems):
        if not re.fullmatch(rf"{noun}s/[^/]+\.yml", file):
            if re.search(r"(?i)\.ya?ml(\.txt)?$", file):
                hint = f"Only files directly in {noun}s/ whose names end in `.yml` are read."
                problems.warn("This file is ignored.", file, hint=hint)
        elif (text := read_text(problems.root, file, problems)) is not None:
            if document := parse_yaml(file, text, problems):
                documents.append(document)
            else:
                unread.update(re.findall(r"""\bname["']?\s*:\s*["']?(\w+)""", text))
    return documents, unread


def load_declared(
    noun: str,
    kinds: Sequence[type[Declared]],
    documents: Iterable[Document],
    configuration: Configuration,
    name_source: NameSource,
) -> tuple[dict[str, Declared], set[str]]:
    """The valid sources or sinks, and the names of the invalid ones."""
    valid: dict[str, Declared] = {}
    broken: set[str] = set()
    declared: dict[str, str] = {}
    claims: dict[Hashable, str] = {}
    keys = {kind.kind: kind.keys for kind in kinds}
    for document in documents:
        for index in range(_count_entries(document, noun)):
            entry: Entry = Entry(document, index, configuration, name_source, keys, claims, noun)
            found = _read_entry(entry, {kind.kind: kind for kind in kinds})
            if entry.name in declared:
                hint = f"The other is at {declared[entry.name]}. Rename one."
                entry.fail((*entry.path, "name"), f"Two {noun}s are named `{entry.name}`.", hint)
            elif entry.name:
                declared[entry.name] = f"{document.file}:{entry.line}"
                if found and not entry.failures:
                    valid[entry.name] = found
                else:
                    broken.add(entry.name)
    return valid, broken


def _count_entries(document: Document, noun: str) -> int:
    if document.data is None:
        return 0
    layout = {f"{noun}s": ListOf(lambda item: item)}
    if isinstance(document.data, dict):
        DocumentChecker(document).check(document.data, layout)
    else:
        document.error((), f"A {noun} file must start with `{noun}s:`.", f"List the {noun}s under that key.")
    listed = document.written(f"{noun}s")
    return len(listed) if isinstance(listed, list) else 0


def _read_entry(entry: Entry, kinds: Mapping[str, type[Declared]]) -> Declared | None:
    written = entry.written
    if not isinstance(written, dict):
        entry.refuse((), "must be a table of keys", f"Start each {entry.noun} with `- name: ...`.")
        return None
    if written.get("name") is not None:
        entry.name = entry.check(written["name"], values.plain_name, (*entry.path, "name"))
    if written.get("kind") is None:
        entry.refuse((), "needs `kind`", f"Add `kind`: {listing(kinds, 'or')}.")
        return None
    name = entry.check(written["kind"], values.one_of(*kinds), (*entry.path, "kind"))
    if name is None:
        return None
    kind = kinds[name]
    # Checked in two steps, so that one bad key does not hide the mistakes that involve several.
    found = entry.check(written, kind.keys.keys, entry.path)
    entry.require(written, kind.keys, entry.path)
    found.pop("kind")
    return kind.read(entry, found)
