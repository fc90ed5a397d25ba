"""A parsed TOML or YAML file that knows where each of its keys stands."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from streambuild.project.limits import MAX_DEPTH
from streambuild.project.problems import Problems
from streambuild.project.schema import KeyPath

Positions: TypeAlias = Mapping[KeyPath, tuple[int, int]]


@dataclass(eq=False)
class Document:
    file: str
    data: Any
    problems: Problems
    # Called only when a position is wanted, which for a valid TOML file is seldom.
    find_positions: Callable[[], Positions] = dict
    # Keys that were accepted and have no effect.
    ignored: list[KeyPath] = field(default_factory=list)

    @cached_property
    def _positions(self) -> Positions:
        return self.find_positions()

    def position(self, path: KeyPath) -> tuple[int, int]:
        """Line and column of the key, or of the nearest key above it that is written out."""
        while path and path not in self._positions:
            path = path[:-1]
        return self._positions.get(path, (1, 1))

    def error(self, path: KeyPath, message: str, hint: str | None) -> None:
        self.problems.error(message, self.file, *self.position(path), hint)
        if self.problems.is_full(self.file):
            self.problems.raise_errors()

    def conceal(self, path: KeyPath) -> None:
        self.problems.conceal(self.file, self.position(path)[0])

    def written(self, *path: str | int) -> Any:
        """The value as written, unchecked; None if there is none."""
        value = self.data
        for part in path:
            if isinstance(value, list) and isinstance(part, int):
                value = value[part]
            else:
                value = value.get(part) if isinstance(value, dict) else None
        return value


def leaves(value: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Every innermost value, with its path. It goes no deeper than one level past the depth limit."""
    pending: list[tuple[KeyPath, Any]] = [((), value)]
    while pending:
        path, value = pending.pop()
        if not value or not isinstance(value, dict | list) or len(path) > MAX_DEPTH:
            yield path, value
        else:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending.extend(((*path, key), item) for key, item in items)
