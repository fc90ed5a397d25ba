"""Writes model headers and source files, for the commands that generate a project's files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from streambuild.sql.quoting import identifier
from streambuild.sql.references import NOT_AN_ALIAS

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Bare, these would be read as a keyword or a constant.
_RESERVED = NOT_AN_ALIAS | {
    *(
        "AND",
        "OR",
        "NOT",
        "IN",
        "IS",
        "LIKE",
        "ILIKE",
        "BETWEEN",
        "CASE",
        "WHEN",
        "THEN",
        "ELSE",
        "END",
        "BY",
    ),
    *("NULL", "TRUE", "FALSE", "INF", "NAN", "INTERVAL", "DISTINCT", "TOP", "DIV", "MOD", "REGEXP", "CAST"),
}
_LONGEST_LINE = 100


class Word(str):
    """A header value that needs no quotes, such as `forward_only`."""


def model_file(header: Mapping[str, Any], select: str) -> str:
    """Keys with an empty value are left out, except `order_by`, whose default is not empty."""
    entries = "".join(
        f"  {_entry(*entry, '  ')},\n" for entry in header.items() if entry[1] or entry[0] == "order_by"
    )
    return f"MODEL (\n{entries});\n\n{select.strip()}\n"


def source_file(entry: Mapping[str, Any]) -> str:
    import yaml

    class Indenting(yaml.SafeDumper):
        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, False)

    given = {key: value for key, value in entry.items() if value}
    return yaml.dump({"sources": [given]}, Dumper=Indenting, sort_keys=False, allow_unicode=True, width=1000)


def verbatim(text: str) -> str:
    """For a TOML or YAML value, in which `${` would start a variable."""
    return text.replace("${", "$${")


def name_in_sql(name: str) -> str:
    return name if _WORD.fullmatch(name) and name.upper() not in _RESERVED else identifier(name)


def plain_name(text: str) -> str:
    """A name that a source, a file and a selector can all have."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")
    return name if _WORD.fullmatch(name) else f"t_{name}".rstrip("_")


def _entry(key: str, value: Any, indent: str) -> str:
    key = key if _WORD.fullmatch(key) else _quoted(key)
    line = f"{key} {_value(value)}"
    is_nested = isinstance(value, Mapping) and any(isinstance(each, Mapping) for each in value.values())
    if isinstance(value, Mapping) and (is_nested or len(indent + line) > _LONGEST_LINE):
        inner = "".join(f"{indent}  {_entry(*entry, indent + '  ')},\n" for entry in value.items())
        return f"{key} (\n{inner}{indent})"
    return line


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"({', '.join(_entry(*entry, '') for entry in value.items())})"
    if isinstance(value, str):
        return value if isinstance(value, Word) else _quoted(value)
    if isinstance(value, Sequence):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower()


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
