"""Splits each input in two at a hold, and says which rows of the snapshot a replay must read."""

from collections import Counter
from collections.abc import Mapping

from streambuild.catalog import Storage
from streambuild.executor.barriers import await_older_inserts
from streambuild.executor.holds import AdoptedHold, Hold
from streambuild.executor.replicas import await_rows_on_their_way
from streambuild.executor.run import Session
from streambuild.executor.stalls import Stalls
from streambuild.planner.steps import Input, Step
from streambuild.sql import landing, names, replay
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.warehouse.arrivals import has_redeliveries

CHUNK_ROWS = 2_000_000
_FIRST_VERSION_WITH_ATTACH_ALL = (25, 8)


class Cut:
    def __init__(self, session: Session, step: Step, holds: Mapping[str, Hold]) -> None:
        self.session = session
        self.ddl = session.ddl
        self.step = step
        self.holds = holds
        # Table to the conditions that leave out rows which must not count.
        self._exclusions: dict[str, list[str]] = {table: [] for table in step.inputs}
        self._extras: dict[str, str] = {}
        self._taken: set[str] = set()
        self.stalls = Stalls(session, step.consumers)

    def make(self) -> None:
        """One source at a time, so that each is held only for its own cut."""
        for source in dict.fromkeys(cut.source for cut in self.step.inputs.values()):
            inputs = [
                cut for cut in self.step.inputs.values() if cut.source == source and cut.kind != "shadow"
            ]
            hold = self.holds.get(source)
            if hold:
                hold.hold()
                self._leave_out_stalled_batch(source, inputs)
            for cut in inputs:
                if cut.tap:
                    self.session.execute(cut.tap)
                self._take_snapshot(cut)
            tallied = {cut.table: self._read_tally(cut) for cut in inputs if cut.tally and cut.snapshot}
            # A stalled source would only land the same batch again, so it stays held to the end.
            if hold and source not in self.stalls.sources:
                hold.release()
            for cut in inputs:
                if cut.snapshot is None:
                    await_older_inserts(self.session, cut.table)
                    await_rows_on_their_way(self.session, cut.table)
                if cut.kind == "landing":
                    self._leave_out_redeliveries(cut)
                elif cut.kind == "adopted" and isinstance(hold, AdoptedHold) and hold.missed:
                    self._leave_out_missed(cut, hold)
                self._complete_tally(cut, tallied.get(cut.table))

    def pieces(self, table: str, since: int | None = None) -> list[tuple[str, int]]:
        """Subqueries that together hold the history of an input, each with about how many rows."""
        cut = self.step.inputs[table]
        columns = [column.name for column in cut.columns]
        window = [] if since is None else [f"{cut.seconds} >= {since}"]
        conditions = [*window, *self._exclusions[table]]
        if cut.snapshot is None:
            rows = self.session.client.value(f"SELECT count() FROM {self.ddl.name(table)}")
            return [(replay.rows_where(self.ddl.name(table), columns, conditions), rows)] if rows else []
        self._take_snapshot(cut)
        parts = self.session.rows(
            f"SELECT name, rows FROM {self._parts(cut.snapshot)} ORDER BY min_block_number"
        )
        pieces = [
            (replay.rows_where(self.ddl.name(cut.snapshot), columns, [chunk, *conditions]), rows)
            for chunk, rows in replay.chunks([(part["name"], part["rows"]) for part in parts], CHUNK_ROWS)
        ]
        if table in self._extras and pieces:
            pieces.append((replay.rows_where(self._extras[table], columns, window), 0))
        return pieces

    def _take_snapshot(self, cut: Input) -> None:
        if cut.snapshot is None or cut.snapshot in self._taken:
            return
        self._taken.add(cut.snapshot)
        partitions = ["ALL"]
        if self.session.client.version < _FIRST_VERSION_WITH_ATTACH_ALL:
            rows = self.session.rows(f"SELECT DISTINCT partition_id FROM {self._parts(cut.table)}")
            partitions = [f"ID {literal(row['partition_id'])}" for row in rows]
        for partition in partitions:
            self.session.execute(
                self.ddl.alter(cut.snapshot, f"ATTACH PARTITION {partition} FROM {self.ddl.name(cut.table)}")
            )

    def _parts(self, table: str) -> str:
        return (
            f"system.parts WHERE database = {literal(self.ddl.database)} "
            f"AND table = {literal(table)} AND active"
        )

    def _leave_out_stalled_batch(self, source: str, inputs: list[Input]) -> None:
        starts = self.stalls.meet(
            source, replays_a_model=any(cut.kind == "model" and cut.tap for cut in inputs)
        )
        if starts and names.raw(source) in self._exclusions:
            self._exclusions[names.raw(source)].append(self.stalls.leave_out(source, starts))

    def _leave_out_redeliveries(self, cut: Input) -> None:
        table = cut.snapshot or cut.table
        if not has_redeliveries(self.session.client, table):
            return
        later = names.work(self.session.run.id, "later", cut.source)
        self.session.execute(self.ddl.create_table(later, replay.LATER_LANDINGS, Storage()))
        select = replay.later_landings(self.ddl.name(table))
        self.session.execute(
            self.ddl.insert(later, (column.name for column in replay.LATER_LANDINGS), select), slow=True
        )
        self._exclusions[cut.table].append(replay.is_first_landing(self.ddl.name(later)))
        self.session.warn(
            f"{cut.table} holds messages that were delivered more than once. This build counts each once; "
            "`streambuild verify` shows whether other models counted them again."
        )

    def _leave_out_missed(self, cut: Input, hold: AdoptedHold) -> None:
        assert hold.missed and cut.snapshot
        missed = self.ddl.name(hold.missed)
        if not self.session.client.value(f"SELECT count() FROM {missed}"):
            return
        columns = [column.name for column in cut.columns]
        key = replay.row_hash(name for name in columns if name not in hold.table.aliases)
        # The time is tested first only because it is cheap.
        alike = (
            f"{cut.seconds} IN (SELECT {cut.seconds} FROM {missed}) AND {key} IN (SELECT {key} FROM {missed})"
        )
        self._exclusions[cut.table].append(f"NOT ({alike})")
        candidates = replay.rows_where(self.ddl.name(cut.snapshot), columns, [alike])
        self._extras[cut.table] = subquery(replay.unmatched(candidates, columns, key, missed, key))

    def _read_tally(self, cut: Input) -> Counter[int]:
        tally = self.ddl.name(names.tally(cut.source))
        rows = self.session.rows(f"SELECT hour, sum(rows) AS total FROM {tally} GROUP BY hour")
        return Counter({row["hour"]: row["total"] for row in rows})

    def _complete_tally(self, cut: Input, tallied: Counter[int] | None) -> None:
        """Adds the rows that were there before the tally was."""
        if cut.tally is None:
            return
        mark, seconds = cut.tally
        held: Counter[int] = Counter()
        for piece, _ in self.pieces(cut.table):
            rows = landing.readable_rows(piece) if cut.kind == "landing" else piece
            held.update(
                {row["hour"]: row["rows"] for row in self.session.rows(landing.tally_select(rows, seconds))}
            )
        if tallied is None:
            # Without a hold, rows may be on their way to the tally; they must not be added twice.
            await_older_inserts(self.session, cut.table)
            tallied = self._read_tally(cut)
        tally = names.tally(cut.source)
        if values := ", ".join(f"({hour}, {rows})" for hour, rows in (held - tallied).items()):
            self.session.execute(f"INSERT INTO {self.ddl.name(tally)} VALUES {values}")
        self.session.execute(self.ddl.remark(tally, mark))
