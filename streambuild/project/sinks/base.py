"""The questions that every kind of sink answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, ClassVar, Self

from streambuild.catalog import Storage
from streambuild.catalog.sinks import Shape
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.schema import Invalid, Record, Rule
from streambuild.project.sources.entry import Entry
from streambuild.sql.ddl import table_body
from streambuild.sql.outbox import Pace
from streambuild.sql.secrets import Reveal


def column_names(value: Any) -> tuple[str, ...]:
    names = tuple(map(values.text, value if isinstance(value, list) else [value]))
    if not names or len(set(names)) < len(names):
        raise Invalid("must name one column or more, each once", "Write it like this: [order_id, day].")
    return names


COMMON_KEYS: dict[str, Rule] = {
    "name": values.plain_name,
    "kind": values.text,
    "model": values.text,
    "columns": column_names,
    "enabled": values.flag,
}


@frozen(kw_only=True)
class BaseSink(ABC):
    # Its `kind` in a sink file, and the keys that it takes there.
    kind: ClassVar[str]
    keys: ClassVar[Record]
    # The engine that writes to its destination, and the privilege to use that.
    engine: ClassVar[str]
    privilege: ClassVar[str]

    name: str
    file: str
    line: int
    model: str
    # Empty for all of the model's columns.
    columns: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    enabled: bool = True
    # In the sandbox, a local table takes the place of a destination that the sandbox lacks.
    stands_in: bool = False
    # The line of each key in the file.
    lines: Mapping[str, int] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        """Makes the sink from the valid keys of an entry. Any mistake is reported on the entry."""
        fields = cls.convert(entry, found)
        lines = {key: entry.line_of(key) for key in entry.written}
        return None if entry.failures else cls(**fields | entry.declared, lines=lines)

    @classmethod
    def convert(cls, entry: Entry, found: dict[str, Any]) -> dict[str, Any]:
        """The fields that its keys give."""
        return found

    @property
    @abstractmethod
    def address(self) -> str:
        """Where its rows go, such as "the topic orders"."""

    @property
    @abstractmethod
    def guarantee(self) -> str:
        """What the destination can rely on, as a plan states it."""

    @abstractmethod
    def remote_table(self, shape: Shape, suffix: str, reveal: Reveal) -> str:
        """The columns and engine of the table that writes to the destination."""

    @abstractmethod
    def read_secrets(self) -> Mapping[str, str]:
        """Reads its secrets from the environment. Call it only to connect. Raises StreamBuildError."""

    @property
    def pace(self) -> Pace:
        return Pace()

    @property
    def destination(self) -> str:
        return f"a table in the sandbox, in place of {self.address}" if self.stands_in else self.address

    def stand_in_storage(self, shape: Shape) -> Storage:
        return Storage()

    def link(self, shape: Shape, suffix: str, reveal: Reveal) -> str:
        """The definition of the table that rows are delivered to. `suffix` is unique to that table."""
        if self.stands_in:
            return table_body(shape.delivered, self.stand_in_storage(shape))
        return self.remote_table(shape, suffix, reveal)

    def in_sandbox(self, broker: str) -> Self:
        return replace(self, stands_in=True)
