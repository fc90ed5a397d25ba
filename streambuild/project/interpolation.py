"""Checks a document while filling in its variables, and defers those that are read on connect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from streambuild.errors import Diagnostic, ProjectError
from streambuild.project.document import Document
from streambuild.project.schema import (
    Checker,
    Convert,
    Invalid,
    KeyPath,
    Lazy,
    NoEffect,
    Rule,
    describe,
)
from streambuild.project.variables import Missing, Runaway, Variables

Key = TypeVar("Key")


@dataclass(frozen=True, repr=False)
class Deferred:
    """A `Lazy` value that holds variables."""

    written: str
    convert: Convert
    variables: Variables
    document: Document
    path: KeyPath

    def read(self) -> Any:
        return self.convert(self.variables.expand(self.written, (self.document.file, self.path)))


class DocumentChecker(Checker):
    """Checks a document, and fills in its variables.

    Nothing is filled in without `variables`, or at a path for which `unused` is true.
    """

    def __init__(
        self,
        document: Document,
        variables: Variables | None = None,
        unused: Callable[[KeyPath], bool] = lambda path: False,
    ) -> None:
        super().__init__(document.error)
        self.ignored = document.ignored
        self._document, self._variables, self._unused = document, variables, unused

    def unknown_key(self, path: KeyPath, known: Mapping[str, Rule]) -> None:
        # The key may be a misspelt `password`, so its value must not show in the error.
        self._document.conceal(path)
        super().unknown_key(path, known)

    def apply(self, value: Any, rule: Rule, path: KeyPath) -> Any:
        variables = self._variables
        if not (variables and isinstance(value, str) and "${" in value) or isinstance(rule, NoEffect):
            return super().apply(value, rule, path)
        if self._unused(path):
            return None
        if isinstance(rule, Lazy):
            return Deferred(value, rule.convert, variables, self._document, path)
        # A `${...}` inside a variable's value is not filled in a second time.
        self._variables = None
        try:
            return super().apply(variables.expand(value, (self._document.file, path)), rule, path)
        except Runaway as runaway:
            self.fail(path, f"{describe(path)} {runaway.message}.", runaway.hint)
            raise ProjectError(self._document.problems.diagnostics) from None
        finally:
            self._variables = variables


def read_now(value: Any, *, may_be_missing: bool) -> Any:
    """Reads a value that may be deferred. Returns None if it cannot be read, and records why."""
    if not isinstance(value, Deferred):
        return value
    try:
        return value.read()
    except Invalid as invalid:
        if not (may_be_missing and isinstance(invalid, Missing)):
            value.document.error(value.path, f"{describe(value.path)} {invalid.message}.", invalid.hint)
        if isinstance(invalid, Runaway):
            value.document.problems.raise_errors()
        return None


def read_together(values: Mapping[Key, Any]) -> dict[Key, Any]:
    """Reads every deferred value, and raises one error for all that fail. The error quotes no line."""
    read, failures = dict(values), []
    for key, value in values.items():
        if isinstance(value, Deferred):
            try:
                read[key] = value.read()
            except Invalid as invalid:
                message = f"{describe(value.path)} {invalid.message}."
                position = value.document.position(value.path)
                failures.append(Diagnostic(message, value.document.file, *position, invalid.hint))
    if failures:
        raise ProjectError(dict.fromkeys(failures))
    return read
