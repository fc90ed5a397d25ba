"""What the operations of one step, on one shard, learn and leave for each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streambuild.errors import Diagnostic, ProjectError
from streambuild.executor.chunks import History
from streambuild.executor.run import Session
from streambuild.executor.stalls import Stalls
from streambuild.planner.steps import Step
from streambuild.warehouse.arrivals import thrower
from streambuild.warehouse.failures import ServerError


class StepRun:
    def __init__(self, session: Session, step: Step) -> None:
        self.session = session
        self.client = session.client
        self.ddl = session.ddl
        self.step = step
        self.stalls = Stalls(session, step.consumers)
        # Each source that is held, to the moment from which it is.
        self.held_since: dict[str, float] = {}
        # The views that no running insert can have missed.
        self.settled_views: set[str] = set()
        # Adopted source to the table of the rows that came during its last hold, if any did.
        self.missed: dict[str, str] = {}
        # Each a table and an id. A snapshot may be taken only of a table that has no other mutation.
        self.finished_mutations: set[tuple[str, str]] = set()
        # By the name of the input's table.
        self.history: defaultdict[str, History] = defaultdict(History)
        # Source to its rows by hour, as they stood at its snapshot.
        self.tallies: dict[str, Counter[int]] = {}
        self.left_out_redeliveries = False
        # Each refreshable view that was stopped, to when its next refresh was due.
        self.due: dict[str, int] = {}
        self.fell_behind = False
        # The tables that were found to hold no more than their successors.
        self.level_tables: set[str] = set()
        # The live views that the switch leaves in place.
        self.unchanged_views: set[str] = set()
        # Whether each Kafka source's consumer had been at work when this step last held it.
        self.consuming: dict[str, bool] = {}
        # The same step on every shard, this one included.
        self.peers = [self]
        # By model: the rows of the live tables, and of the shadows.
        self.row_counts: tuple[dict[str, int], dict[str, int]] | None = None
        self.until_the_end = ExitStack()

    def count(self, table: str) -> int:
        rows: int = self.client.value(f"SELECT count() FROM {self.ddl.name(table)}")
        return rows

    @contextmanager
    def blaming(self, file: str | None, line: int | None = None) -> Iterator[None]:
        """Puts a server's error down to the model whose view threw, or else to `file`."""
        try:
            yield
        except ServerError as error:
            if self.session.run.halt:
                raise self.session.run.halt from None
            file = self.step.files.get(thrower(error.message) or "", file)
            if file is None:
                raise
            raise ProjectError(
                [Diagnostic(error.summary, file, line, hint=error.diagnostics[0].hint)]
            ) from None
