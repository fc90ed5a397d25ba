"""How each kind of source is held, without losing a row or making a writer wait."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from streambuild.catalog import Column, Mark, Storage
from streambuild.catalog.details import CatchDetails
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement
from streambuild.planner.operations.deliveries import MISSED_NUMBER, Deliver
from streambuild.planner.operations.holds import (
    AwaitInserts,
    AwaitLull,
    AwaitOlderInserts,
    AwaitRest,
    Hold,
    IfConsuming,
    Release,
)
from streambuild.sql import landing, names, replay
from streambuild.sql.ddl import Ddl, column_list
from streambuild.sql.landing import INSERT_ID

FIRST_VERSION_WITH_STOP = (26, 7)
# The purposes of the work views that show how a consumer is held.
STOPPED = "stopped"
BLOCKER = "blocker"


@frozen
class SourceHold(ABC):
    ddl: Ddl
    source: str
    # The run whose work names it uses.
    run_id: str

    @abstractmethod
    def hold(self) -> Hold: ...

    @abstractmethod
    def release(self, *, is_first: bool = False) -> Release:
        """`is_first` for the release after a split, as against the one after the switch."""

    def work(self, purpose: str) -> str:
        return names.work(self.run_id, purpose, self.source)

    @property
    def _detach(self) -> Statement:
        return Statement(self.ddl.detach(names.feed(self.source)))

    @property
    def _attach(self) -> Statement:
        return Statement(self.ddl.attach(names.feed(self.source)))


@frozen
class ConsumerHold(SourceHold):
    """Stops the consumer first: a cycle that started as its view went would commit rows that land nowhere."""

    version: tuple[int, int]

    def hold(self) -> Hold:
        ddl, kafka, sink = self.ddl, names.kafka(self.source), self.work("sink")
        # The server does not say which tables are stopped, so this tells a heal which to start.
        note = ddl.create_view(self.work(STOPPED), "SELECT 1")
        # No cycle starts while one of the table's views has no target.
        create_sink = ddl.create_table(sink, [Column("one", "UInt8")], Storage("Null"))
        block = ddl.create_feed(self.work(BLOCKER), sink, f"SELECT 1 AS one FROM {ddl.name(kafka)}")
        stopping = (Statement(ddl.system("STOP", kafka)), AwaitRest(self.source))
        stop = self._either(stopping, [Statement(block), Statement(ddl.drop(sink))])
        get_ready = self._either([Statement(note)], [Statement(create_sink)])
        return Hold(self.source, get_ready, (*stop, self._detach))

    def release(self, *, is_first: bool = False) -> Release:
        start = self._either(
            [Statement(self.ddl.system("START", names.kafka(self.source)))],
            [Statement(self.ddl.drop(self.work(BLOCKER)))],
        )
        return Release(self.source, (self._attach, *start), unless_stalled=is_first)

    def _either(self, stopping: Sequence[Operation], blocking: Sequence[Operation]) -> tuple[Operation, ...]:
        """Blocking waits out a cycle, but works on older servers and leaves a stopped consumer stopped."""
        if self.version < FIRST_VERSION_WITH_STOP:
            return tuple(blocking)
        return (IfConsuming(self.source, tuple(stopping), tuple(blocking)),)


@frozen
class PausedHold(SourceHold):
    """No rows flow. A blocker would be the Kafka table's only view, and would use up messages."""

    def hold(self) -> Hold:
        return Hold(self.source, (), ())

    def release(self, *, is_first: bool = False) -> Release:
        return Release(self.source, ())


@frozen
class TableHold(SourceHold):
    """A catcher keeps every row while the relay is away; a witness notes which passed the relay anyway."""

    table: str
    columns: Sequence[Column]
    # The columns that the relay passes on to the models.
    carried: Sequence[str]

    @property
    def catch_names(self) -> list[str]:
        """What must stay until every caught row is delivered."""
        return [self.work(purpose) for purpose in ("caught", "witness", "seen")]

    def hold(self) -> Hold:
        ddl, work = self.ddl, self.work
        # The column's name is part of the stored format: a later release may have to heal this hold.
        seen = f"SELECT {self._key} AS passage FROM {ddl.name(names.stream(self.source))}"
        caught = landing.relay_select(ddl.name(self.table), (column.name for column in self.columns))
        mark = Mark("", "work", self.source, details=CatchDetails(caught_by=self.run_id))
        creates = (
            ddl.create_table(work("seen"), [Column("passage", "FixedString(16)")], Storage()),
            ddl.create_feed(work("witness"), work("seen"), seen),
            ddl.create_table(work("caught"), [*self.columns, INSERT_ID], Storage(), mark),
            ddl.create_feed(work("catcher"), work("caught"), caught),
        )
        get_ready = (
            AwaitOlderInserts(self.table, names.feed(self.source)),
            *map(Statement, creates),
            AwaitLull(self.table),
            AwaitInserts(),
        )
        return Hold(self.source, get_ready, (self._detach,))

    def release(self, *, is_first: bool = False) -> Release:
        resume: tuple[Operation, ...] = (
            self._attach,
            AwaitInserts(),
            # Waits for every insert that missed the relay.
            Statement(self.ddl.drop(self.work("catcher"))),
            self._deliver(self.work("missed" if is_first else "missed_last")),
            Statement(self.ddl.drop(*self.catch_names)),
        )
        return Release(self.source, resume)

    @property
    def _key(self) -> str:
        return replay.insert_key(column.name for column in self.columns if column.name in self.carried)

    def _deliver(self, missed: str) -> Deliver:
        ddl, stream = self.ddl, names.stream(self.source)
        columns = [*(column.name for column in self.columns), INSERT_ID.name]
        passed = [name for name in columns if name in (*self.carried, INSERT_ID.name)]
        caught = replay.in_order_of_arrival(ddl.name(self.work("caught")), columns, MISSED_NUMBER)
        # The witness sees what is delivered too, so a repeat adds nothing.
        undelivered = replay.unmatched(
            caught, [*columns, MISSED_NUMBER], self._key, ddl.name(self.work("seen")), "passage"
        )
        number = (
            ddl.drop(missed),
            ddl.create_table(
                missed,
                [*self.columns, INSERT_ID, Column(MISSED_NUMBER, "UInt64")],
                Storage(order_by=(MISSED_NUMBER,)),
            ),
            ddl.insert(missed, [*columns, MISSED_NUMBER], undelivered),
        )

        def batch(numbers: str) -> str:
            rows = f"{ddl.name(missed)} WHERE {MISSED_NUMBER} BETWEEN {numbers}"
            return f"SELECT {column_list(passed)} FROM {rows}"

        return Deliver(
            source=self.source,
            stream=stream,
            undelivered=undelivered,
            missed=missed,
            number=tuple(map(Statement, number)),
            batch=batch,
            insert=Deferred("batch", lambda numbers: ddl.insert(stream, passed, batch(numbers))),
        )
