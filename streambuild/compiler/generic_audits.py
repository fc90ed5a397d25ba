"""A generic audit: a query with `@p` for raw text and `@'p'` for quoted literals."""

import re
from collections.abc import Mapping
from typing import Any

from streambuild.compiler.file_text import Edit, FileText
from streambuild.compiler.model_header import one_or_more
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.header import Tagged
from streambuild.sql.lexer import key_at, tokenize
from streambuild.sql.quoting import literal

_PARAMETER = re.compile(r"@(?:'(?P<quoted>\w+)'|(?P<raw>[^\W\d]\w*))")


def _item(value: Any) -> Any:
    if isinstance(value, Tagged) and not value.options:
        return f"{value.word}()"
    return value if value is None else values.scalar(value)


argument = one_or_more(_item)


@frozen
class Template:
    file_text: FileText
    # The keys of the template's own header, which are the defaults for each use of it.
    keys: Mapping[str, Any]
    holes: list[re.Match[str]]
    # Holes that stay as they are when no argument has their name, such as the start of a macro call.
    optional: frozenset[int]

    @classmethod
    def read(cls, file_text: FileText, keys: Mapping[str, Any]) -> "Template":
        text, tokens = file_text.text, tokenize(file_text.text)
        holes: list[re.Match[str]] = []
        optional = set()
        for index, token in enumerate(tokens):
            in_reference = key_at(tokens, index - 2) in ("__REF", "__SOURCE")
            if token.key == "@" and (hole := _PARAMETER.match(text, token.start)):
                holes.append(hole)
            elif token.kind in ("macro", "quoted") or (token.kind == "string" and in_reference):
                found = list(_PARAMETER.finditer(text, token.start, token.end))
                holes += found
                optional |= {hole.start() for hole in found if not in_reference}
        return cls(file_text, keys, holes, frozenset(optional))

    @property
    def parameters(self) -> list[str]:
        return [_name(hole) for hole in self.holes]

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys(_name(hole) for hole in self.holes if hole.start() not in self.optional))

    def fill(self, arguments: Mapping[str, Any], user: str) -> FileText:
        edits = []
        for hole in self.holes:
            if (value := arguments.get(_name(hole))) is not None:
                items = value if isinstance(value, tuple) else (value,)
                texts = (item if hole["raw"] and isinstance(item, str) else literal(item) for item in items)
                edits.append(Edit(hole.start(), hole.end(), ", ".join(texts), user))
        return self.file_text.edited(edits)


def _name(hole: re.Match[str]) -> str:
    return hole["raw"] or hole["quoted"]
