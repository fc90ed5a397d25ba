"""A mark says what a relation is. It is the relation's COMMENT, so it moves and vanishes with it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

from streambuild.catalog import details
from streambuild.catalog.definition import Definition, Kept
from streambuild.catalog.details import Details
from streambuild.catalog.shapes import Column, Dictionary, Storage
from streambuild.catalog.sinks import SinkDetails
from streambuild.catalog.spans import Span
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen

# Covers marks, journals, deployment records and run history alike.
FORMAT_VERSION = 2

# The role `gate` is that of a relay.
Role: TypeAlias = Literal[
    "kafka", "landing", "ingest", "retired", "gate", "stream", "tally", "lookup", "postgres",
    "model", "feed", "stable", "distributed", "deployment", "lock", "history", "work", "progress", "removals",
    "entries", "sink", "hooks", "pipe",
]  # fmt: skip
_DETAILS: Mapping[str, type[Details]] = {
    "kafka": details.ConsumerDetails,
    "landing": details.LandingDetails,
    "ingest": details.IngestDetails,
    "progress": details.ProgressDetails,
    "removals": details.RemovalDetails,
    "stream": details.StreamDetails,
    "tally": details.TallyDetails,
    "lookup": details.FileDetails,
    "postgres": details.PostgresDetails,
    "feed": details.FeedDetails,
    "entries": details.EntriesDetails,
    "pipe": details.FeedDetails,
    "stable": details.StableDetails,
    "distributed": details.DistributedDetails,
    "deployment": details.Deployment,
    "lock": details.LockDetails,
    "work": details.CatchDetails,
    "sink": SinkDetails,
}
D = TypeVar("D", bound=Details)
T = TypeVar("T")


@frozen
class Mark:
    project: str
    role: Role
    name: str
    deployment: str | None = None
    definition: Definition | None = None
    details: Details | None = None

    @cached_property
    def comment(self) -> str:
        stored = {key: value for key, value in _fields_of(self).items() if value is not None}
        return json.dumps(
            {"streambuild": FORMAT_VERSION, **stored}, separators=(",", ":"), default=_fields_of
        )

    def details_as(self, kind: type[D]) -> D:
        """Blank for the mark of another role."""
        return self.details if isinstance(self.details, kind) else kind()

    @classmethod
    def parse(cls, comment: str, relation: str) -> "Mark | None":
        """None for a comment that someone else wrote."""
        if not comment.startswith('{"streambuild":'):
            return None
        try:
            stored = json.loads(comment)
            require_readable(stored["streambuild"], relation)
            kind = _DETAILS.get(stored["role"], Details)
            return _read(cls, stored, definition=_read_definition, details=lambda found: _read(kind, found))
        except (ValueError, TypeError, KeyError, AttributeError):
            return None


def require_readable(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise StreamBuildError(
            f"{what} was written by a newer StreamBuild (format {version}; this one reads {FORMAT_VERSION}).",
            "Upgrade StreamBuild. Nothing was changed.",
        )


def _fields_of(record: Any) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _read_definition(stored: Mapping[str, Any]) -> Definition:
    return _read(
        Definition,
        stored,
        columns=lambda columns: tuple(_read(Column, column) for column in columns),
        storage=lambda storage: _read(Storage, storage),
        dictionary=lambda dictionary: _read(Dictionary, dictionary),
        kept=lambda kept: _read(
            Kept, kept, current=lambda spans: tuple(map(Span._make, spans)), computed=Span._make
        ),
    )


def _read(kind: type[T], stored: Mapping[str, Any], **readers: Callable[[Any], object]) -> T:
    """Passes over the fields that this release does not know: the relation is ours all the same."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(
        **{
            name: None if value is None else readers.get(name, _frozen)(value)
            for name, value in stored.items()
            if name in known
        }
    )


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
