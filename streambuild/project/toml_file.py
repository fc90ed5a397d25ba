"""Reads TOML, and finds the lines of its keys, which the parser does not keep."""

import re
from itertools import islice

import tomli

from streambuild.project.document import Document, Positions, leaves
from streambuild.project.files import read_text
from streambuild.project.limits import MAX_DEPTH, MAX_VALUES, MOVE_DATA_OUT, TOO_MANY_VALUES
from streambuild.project.pasted_text import pasted_character_hint
from streambuild.project.problems import Problems
from streambuild.project.schema import KeyPath

_TOKEN = r"""(?xs)
    \#[^\n]*
  | "{3}(?:[^\\]|\\.)*?"{3,5} | '{3}.*?'{3,5}
  | "(?:[^"\\]|\\.)*" | '[^']*'
  | [^\s\#"'\[\]{},=.]+ | [\n\[\]{},=]
"""
# Matches a string or a comment, or else the one separator that each key, list item and table has. It works on
# invalid TOML too.
_SEPARATOR = r"""(?xsm)
    \#[^\n]*
  | "{3}(?:[^\\"]++|\\.|"(?!""))*+"* | '{3}(?:[^']++|'(?!''))*+'*
  | "(?:[^"\\\n]++|\\.)*+"? | '[^'\n]*+'?
  | (?P<separator> = | ,(?![ \t]*+[\w"'.-]++[ \t]*+=) | ^[ \t]*+\[ )
"""
_HINTS = {
    "Invalid value": 'Put text in straight quotes, as in name = "shop"; write true and false in lower case.',
    "Cannot overwrite": "This key is set twice. Remove one.",
    "Cannot declare": "This table is declared twice. Merge the two.",
    "Unescaped": "Put text that holds backslashes in single quotes.",
    "Invalid hex": "Put text that holds backslashes in single quotes.",
}


def read_toml(relative: str, problems: Problems) -> Document | None:
    text = read_text(problems.root, relative, problems)
    if text is None:
        return None
    if _has_too_many_values(text):
        problems.error(TOO_MANY_VALUES, relative, hint=MOVE_DATA_OUT)
        return None
    try:
        data = tomli.loads(text)
        if any(len(path) > MAX_DEPTH for path, _ in leaves(data)):
            raise RecursionError
    except tomli.TOMLDecodeError as error:
        hint = next((hint for start, hint in _HINTS.items() if error.msg.startswith(start)), None)
        hint = hint or "Write `key = value` or `[table]` on each line, and close quotes and brackets."
        hint = pasted_character_hint(text, error.lineno) or hint
        problems.error(f"Invalid TOML: {error.msg}.", relative, error.lineno, error.colno, hint)
    except RecursionError:
        problems.error(f"Values are nested more than {MAX_DEPTH} deep.", relative, hint="Flatten them.")
    except ValueError:
        problems.error("A number has too many digits.", relative, hint="Put it in quotes.")
    else:
        return Document(relative, data, problems, lambda: _Scanner(text).positions())
    return None


def _has_too_many_values(text: str) -> bool:
    """Whether the file is over the limit. This is counted first, since the parser cannot stop part way."""
    separators = (found for found in re.finditer(_SEPARATOR, text) if found["separator"])
    return len(text) > MAX_VALUES and any(islice(separators, MAX_VALUES, None))


class _Scanner:
    """Walks text that is known to be valid TOML."""

    def __init__(self, text: str) -> None:
        self._found: dict[KeyPath, tuple[int, int]] = {}
        # Reversed, so that the next one is popped from the end.
        self._tokens: list[tuple[str, tuple[int, int]]] = []
        line, line_start = 1, 0
        for match in re.finditer(_TOKEN, text + "\n"):
            token = match.group()
            if token[0] != "#":
                self._tokens.append((token, (line, match.start() - line_start + 1)))
            if "\n" in token:
                line, line_start = line + token.count("\n"), match.start() + token.rindex("\n") + 1
        self._tokens.reverse()

    def positions(self) -> Positions:
        table: KeyPath = ()
        last_index: dict[KeyPath, int] = {}
        while self._tokens:
            if self._take("["):
                repeated = self._take("[")
                table = ()
                while not self._take("]"):
                    position = self._tokens[-1][1]
                    table = self._key_part(table)
                    if repeated and self._tokens[-1][0] == "]":
                        last_index[table] = last_index.get(table, -1) + 1
                    if table in last_index:
                        table = (*table, last_index[table])
                        self._found.setdefault(table, position)
                self._take("]")
            elif not self._take("\n"):
                self._entry(table)
        return self._found

    def _take(self, *choices: str) -> bool:
        found = self._tokens[-1][0] in choices
        if found:
            self._tokens.pop()
        return found

    def _key_part(self, path: KeyPath) -> KeyPath:
        token, position = self._tokens.pop()
        path = (*path, tomli.loads(f"key = {token}")["key"] if token[0] in "\"'" else token)
        self._found.setdefault(path, position)
        return path

    def _entry(self, path: KeyPath) -> None:
        while not self._take("="):
            path = self._key_part(path)
        self._value(path)

    def _value(self, path: KeyPath) -> None:
        if self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._entry(path)
        elif self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self._found[(*path, index)] = self._tokens[-1][1]
                    self._value((*path, index))
                    index += 1
        else:
            while self._tokens[-1][0] not in ("\n", ",", "]", "}"):
                self._tokens.pop()
