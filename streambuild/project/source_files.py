"""Turns `sources/*.yml` into sources."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from streambuild.errors import StreamBuildError
from streambuild.project import kafka_security, keys, values
from streambuild.project.document import Document
from streambuild.project.encoding import find_encoding
from streambuild.project.files import read_text, walk
from streambuild.project.interpolation import DocumentChecker, read_now, read_together
from streambuild.project.layers import Configuration
from streambuild.project.problems import Problems
from streambuild.project.schema import Invalid, KeyPath, ListOf, Rule, describe, listing
from streambuild.project.secrecy import is_secret
from streambuild.project.settings import Settings
from streambuild.project.sources import (
    IDENTITY_SETTINGS,
    AdoptedSource,
    FileSource,
    Freshness,
    KafkaSource,
    PostgresSource,
    Source,
)
from streambuild.project.yaml_file import parse_yaml

NameSource = Callable[[Settings, str, str], str]

_FORMATS: dict[str, Literal["csv", "tsv", "jsonl", "parquet"]] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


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
    readers: dict[tuple[str, str, str], str] = {}
    for document in documents:
        for entry in _entries(document, configuration, name_source):
            source = entry.source()
            if entry.name in declared:
                hint = f"The other is at {declared[entry.name]}. Rename one."
                entry.fail((*entry.path, "name"), f"Two sources are named `{entry.name}`.", hint)
            elif entry.name:
                declared[entry.name] = f"{document.file}:{entry.line}"
                if source and not entry.failures:
                    sources[entry.name] = source
                else:
                    broken.add(entry.name)
            if isinstance(source, KafkaSource) and source.consumer_group:
                other = readers.setdefault(
                    (source.broker_list, source.topic, source.consumer_group), source.name
                )
                if other != source.name:
                    hint = "Each would get only some of the partitions. Give each its own group."
                    entry.refuse(
                        ("consumer_group",), f"reads the same topic as `{other}` in the same group", hint
                    )
    return sources, broken


def _entries(document: Document, configuration: Configuration, name_source: NameSource) -> list["_Entry"]:
    if document.data is None:
        return []
    layout = {"sources": ListOf(lambda entry: entry)}
    if isinstance(document.data, dict):
        DocumentChecker(document).check(document.data, layout)
    else:
        document.error((), "A source file must start with `sources:`.", "List the sources under that key.")
    listed = document.written("sources")
    indexes = range(len(listed) if isinstance(listed, list) else 0)
    return [_Entry(document, index, configuration, name_source) for index in indexes]


class _Entry(DocumentChecker):
    """One item of a `sources` list."""

    def __init__(
        self, document: Document, index: int, configuration: Configuration, name_source: NameSource
    ) -> None:
        super().__init__(document, configuration.variables)
        self.path: KeyPath = ("sources", index)
        self.line = document.position(self.path)[0]
        self.name: str | None = None
        self._written = document.written(*self.path)
        self._configuration, self._name_source = configuration, name_source

    def source(self) -> Source | None:
        if not isinstance(self._written, dict):
            self.refuse((), "must be a table of keys", "Start each source with `- name: ...`.")
            return None
        if self._written.get("name") is not None:
            self.name = self.check(self._written["name"], values.plain_name, (*self.path, "name"))
        if self._written.get("kind") is None:
            self.refuse((), "needs `kind`", f"Add `kind`: {listing(keys.SOURCES, 'or')}.")
            return None
        kind = self.check(self._written["kind"], values.one_of(*keys.SOURCES), (*self.path, "kind"))
        if kind is None:
            return None
        rule = keys.SOURCES[kind]
        # Checked in two steps, so that one bad key does not hide the mistakes that involve several.
        found = self.check(self._written, rule.keys, self.path)
        self.require(self._written, rule, self.path)
        build = {"kafka": self._kafka, "stream_table": self._adopted, "file": self._file}
        found.pop("kind")
        return build.get(kind, self._postgres)(found)

    def refuse(self, path: KeyPath, message: str, hint: str | None) -> None:
        path = (*self.path, *path)
        self.fail(path, f"{describe(path)} {message}.", hint)

    def unknown_key(self, path: KeyPath, known: Mapping[str, Rule]) -> None:
        kinds = [kind for kind, rule in keys.SOURCES.items() if path[-1] in rule.keys]
        if len(path) > len(self.path) + 1 or not kinds:
            return super().unknown_key(path, known)
        hint = f"Remove it: it is only for {listing(kinds, 'and')} sources."
        return self.refuse(path[-1:], f"does not apply to a `{self._written['kind']}` source", hint)

    def _declared(self) -> dict[str, Any]:
        return {"name": self.name, "file": self._document.file, "line": self.line}

    def _freshness(self, found: dict[str, Any]) -> Freshness:
        own = found.get("freshness", {})
        merged = Freshness(**self._configuration.table("defaults", "freshness") | own)
        # An inherited limit gives way where it contradicts the source's own.
        crossed = merged.error_after is not None and (merged.warn_after or 0) > merged.error_after
        return Freshness(**own) if crossed else merged

    def _kafka(self, found: dict[str, Any]) -> Source | None:
        if self._written.get("name") is None and "topic" in found:
            self._name_by_macro(found["topic"])
        if "ttl" in found and "retention" in found:
            self.refuse(
                ("ttl",), "and `retention` exclude each other", "Keep one: retention compiles to a TTL."
            )
        brokers = self._brokers(found)
        settings, secrets = self._kafka_settings(found.get("settings", {}))
        if self.failures or not (brokers and self.name):
            return None
        inherited = self._configuration.table("defaults", "sources", "kafka").get("retention")
        inherited = inherited or self._configuration.table("defaults").get("managed_source_ttl")
        return KafkaSource(
            **self._declared(),
            broker_list=brokers,
            topic=found["topic"],
            mode=found["replay_boundary"]["mode"],
            consumer_group=found.get("consumer_group"),
            ttl=found.get("ttl", found.get("retention", inherited)) or None,
            settings=settings,
            secret_keys=tuple(secrets),
            secrets=lambda: {key: str(value) for key, value in read_together(secrets).items()},
            freshness=self._freshness(found),
        )

    def _name_by_macro(self, topic: str) -> None:
        macro = self._configuration.table("defaults", "sources", "kafka").get("naming_macro")
        if macro is None:
            return self.refuse(
                (), "needs `name`", "Add `name`, or set `defaults.sources.kafka.naming_macro`."
            )
        try:
            name = self._name_source(self._configuration.settings, macro, topic)
            self.name = values.plain_name(name)
        except Invalid as invalid:
            self.refuse(
                (), f"is named {name!r} by the macro `{macro}`, which {invalid.message}", invalid.hint
            )
        except StreamBuildError as error:
            for cause in error.diagnostics:
                reason = f"{cause.location}: {cause.message}" if cause.file else cause.message
                self.refuse((), f"cannot be named by the macro `{macro}`: {reason.rstrip('.')}", cause.hint)
        return None

    def _brokers(self, found: dict[str, Any]) -> str | None:
        configuration = self._configuration
        inherited = configuration.project.written("defaults", "kafka_broker_list")
        if self._written.get("broker_list") is None and inherited is None:
            hint = f"Add `broker_list`, or set `kafka_broker_list` under [defaults] in {keys.PROJECT_FILE}."
            self.refuse((), "names no broker", hint)
        listed = found.get("broker_list", configuration.table("defaults").get("kafka_broker_list"))
        sandbox = configuration.settings.sandbox
        # The sandbox puts its own broker in place of this one.
        return read_now(listed, may_be_missing=sandbox) or ("sandbox" if sandbox else None)

    def _kafka_settings(self, written: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, secrets = {}, {}
        project = self._configuration.settings
        for key, value in written.items():
            try:
                kafka_security.check_name(key)
                if owner := IDENTITY_SETTINGS.get(key.lower()):
                    raise Invalid("may not be set here", f"Use the source's own `{owner}` key.")
                if is_secret(key):
                    secrets[key] = value
                elif (value := read_now(value, may_be_missing=project.sandbox)) is not None:
                    settings[key] = kafka_security.checked_value(key, values.setting(value), project.root)
            except Invalid as invalid:
                self.refuse(("settings", key), invalid.message, invalid.hint)
        if settings.get("kafka_handle_error_mode", "stream") != "stream":
            hint = "Remove it. In any other mode, a message that cannot be read would not land."
            self.refuse(("settings", "kafka_handle_error_mode"), "must be `stream`", hint)
        return settings, secrets

    def _adopted(self, found: dict[str, Any]) -> Source | None:
        boundary = found.get("replay_boundary", {})
        roles = boundary.get("columns", {})
        if missing := [
            role for role in keys.ROLES_BY_MODE.get(boundary.get("mode"), ()) if role not in roles
        ]:
            message = f"needs {listing(missing, 'and')} in `{boundary['mode']}` mode"
            self.refuse(("replay_boundary", "columns"), message, "Map each role to a column of the table.")
        if self.failures:
            return None
        return AdoptedSource(
            **self._declared(),
            table_name=found["table_name"],
            mode=boundary["mode"],
            roles=roles,
            freshness=self._freshness(found),
        )

    def _file(self, found: dict[str, Any]) -> Source | None:
        if "path" not in found:
            return None
        root = self._configuration.settings.root
        written = found["path"].replace("\\", "/")
        path = Path(os.path.realpath(root / written.replace("\0", "?")))
        file_format = _FORMATS.get(Path(written).suffix.lower())
        if not path.is_relative_to(os.path.realpath(root)):
            self.refuse(
                ("path",), "leads outside the project", "Copy the file into the project; no link will do."
            )
        elif not os.path.isfile(path):
            self.refuse(("path",), "names no file", "The path starts at the project's folder.")
        if file_format is None:
            self.refuse(("path",), "has an unknown format", f"Use {listing(_FORMATS, 'or')}.")
            return None
        if file_format != "parquet" and not self._written.get("columns"):
            self.refuse(
                (), "needs `columns`", "Map each column's name to its type; only Parquet has its own."
            )
        columns = found.get("columns", {})
        if len({name.lower() for name in columns}) < len(columns):
            hint = "A file's header is matched in any letter case, so rename one."
            self.refuse(("columns",), "has names that differ only in letter case", hint)
        source = FileSource(
            **self._declared(),
            path=path,
            relative_path=written,
            format=file_format,
            columns=columns,
            encoding=found.get("encoding"),
        )
        if file_format == "parquet" and source.encoding:
            self.refuse(("encoding",), "does not apply to Parquet", "Remove it.")
        elif file_format != "parquet" and not self.failures:
            self._warn_of_doubtful_encoding(source)
        return source

    def _warn_of_doubtful_encoding(self, source: FileSource) -> None:
        try:
            found = find_encoding(source.path)
        except OSError:
            # The commands that load the file report this.
            return
        path = source.relative_path
        if found.guessed_at and not (source.encoding or found.has_utf8):
            name = found.name.replace("cp", "windows-")
            message = (
                f"Line {found.guessed_at} of {path} is not UTF-8. Reading the file as {name} is a guess."
            )
            hint = (
                f"If that is right, add `encoding: {name}` to the source. "
                "If not, give its real encoding, such as `encoding: windows-1250`, or save it as UTF-8."
            )
        elif found.name == "utf-8" and found.has_utf8 and source.encoding not in (None, "utf-8"):
            message = f"{path} looks like UTF-8, but is read as {source.encoding}, which would garble it."
            hint = "If the file was saved as UTF-8, remove `encoding` from the source."
        else:
            return
        document = self._document
        document.problems.warn(message, document.file, *document.position((*self.path, "path")), hint)

    def _postgres(self, found: dict[str, Any]) -> Source | None:
        found.setdefault("password_env", None)
        return None if self.failures else PostgresSource(**found | self._declared())
