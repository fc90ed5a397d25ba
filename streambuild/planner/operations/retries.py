"""Decoding the messages that were set aside again, and passing on those that now decode."""

from collections.abc import Callable, Iterator, Sequence

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, Statement, comment, hole
from streambuild.sql.secrets import Reveal, hidden


@frozen(kw_only=True)
class DecodeAgain(Operation):
    source: str
    # The table of the numbered messages.
    waiting: str
    # Takes messages, each a number and its bytes, and gives a SELECT that decodes them.
    select: Callable[[Sequence[tuple[int, bytes]]], str]
    # Takes that SELECT, and gives the statement that keeps its rows.
    insert: Callable[[str, Reveal], str]

    def script(self) -> Iterator[str]:
        yield comment("Decode them batch by batch. A batch that fails is divided, down to one message")
        yield f"{self.insert(hole('the messages of the batch, each read by format()'), hidden)};"


@frozen(kw_only=True)
class PassOn(Operation):
    """Inserts the decoded rows into the landing table, whose views then give them to the models."""

    source: str
    landing: str
    # The table of the decoded rows, and a SELECT that gives them as the landing table has them.
    decoded: str
    rows: str
    insert: Statement

    def script(self) -> Iterator[str]:
        yield comment("Try the models on the decoded rows, and stop if one throws. Then pass the rows on")
        yield from self.insert.script()


@frozen(kw_only=True)
class ForgetDecoded(Operation):
    """Deletes each set-aside message that has also landed decoded."""

    # Counts those messages.
    count: str
    delete: Statement

    def script(self) -> Iterator[str]:
        yield comment("If any has now landed decoded, delete its set-aside copy")
        yield from self.delete.script()
