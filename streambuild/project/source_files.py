"""Turns `sources/*.yml` into sources."""

import re
from collections.abc import Hashable, Iterable

from streambuild.project import keys, values
from streambuild.project.document import Document
from streambuild.project.files import read_text, walk
from streambuild.project.interpolation import DocumentChecker
from streambuild.project.layers import Configuration
from streambuild.project.problems import Problems
from streambuild.project.schema import ListOf, listing
from streambuild.project.sources import KINDS, Source
from streambuild.project.sources.entry import Entry, NameSource
from streambuild.project.yaml_file import parse_yaml


def read_source_files(problems: Problems) -> tuple[list[Document], set[str]]:
    """The files that parse, and the names that the others seem to declare."""
    documents, unread = [], set()
    for file in walk(problems.root, "sources", problems):
        if not re.fullmatch(r"sources/[^/]+\.yml", file):
            if re.search(r"(?i)\.ya?ml(\.txt)?$", file):
                hint = "Only files directly in sources/ whose names end in `.yml` are read."
                problems.warn("This file is ignored.", file, hint=hint)
        elif (text := read_text(problems.root, file, problems)) is not None:
            if document := parse_yaml(file, text, problems):
                documents.append(document)
            else:
                unread.update(re.findall(r"""\bname["']?\s*:\s*["']?(\w+)""", text))
    return documents, unread


def load_sources(
    documents: Iterable[Document], configuration: Configuration, name_source: NameSource
) -> tuple[dict[str, Source], set[str]]:
    """The valid sources, and the names of the invalid ones."""
    sources: dict[str, Source] = {}
    broken: set[str] = set()
    declared: dict[str, str] = {}
    claims: dict[Hashable, str] = {}
    for document in documents:
        for index in range(_count_entries(document)):
            entry = Entry(document, index, configuration, name_source, keys.SOURCES, claims)
            source = _read_source(entry)
            if entry.name in declared:
                hint = f"The other is at {declared[entry.name]}. Rename one."
                entry.fail((*entry.path, "name"), f"Two sources are named `{entry.name}`.", hint)
            elif entry.name:
                declared[entry.name] = f"{document.file}:{entry.line}"
                if source and not entry.failures:
                    sources[entry.name] = source
                else:
                    broken.add(entry.name)
    return sources, broken


def _count_entries(document: Document) -> int:
    if document.data is None:
        return 0
    layout = {"sources": ListOf(lambda entry: entry)}
    if isinstance(document.data, dict):
        DocumentChecker(document).check(document.data, layout)
    else:
        document.error((), "A source file must start with `sources:`.", "List the sources under that key.")
    listed = document.written("sources")
    return len(listed) if isinstance(listed, list) else 0


def _read_source(entry: Entry) -> Source | None:
    written = entry.written
    if not isinstance(written, dict):
        entry.refuse((), "must be a table of keys", "Start each source with `- name: ...`.")
        return None
    if written.get("name") is not None:
        entry.name = entry.check(written["name"], values.plain_name, (*entry.path, "name"))
    if written.get("kind") is None:
        entry.refuse((), "needs `kind`", f"Add `kind`: {listing(keys.SOURCES, 'or')}.")
        return None
    name = entry.check(written["kind"], values.one_of(*keys.SOURCES), (*entry.path, "kind"))
    if name is None:
        return None
    kind = next(kind for kind in KINDS if kind.kind == name)
    # Checked in two steps, so that one bad key does not hide the mistakes that involve several.
    found = entry.check(written, kind.keys.keys, entry.path)
    entry.require(written, kind.keys, entry.path)
    found.pop("kind")
    return kind.read(entry, found)
