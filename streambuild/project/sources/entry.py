"""One item of a `sources` or `sinks` list, as its kind reads it."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from streambuild.project.document import Document
from streambuild.project.interpolation import DocumentChecker
from streambuild.project.schema import KeyPath, Record, Rule, describe, listing
from streambuild.project.settings import Settings

if TYPE_CHECKING:
    from streambuild.project.layers import Configuration

# Calls the naming macro, which gives a source's name from its topic.
NameSource = Callable[[Settings, str, str], str]


class Entry(DocumentChecker):
    """One source's entry, with the means to check it and to report its mistakes.

    All entries share `claims`, which maps each thing that only one source may use to the source that uses it.
    """

    def __init__(
        self,
        document: Document,
        index: int,
        configuration: "Configuration",
        name_source: NameSource,
        keys_by_kind: Mapping[str, Record],
        claims: dict[Hashable, str],
        noun: str = "source",
    ) -> None:
        super().__init__(document, configuration.variables)
        self.noun = noun
        self.path: KeyPath = (f"{noun}s", index)
        self.file, self.line = document.file, document.position(self.path)[0]
        self.name: str | None = None
        self.written = document.written(*self.path)
        self.configuration, self.name_source, self.claims = configuration, name_source, claims
        self._keys_by_kind = keys_by_kind

    @property
    def declared(self) -> dict[str, Any]:
        """The fields that every source has."""
        return {"name": self.name, "file": self.file, "line": self.line}

    def line_of(self, key: str) -> int:
        return self._document.position((*self.path, key))[0]

    def refuse(self, path: KeyPath, message: str, hint: str | None) -> None:
        path = (*self.path, *path)
        self.fail(path, f"{describe(path)} {message}.", hint)

    def warn(self, key: str, message: str, hint: str) -> None:
        self._document.problems.warn(message, self.file, *self._document.position((*self.path, key)), hint)

    def unknown_key(self, path: KeyPath, known: Mapping[str, Rule]) -> None:
        kinds = [kind for kind, rule in self._keys_by_kind.items() if path[-1] in rule.keys]
        if len(path) > len(self.path) + 1 or not kinds:
            return super().unknown_key(path, known)
        hint = f"Remove it: it is only for {listing(kinds, 'and')} {self.noun}s."
        return self.refuse(path[-1:], f"does not apply to a `{self.written['kind']}` {self.noun}", hint)
