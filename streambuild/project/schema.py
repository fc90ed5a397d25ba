"""Checks nested configuration against a description of its keys.

A rule is a function that converts one value or raises `Invalid`, a dict from key to rule, or one
of the classes here.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from streambuild.errors import did_you_mean
from streambuild.frozen import frozen
from streambuild.project.secrecy import masked_key

KeyPath: TypeAlias = tuple[str | int, ...]
Convert: TypeAlias = Callable[[Any], Any]
Rule: TypeAlias = "Convert | Mapping[str, Rule] | Record | Each | ListOf | Lazy | NoEffect | Tolerated"


class Invalid(Exception):
    """`message` continues a sentence that starts with the key. It never quotes the value."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        self.message, self.hint = message, hint


@frozen
class Record:
    """A table of keys that is valid only if all of them are. `build` gets them as keyword arguments."""

    keys: Mapping[str, Rule]
    required: tuple[str, ...]
    build: Callable[..., Any] = dict
    # `false` may stand in for the table.
    optional: bool = False


@frozen
class Each:
    """A table whose keys the author chooses."""

    value: Rule
    key: Convert = str


@frozen
class ListOf:
    item: Rule


@frozen
class Lazy:
    """A value whose variables are not read until it is needed."""

    convert: Convert


class NoEffect:
    """A key that is accepted and ignored."""


@frozen
class Tolerated:
    """A key that once had no effect, and took any value. One that is invalid is still only ignored."""

    convert: Convert


class Checker:
    """Gives the valid part of a value, and reports the rest. Invalid values come back as None."""

    def __init__(self, report: Callable[[KeyPath, str, str | None], None]) -> None:
        self.report = report
        self.failures = 0
        self.ignored: list[KeyPath] = []

    def check(self, value: Any, rule: Rule, path: KeyPath = ()) -> Any:
        try:
            return self.apply(value, rule, path)
        except Invalid as invalid:
            self.fail(path, f"{describe(path)} {invalid.message}.", invalid.hint)
            return None

    def fail(self, path: KeyPath, message: str, hint: str | None) -> None:
        self.failures += 1
        self.report(path, message, hint)

    def unknown_key(self, path: KeyPath, known: Mapping[str, Rule]) -> None:
        hint = did_you_mean(str(path[-1]), known) or f"The keys here are {listing(known, 'and')}."
        self.fail(path, f"Unknown key {describe(path)}.", hint)

    def require(self, value: Mapping[str, Any], rule: Record, path: KeyPath) -> None:
        # A misspelt key has been reported already, and is not missing as well.
        misspelt = [key for key in value if key not in rule.keys]
        missing = [key for key in rule.required if value.get(key) is None]
        if missing := [key for key in missing if not (misspelt and did_you_mean(key, misspelt))]:
            names = listing(missing, "and")
            self.fail(path, f"{describe(path)} needs {names}.", f"Add {names}.")

    def apply(self, value: Any, rule: Rule, path: KeyPath) -> Any:
        if callable(rule):
            return rule(value)
        if isinstance(rule, NoEffect):
            self.ignored.append(path)
            return None
        if isinstance(rule, Tolerated):
            try:
                return rule.convert(value)
            except Invalid:
                return self.apply(value, NoEffect(), path)
        if isinstance(rule, Record):
            return self._record(value, rule, path)
        if isinstance(rule, Mapping):
            return self._table(value, rule, path)
        if isinstance(rule, Each):
            checked = {
                name: self.check(item, rule.value, (*path, name))
                for name, item in _as_table(value).items()
                if self.check(name, rule.key, (*path, name)) is not None
            }
            return {name: item for name, item in checked.items() if item is not None}
        if isinstance(rule, ListOf):
            if not isinstance(value, list | tuple):
                raise Invalid("must be a list", "Put its items in square brackets.")
            items = (self.check(item, rule.item, (*path, index)) for index, item in enumerate(value))
            return tuple(item for item in items if item is not None)
        return rule.convert(value)

    def _table(self, value: Any, keys: Mapping[str, Rule], path: KeyPath) -> dict[str, Any]:
        valid = {}
        for key, item in _as_table(value).items():
            if key not in keys:
                self.unknown_key((*path, key), keys)
            elif item is not None and (checked := self.check(item, keys[key], (*path, key))) is not None:
                valid[key] = checked
        return valid

    def _record(self, value: Any, rule: Record, path: KeyPath) -> Any:
        if rule.optional and value is False:
            return False
        if rule.optional and not isinstance(value, Mapping):
            raise Invalid("must be a table of keys, or false", f"It needs {listing(rule.required, 'and')}.")
        before = self.failures
        valid = self._table(value, rule.keys, path)
        self.require(value, rule, path)
        if self.failures > before or not valid.keys() >= set(rule.required):
            return None
        return rule.build(**valid)


def _as_table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Invalid("must be a table of keys and values", "Nest its keys under it.")
    return value


def describe(path: KeyPath) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{masked_key(part)}" for part in path)
    return f"`{text.removeprefix('.')}`" if path else "The file"


def listing(words: Iterable[str], conjunction: str) -> str:
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
