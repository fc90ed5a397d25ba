"""Stops a source's rows from reaching its models for a moment, without losing any or making a writer wait."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping

from streambuild.catalog import Column, Mark, Relation, Storage
from streambuild.executor.barriers import await_older_inserts, await_starting_inserts
from streambuild.executor.run import Session
from streambuild.sql import landing, names, replay
from streambuild.sql.landing import INSERT_ID
from streambuild.warehouse.inspect import read_relations

FIRST_VERSION_WITH_STOP = (26, 7)


class Hold(ABC):
    """`release` may be called at any point, any number of times, also by a later run."""

    def __init__(self, session: Session, source: str, run_id: str) -> None:
        self.session = session
        self.ddl = session.ddl
        self.source = source
        self.view = names.feed(source)
        self.run_id = run_id
        self._since: float | None = None

    @property
    def is_held(self) -> bool:
        return self._since is not None

    def hold(self) -> None:
        if not self.is_held:
            self._get_ready()
            self._since = time.monotonic()
            self._stop()

    def release(self) -> None:
        with self.session.shielded():
            self._resume()
        if self._since is not None:
            seconds, self._since = time.monotonic() - self._since, None
            self.session.run.emit("source_released", self.source, shard=self.session.shard, seconds=seconds)

    def work(self, purpose: str) -> str:
        return names.work(self.run_id, purpose, self.source)

    @abstractmethod
    def _get_ready(self) -> None: ...

    @abstractmethod
    def _stop(self) -> None: ...

    @abstractmethod
    def _resume(self) -> None: ...


class ManagedHold(Hold):
    """A cycle that starts as the view goes would commit messages that landed nowhere, so none may start."""

    @property
    def _can_stop(self) -> bool:
        return self.session.client.version >= FIRST_VERSION_WITH_STOP

    def _get_ready(self) -> None:
        if not self._can_stop:
            self.session.execute(
                self.ddl.create_table(self.work("sink"), [Column("one", "UInt8")], Storage("Null"))
            )

    def _stop(self) -> None:
        execute, kafka = self.session.execute, names.kafka(self.source)
        if self._can_stop:
            execute(self.ddl.system("STOP", kafka))
        else:
            # No cycle starts while one of the table's views has no target.
            select = f"SELECT 1 AS one FROM {self.ddl.name(kafka)}"
            execute(self.ddl.create_feed(self.work("blocker"), self.work("sink"), select))
            execute(self.ddl.drop(self.work("sink")))
        execute(self.ddl.detach(self.view))

    def _resume(self) -> None:
        self.session.execute(self.ddl.attach(self.view))
        if self._can_stop:
            self.session.execute(self.ddl.system("START", names.kafka(self.source)))
        else:
            self.session.execute(self.ddl.drop(self.work("blocker")))


class AdoptedHold(Hold):
    """A catcher keeps every row while the gate is away; a witness notes which passed the gate anyway."""

    def __init__(
        self, session: Session, stream: Relation, table: Relation, run_id: str, gate_age: int | None = None
    ) -> None:
        super().__init__(session, stream.marked.name, run_id)
        self.stream = stream.name
        self.table = table
        self.carried = [
            column.name for column in table.columns if column.name in stream.marked.details["columns"]
        ]
        self._gate_age = gate_age
        # The rows that came during the first hold. They reach the tap, and some are in the snapshot too.
        self.missed: str | None = None

    def _get_ready(self) -> None:
        ddl, execute = self.ddl, self.session.execute
        if self._gate_age is not None:
            await_older_inserts(self.session, self.table.name, self._gate_age)
            self._gate_age = None
        seen = f"SELECT {replay.passage_key(self.carried)} AS passage FROM {ddl.name(self.stream)}"
        execute(ddl.create_table(self.work("seen"), [Column("passage", "FixedString(16)")], Storage()))
        execute(ddl.create_feed(self.work("witness"), self.work("seen"), seen))
        mark = Mark("", "work", self.source, details={"caught_by": self.run_id})
        execute(ddl.create_table(self.work("caught"), [*self.table.columns, INSERT_ID], Storage(), mark))
        caught = landing.gate_select(
            ddl.name(self.table.name), (column.name for column in self.table.columns)
        )
        execute(ddl.create_feed(self.work("catcher"), self.work("caught"), caught))
        await_starting_inserts(self.session)

    def _stop(self) -> None:
        self.session.execute(self.ddl.detach(self.view))

    def _resume(self) -> None:
        ddl, execute = self.ddl, self.session.execute
        execute(ddl.attach(self.view))
        await_starting_inserts(self.session)
        # Waits for every insert that missed the gate.
        execute(ddl.drop(self.work("catcher")))
        columns = [*(column.name for column in self.table.columns), INSERT_ID.name]
        key = replay.passage_key(self.carried)
        missed = replay.unmatched(
            ddl.name(self.work("caught")), columns, key, ddl.name(self.work("seen")), "passage"
        )
        if self.is_held and self.missed is None:
            self.missed = self.work("missed")
            execute(ddl.create_table(self.missed, [*self.table.columns, INSERT_ID], Storage()))
            execute(ddl.insert(self.missed, columns, missed))
        # The witness sees these too, so a repeat adds nothing. A model that throws would have missed
        # them live as well, and must not keep the source held.
        execute(
            ddl.insert(self.stream, [*self.carried, INSERT_ID.name], missed),
            {"materialized_views_ignore_errors": 1},
        )
        execute(ddl.drop(*map(self.work, ("caught", "witness", "seen"))))


def holds_for(session: Session, sources: list[str]) -> dict[str, Hold]:
    if not sources:
        return {}
    parts = read_relations(
        session.client, [name(source) for source in sources for name in (names.stream, names.feed)]
    )
    streams = {source: parts[names.stream(source)] for source in sources if _is_gate(parts, source)}
    adopted = [stream.marked.details["table_name"] for stream in streams.values()]
    tables = read_relations(session.client, adopted) if adopted else {}
    holds: dict[str, Hold] = {}
    for source in sources:
        if source not in streams:
            holds[source] = ManagedHold(session, source, session.run.id)
        elif table := tables.get(streams[source].marked.details["table_name"]):
            gate = parts.get(names.feed(source))
            holds[source] = AdoptedHold(
                session, streams[source], table, session.run.id, gate.age if gate else None
            )
    return holds


def _is_gate(relations: Mapping[str, Relation], source: str) -> bool:
    stream = relations.get(names.stream(source))
    return bool(stream and stream.mark)
