"""Sends the lines of a file to a source's topic, in the source's format."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streambuild.actions.sources import managed_source
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.project.encoding import find_encoding
from streambuild.project.sources import KafkaSource
from streambuild.warehouse import topics
from streambuild.warehouse.serializers import Serializer, Unfit, serializer
from streambuild.workspace import Workspace

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LINES_AT_ONCE = 1000


class _Line(NamedTuple):
    number: int
    text: str


def count_messages(source: KafkaSource, file: Path) -> int:
    return sum(1 for _ in _lines(source, file))


def on_one_topic(source: KafkaSource, topic: str | None) -> KafkaSource:
    if (topic or source.topic) not in source.topics:
        problem = f"does not read {topic}" if topic else "reads several topics"
        raise StreamBuildError(
            f"The source `{source.name}` {problem}.", f"Give --topic with one of these: {source.origin}."
        )
    return replace(source, topic=topic or source.topic)


def produce(workspace: Workspace, name: str, file: Path, topic: str | None = None) -> int:
    """Reads the whole file first, so that a bad line is found before any is sent."""
    source = on_one_topic(managed_source(workspace, name), topic)
    count_messages(source, file)
    if not (source.decoding.columns and _takes_json(source, file)):
        return topics.produce(source, (line.text.encode() for line in _lines(source, file)))
    with serializer(source, source.topic, lambda: workspace.clients[0]) as serialize:
        for _ in _serialized(source, file, serialize):
            pass
        return topics.produce(source, _serialized(source, file, serialize))


def _takes_json(source: KafkaSource, file: Path) -> bool:
    return file.suffix.lower() in _JSON_SUFFIXES if source.format == "CSV" else source.format != "RawBLOB"


def _serialized(source: KafkaSource, file: Path, serialize: Serializer) -> Iterator[bytes | None]:
    """The line `null` gives a tombstone."""
    lines = _lines(source, file)
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        valued = [line for line in batch if line.text != "null"]
        messages = iter(
            _serialize_batch(file, valued, serialize, needs_objects=source.format != "JSONEachRow")
        )
        yield from (None if line.text == "null" else next(messages) for line in batch)


def _serialize_batch(
    file: Path, lines: list[_Line], serialize: Serializer, *, needs_objects: bool
) -> list[bytes]:
    try:
        if needs_objects and not all(line.text.startswith("{") for line in lines):
            raise Unfit("it is not a JSON object")
        return serialize([line.text for line in lines]) if lines else []
    except Unfit as unfit:
        if (half := len(lines) // 2) == 0:
            message = f"This line does not fit the source: {str(unfit).rstrip('.')}."
            number, text = lines[0]
            raise ProjectError(
                [Diagnostic(message, str(file), number, None, "Nothing was sent.", text[:200])]
            ) from None
    halves = (lines[:half], lines[half:])
    return [
        each
        for part in halves
        for each in _serialize_batch(file, part, serialize, needs_objects=needs_objects)
    ]


def _lines(source: KafkaSource, file: Path) -> Iterator[_Line]:
    takes_json, header = _takes_json(source, file), [column.name for column in source.decoding.columns]
    try:
        found = find_encoding(file)
        # Messages cannot be taken back, so nothing is sent on a guess.
        with file.open(encoding=found.name if found.has_mark else "utf-8") as lines:
            for number, line in enumerate(lines, 1):
                if not (text := line.lstrip("\ufeff").strip()):
                    continue
                if takes_json:
                    _require_json(text, file, number)
                    yield _Line(number, text)
                elif number > 1 or [name.strip('" ') for name in text.split(",")] != header:
                    yield _Line(number, line.lstrip("\ufeff").rstrip("\n"))
    except UnicodeError:
        raise StreamBuildError(f"{file} is not UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise StreamBuildError(f"Cannot read {file}: {error.strerror}.") from None


def _require_json(text: str, file: Path, number: int) -> None:
    try:
        # As text, since Python refuses to convert a number of many digits.
        json.loads(text, parse_int=str, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        hint = "The file must be JSON Lines: one whole message on each line. Nothing was sent."
        cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        column = getattr(error, "colno", None)
        raise ProjectError(
            [Diagnostic(f"This line is not JSON: {cause}.", str(file), number, column, hint, text[:200])]
        ) from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
