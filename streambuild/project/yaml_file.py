"""Reads YAML from the parser's events, to keep positions and refuse what PyYAML lets through."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from streambuild.project.document import Document, leaves
from streambuild.project.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_VALUES, MOVE_DATA_OUT, TOO_MANY_VALUES
from streambuild.project.pasted_text import pasted_character_hint
from streambuild.project.problems import Problems
from streambuild.project.schema import KeyPath
from streambuild.project.secrecy import masked_key

_WORDS = (
    dict.fromkeys(("", "~", "null"))
    | dict.fromkeys(("true", "yes", "on"), True)
    | dict.fromkeys(("false", "no", "off"), False)
)


class _Refusal(Exception):
    def __init__(self, event: Any, message: str, hint: str) -> None:
        self.position, self.message, self.hint = _position(event), message, hint


def parse_yaml(relative: str, text: str, problems: Problems) -> Document | None:
    builder = _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), relative, problems)
    try:
        return Document(relative, builder.document(), problems, lambda: builder.positions)
    except _Refusal as refusal:
        problems.error(refusal.message, relative, *refusal.position, refusal.hint)
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or a line with no colon is noticed only further down.
        mark = error.context_mark if "scanning" in (error.context or "") else error.problem_mark
        line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
        hint = "Indent with spaces, line up the keys, and quote values that hold `: `, `#` or brackets."
        # libyaml looks ahead, so its own, higher limit may be met first.
        if "nesting depth" in (error.problem or ""):
            hint = f"Values may be nested {MAX_DEPTH} deep. Flatten them."
        hint = pasted_character_hint(text, line) or hint
        problems.error(f"Invalid YAML: {error.problem}.", relative, line, column, hint)
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        problems.error("Invalid YAML: it holds a control character.", relative, line, hint="Remove it.")
    return None


class _Builder:
    def __init__(self, events: Iterator[Any], file: str, problems: Problems) -> None:
        self.positions: dict[KeyPath, tuple[int, int]] = {}
        self._events, self._file, self._problems = events, file, problems
        self._anchors: dict[str, Any] = {}
        self._values = self._aliased = self._aliased_text = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self._events)
                # A `---` with nothing after it hides nothing.
                if isinstance(first, yaml.ScalarEvent) and not first.value:
                    self._count(first)
                    continue
                if data is not None:
                    hint = "Remove the `---` and keep one `sources` list, or start another file."
                    raise _Refusal(event, "A second YAML document starts here.", hint)
                data = self._value(first, ())
        return data

    def _count(self, event: Any) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _Refusal(event, TOO_MANY_VALUES, MOVE_DATA_OUT)

    def _value(self, event: Any, path: KeyPath) -> Any:
        self._count(event)
        if len(path) > MAX_DEPTH:
            raise _Refusal(event, f"Values are nested more than {MAX_DEPTH} deep.", "Flatten them.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _Refusal(event, "YAML tags are not supported.", "Quote a value that starts with `!`.")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _plain(event.value)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        else:
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                self.positions[(*path, len(value))] = _position(item)
                value.append(self._value(item, (*path, len(value))))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, event: Any, path: KeyPath) -> Any:
        if event.anchor not in self._anchors:
            hint = "Define its `&anchor` above it, or quote a value that starts with `*`."
            raise _Refusal(event, "This alias refers to no earlier anchor.", hint)
        value = self._anchors[event.anchor]
        for inner, leaf in leaves(value):
            self._aliased += 1
            self._aliased_text += len(leaf) if isinstance(leaf, str) else 0
            if self._aliased_text > MAX_FILE_BYTES:
                message = f"Aliases expand to more than {MAX_FILE_BYTES // 2**20} MiB of text."
                raise _Refusal(event, message, "Use them for short values.")
            if self._aliased > MAX_VALUES or len(path) + len(inner) > MAX_DEPTH:
                message = f"Aliases expand to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels."
                raise _Refusal(event, message, "Do not nest aliases in one another.")
        return value

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _Refusal(key, "A key must be plain text.", "Quote a value that starts with a bracket.")
            inner = (*path, key.value)
            if key.value in own:
                hint = f"It is first set on line {self.positions[inner][0]}. Remove one."
                self._problems.error(
                    f"Duplicate key `{masked_key(key.value)}`.", self._file, *_position(key), hint
                )
            self.positions[inner] = _position(key)
            own[key.value] = self._value(next(self._events), inner)
            if key.value == "<<" and not all(isinstance(item, dict) for item in _as_list(own["<<"])):
                raise _Refusal(key, "`<<` merges only mappings.", "Point it at the anchor of a mapping.")
        for merged in _as_list(own.pop("<<", [])):
            own = merged | own
        return own


def _plain(text: str) -> Any:
    """Unlike YAML 1.1, keeps `007`, `1.10`, `12:30` and dates as the author typed them."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", text):
        return int(text)
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and repr(float(text)) == text:
        return float(text)
    return text


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _position(event: Any) -> tuple[int, int]:
    return event.start_mark.line + 1, event.start_mark.column + 1
