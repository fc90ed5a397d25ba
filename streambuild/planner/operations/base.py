"""What every operation has, and the simplest one: a statement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

from streambuild.frozen import frozen
from streambuild.sql.ddl import in_parallel
from streambuild.sql.secrets import Reveal, hidden

ParallelGroup: TypeAlias = Literal["tables", "views", "marks", "drops", "swaps"]


class Operation(ABC):
    @abstractmethod
    def script(self) -> Iterator[str]:
        """Comments, and each statement that it may send to change something, in order."""


@frozen
class Statement(Operation):
    sql: str
    # In a journal: repeat it only while the relation of this name is the one it was at the commit.
    guard: str | None = None
    # The model or source to blame if it fails.
    file: str | None = None
    # It may take long and touches only scaffolding, so it is killed when the run stops.
    slow: bool = False
    # Its failure is only a warning.
    may_fail: bool = False
    # Writes it again with the secrets that `sql` hides.
    with_secrets: Callable[[Reveal], str] | None = None
    # In a switch: send it and the next as one statement. A journal repeats them one by one.
    with_next: bool = False
    settings: Mapping[str, int] | None = None
    # Neighbours with the same value here need no order among them, and may be sent in one request.
    parallel_group: ParallelGroup | None = None
    # In a switch: it drops or creates this view, and is left out if the view turns out to be unchanged.
    renews: str | None = None

    @classmethod
    def secret(cls, write: Callable[[Reveal], str], file: str | None = None) -> "Statement":
        return cls(write(hidden), file=file, with_secrets=write)

    def script(self) -> Iterator[str]:
        if self.renews:
            yield comment(f"Unless {self.renews} is unchanged")
        yield f"{self.sql};"


@frozen
class Deferred:
    """A statement with a hole, for SQL that is known only when it runs."""

    # What belongs in the hole, in words.
    what: str
    # Takes the SQL for the hole.
    write: Callable[[str], str]

    @property
    def shown(self) -> str:
        return f"{self.write(hole(self.what))};"


def hole(what: str) -> str:
    return "{{" + what + "}}"


def comment(text: str) -> str:
    return "\n".join(f"-- {line}".rstrip() for line in text.splitlines())


def script_of(operations: Iterable[Operation]) -> Iterator[str]:
    for operation in operations:
        yield from operation.script()


def joined(statements: Iterable[Statement]) -> Iterator[Statement]:
    """With one thread, the server runs the parts of a PARALLEL WITH in their order."""
    waiting: list[str] = []
    for statement in statements:
        waiting.append(statement.sql)
        if not statement.with_next:
            sql = in_parallel(waiting)
            yield Statement(sql, settings={"max_threads": 1}) if len(waiting) > 1 else statement
            waiting = []
