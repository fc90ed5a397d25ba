"""Carries out one step on one shard, in the phases between which the shards wait for each other."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from streambuild.errors import Diagnostic, ProjectError
from streambuild.executor.cut import Cut
from streambuild.executor.holds import Hold, holds_for
from streambuild.executor.journal import create_journal
from streambuild.executor.run import Session
from streambuild.planner.difference import seal
from streambuild.planner.steps import Fill, Input, Statement, Step
from streambuild.sql import names
from streambuild.warehouse.arrivals import thrower
from streambuild.warehouse.audits import find_violations
from streambuild.warehouse.client import ServerError, Settings
from streambuild.warehouse.inspect import read_relations
from streambuild.wording import counted

# Few enough rows to add within the last hold.
_CAUGHT_UP = 10_000
_MOST_ROUNDS = 20
_THREADED: Settings = {"max_insert_threads": 4, "parallel_view_processing": 1}
_IN_ORDER: Settings = {"max_threads": 1, "max_insert_threads": 1}


class StepRun:
    def __init__(self, session: Session, step: Step) -> None:
        self.session = session
        self.ddl = session.ddl
        self.step = step
        self.holds: dict[str, Hold] = {}
        self.cut = Cut(session, step, self.holds)

    def fill(self) -> None:
        session, step = self.session, self.step
        self._run(step.prepare)
        if step.switch:
            create_journal(session)
        self.holds |= holds_for(session, step.holds)
        for load in step.loads:
            from streambuild.warehouse.lookups import load_file

            with session.step(f"Load {load.source.relative_path}"):
                load_file(session.client, load.source, load.table, load.columns, session.query_id(slow=True))
            if not session.client.value(f"SELECT count() FROM {self.ddl.name(load.table)}"):
                session.warn(f"{load.source.relative_path} has no rows, so joins to it will match nothing.")
        self.cut.make()
        for fill in step.fills:
            self._replay(fill)
        self._run(step.trials)
        self._seal()
        if step.audits and not step.audits_after_switch:
            self.catch_up()

    def audit(self) -> None:
        session = self.session
        failures = []
        for audit in self.step.audits:
            if audit.spans_shards and session.shard:
                continue
            with session.step(f"Audit {audit.name}"), self._blaming(audit.file, audit.line):
                session.check()
                found = find_violations(session.client, audit.sql, query_id=session.query_id(slow=True))
            if not found.count:
                continue
            message = f"The audit {audit.name} found {counted(found.count, 'failing row')}."
            sample = "\n".join(json.dumps(row, ensure_ascii=False) for row in found.sample)
            if audit.severity == "error":
                failures.append(Diagnostic(message, audit.file, audit.line, hint=sample))
            else:
                session.warn(message)
        if failures:
            raise ProjectError(failures)

    def catch_up(self) -> None:
        tapped = [cut for cut in self.step.inputs.values() if cut.tap and cut.batch]
        for _ in range(_MOST_ROUNDS):
            waiting = self._spooled(tapped)
            for cut in waiting:
                self.session.execute(
                    self.ddl.alter(cut.spool, f"MOVE PARTITION tuple() TO TABLE {self.ddl.name(cut.batch)}")
                )
            self._feed({cut.table: cut.batch for cut in waiting})
            for cut in waiting:
                self.session.execute(f"TRUNCATE TABLE {self.ddl.name(cut.batch)}")
            if sum(waiting.values()) < _CAUGHT_UP:
                return

    def hold(self) -> None:
        for hold in self.holds.values():
            hold.hold()
        self.cut.stalls.refuse_new(self.holds.keys() & {cut.source for cut in self.step.inputs.values()})
        self.cut.stalls.refuse_expired()
        exact = [cut for cut in self.step.inputs.values() if cut.tap and cut.snapshot]
        self._feed({cut.table: cut.spool for cut in self._spooled(exact)})
        if scaffolding := [*(cut.tap_name for cut in exact), *(shadow.view for shadow in self.step.shadows)]:
            self.session.execute(self.ddl.drop(*scaffolding))

    def switch(self) -> None:
        with self.session.shielded():
            self._run(self.step.switch)
            for hold in self.holds.values():
                hold.release()

    def _replay(self, fill: Fill) -> None:
        session, title = self.session, f"Replay {fill.model}"
        with session.step(title):
            self._run(fill.before, slow=True)
            if fill.input is None:
                self._insert(fill, fill.sql)
            else:
                placeholder = self.ddl.name(self.step.inputs[fill.input].rows)
                pieces = self.cut.pieces(fill.input, fill.since)
                done, total = 0, sum(rows for _, rows in pieces)
                for piece, rows in pieces:
                    session.run.emit("step_progressed", title, shard=session.shard, done=done, total=total)
                    self._insert(fill, fill.sql.replace(placeholder, piece))
                    done += rows
                session.run.emit("step_progressed", title, shard=session.shard, done=done, total=total)
            self._run(fill.after)

    def _spooled(self, inputs: list[Input]) -> dict[Input, int]:
        counts = {
            cut: self.session.client.value(f"SELECT count() FROM {self.ddl.name(cut.spool)}")
            for cut in inputs
        }
        return {cut: rows for cut, rows in counts.items() if rows}

    def _feed(self, batches: dict[str, str]) -> None:
        for fill in self.step.fills:
            if fill.catch_up and fill.input in batches:
                placeholder = self.ddl.name(self.step.inputs[fill.input].rows)
                sql = fill.catch_up.replace(placeholder, self.ddl.name(batches[fill.input]))
                self._insert(replace(fill, ordered=True), sql)

    def _insert(self, fill: Fill, sql: str) -> None:
        with self._blaming(fill.file):
            self.session.execute(
                sql, {**(_IN_ORDER if fill.ordered else _THREADED), **fill.settings}, slow=True
            )

    def _seal(self) -> None:
        client = self.session.client
        work = (
            read_relations(client, prefix=names.work_prefix(self.session.run.id)) if self.step.shadows else {}
        )
        for shadow in self.step.shadows:
            table = work[shadow.table]
            assert shadow.mark.definition
            sealed = seal(table, work[shadow.view], client.database, client.version)
            definition = replace(shadow.mark.definition, seal=sealed, rows=table.rows or 0)
            self.session.execute(self.ddl.remark(shadow.table, replace(shadow.mark, definition=definition)))

    def _run(self, statements: Iterable[Statement], slow: bool = False) -> None:
        for statement in statements:
            with self._blaming(statement.file):
                self.session.execute(statement.sql, slow=slow, secret=statement.secret)

    @contextmanager
    def _blaming(self, file: str | None, line: int | None = None) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            if self.session.run.halt:
                raise self.session.run.halt from None
            view = thrower(error.message)
            file = next((shadow.file for shadow in self.step.shadows if shadow.view == view), file)
            if file is None:
                raise
            raise ProjectError(
                [Diagnostic(error.summary, file, line, hint=error.diagnostics[0].hint)]
            ) from None
