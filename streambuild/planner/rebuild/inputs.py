"""Plans the split of each table that a step reads: a snapshot of its rows, and a tap for later ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from streambuild.catalog import Column, Relation, Storage
from streambuild.catalog.details import TallyDetails
from streambuild.planner.draft import Draft
from streambuild.planner.erasure.records import not_erased
from streambuild.planner.operations.base import Deferred, Operation, Statement
from streambuild.planner.operations.replays import Fill, Spool
from streambuild.planner.operations.snapshots import (
    AwaitUntapped,
    Input,
    InputKind,
    LeaveOutCaught,
    LeaveOutErased,
    LeaveOutRedeliveries,
    Snapshot,
    Tap,
)
from streambuild.planner.operations.stalls import LeaveOutStalledBatch
from streambuild.planner.operations.tallies import CompleteTally, ReadTally
from streambuild.planner.steps import Split, StepDraft
from streambuild.project.sources import StreamSource
from streambuild.sql import landing, names, replay
from streambuild.sql.ddl import column_list

FIRST_VERSION_WITH_ATTACH_ALL = (25, 8)


class Inputs:
    def __init__(self, draft: Draft, step: StepDraft) -> None:
        self.draft = draft
        self.ddl = draft.ddl
        self.step = step
        # Where no hold is possible, the tap outlives the switch and is emptied into the live tables.
        self.after_switch: list[Statement] = []
        # All by the name of the input's table.
        self._inputs: dict[str, Input] = {}
        self._taps: dict[str, Tap] = {}

    def read(self, table: Relation, source: StreamSource, kind: InputKind) -> Input:
        """Call for a shadow only once its fill is planned."""
        draft, step = self.draft, self.step
        if table.name in self._inputs:
            return self._inputs[table.name]
        is_source = kind in ("landing", "adopted")
        found = self._inputs[table.name] = Input(
            table=table.name,
            source=source.name,
            kind=kind,
            snapshot=None
            if draft.why_inexact(source.name)
            else draft.work("snapshot", str(len(self._inputs))),
            columns=table.columns,
            seconds=source.replay_seconds() if is_source else landing.column_seconds(source.time_column),
        )
        split = step.splits.setdefault(source.name, Split())
        if found.snapshot:
            self._refuse_patches(table)
            create = self.ddl.create_snapshot(found.snapshot, table)
            step.prepare.append(Statement(create, parallel_group=None if kind == "shadow" else "tables"))
            snapshot = Snapshot(found, self.attach(table.name, found.snapshot))
            (step.fill if kind == "shadow" else split.in_hold).append(snapshot)
            step.snapshotted += [table.name] * (table.name in draft.catalog.relations)
        elif kind != "shadow":
            split.after_hold.append(AwaitUntapped(found, self._flush(table)))
        split.after_hold += self._exclusions(found, table)
        if is_source:
            self._complete_tally(found, source, split)
        return found

    def read_in_place(self, shadow: Relation, source: StreamSource) -> Input:
        """For a small share of a shadow's rows, which one INSERT can read. That spares linking every part."""
        seconds = landing.column_seconds(source.time_column)
        return Input(
            table=shadow.name,
            source=source.name,
            kind="shadow",
            snapshot=None,
            columns=shadow.columns,
            seconds=seconds,
        )

    def is_tapped(self, table: str) -> bool:
        return table in self._taps

    def tap(self, table: str, source: str, stream: str, columns: Sequence[Column], fill: Fill) -> Tap:
        """Has `fill` get the rows that reach `table` after the first hold. They pass the table `stream`."""
        step = self.step
        if not self.is_tapped(table):
            self._taps[table] = self._create_tap(table, source, stream, columns)
        tap = self._taps[table]
        spool = step.spools[tap.spool]
        step.spools[tap.spool] = replace(spool, fills=(*spool.fills, fill))
        return tap

    def look_for_stalls(self) -> None:
        """Call once every input is known."""
        for source, split in self.step.splits.items():
            if source in self.step.holds and source in self.step.consumers:
                read = (input for input in self._inputs.values() if input.source == source)
                replays_a_model = any(input.kind == "model" and self.is_tapped(input.table) for input in read)
                split.in_hold.insert(
                    0, LeaveOutStalledBatch(source, replays_a_model, names.raw(source) in self._inputs)
                )

    def _refuse_patches(self, table: Relation) -> None:
        if table.has_patches:
            self.draft.refuse(
                f"{table.name} has lightweight updates that are not applied, so no snapshot can be taken.",
                f"Run: {self.ddl.alter(table.name, 'APPLY PATCHES')}",
            )

    def attach(self, table: str, to: str) -> Statement | Deferred:
        """Links all parts of a table into another."""

        def attach(partition: str) -> str:
            return self.ddl.alter(to, f"ATTACH PARTITION {partition} FROM {self.ddl.name(table)}")

        by_partition = self.draft.catalog.version < FIRST_VERSION_WITH_ATTACH_ALL
        return Deferred("each partition", attach) if by_partition else Statement(attach("ALL"))

    def _flush(self, table: Relation) -> Statement | None:
        if table.engine == "Distributed":
            return Statement(self.ddl.system("FLUSH DISTRIBUTED", table.name), slow=True)
        if (
            table.engine.startswith(("Replicated", "Shared"))
            or self.ddl.replicated
            or self.draft.catalog.cloud
        ):
            # Sequential consistency alone covers only rows that were inserted with a quorum.
            return Statement(f"{self.ddl.system('SYNC REPLICA', table.name)} LIGHTWEIGHT", slow=True)
        return None

    def _exclusions(self, input: Input, table: Relation) -> Iterator[Operation]:
        if input.kind == "adopted" and (kept := not_erased(self.draft.catalog, input.source, table)):
            yield LeaveOutErased(input, tuple(kept))
        if input.kind == "landing":
            later = self.draft.work("later", input.source)
            select = replay.later_landings(self.ddl.name(input.snapshot or input.table))
            insert = self.ddl.insert(later, (column.name for column in replay.LATER_LANDINGS), select)
            create = self.ddl.create_table(later, replay.LATER_LANDINGS, Storage())
            yield LeaveOutRedeliveries(
                input=input, later=later, find=(Statement(create), Statement(insert, slow=True))
            )
        elif input.kind == "adopted" and input.source in self.step.holds:
            yield LeaveOutCaught(input, tuple(c.name for c in input.columns if c.name not in table.aliases))

    def _complete_tally(self, input: Input, source: StreamSource, split: Split) -> None:
        table = names.tally(source.name)
        live = self.draft.catalog.relations.get(table)
        tally = live.details(TallyDetails) if live else TallyDetails(mode=source.mode)
        if tally.complete:
            return
        if input.snapshot:
            split.in_hold.append(ReadTally(source.name))
        mark = self.draft.mark("tally", source.name, replace(tally, complete=True))
        split.after_hold.append(
            CompleteTally(
                input=input,
                seconds=source.replay_seconds(tally.mode),
                insert=Deferred(
                    "rows by hour", lambda rows: f"INSERT INTO {self.ddl.name(table)} VALUES {rows}"
                ),
                mark_complete=Statement(self.ddl.remark(table, mark)),
            )
        )

    def _create_tap(self, table: str, source: str, stream: str, columns: Sequence[Column]) -> Tap:
        draft, step, ddl = self.draft, self.step, self.ddl
        view, spool, batch = (
            draft.work(purpose, str(len(self._taps))) for purpose in ("tap", "spool", "batch")
        )
        is_exact = not draft.why_inexact(source)
        # Parts cannot be moved safely while another replica may still be sending them.
        can_move = draft.catalog.replicas == 1 and not draft.catalog.cloud
        for name in [spool, batch] if can_move else [spool]:
            step.prepare.append(
                Statement(ddl.create_table(name, columns, Storage()), parallel_group="tables")
            )
        step.spools[spool] = Spool(
            table=spool,
            tap=view,
            is_exact=is_exact,
            batch=batch if can_move else None,
            move=Statement(ddl.alter(spool, f"MOVE PARTITION tuple() TO TABLE {ddl.name(batch)}")),
            empty=Statement(f"TRUNCATE TABLE {ddl.name(batch)}"),
        )
        select = f"SELECT {column_list(column.name for column in columns)} FROM {ddl.name(stream)}"
        tap = Tap(
            table=table,
            source=source,
            is_exact=is_exact,
            spool=spool,
            create=Statement(ddl.create_feed(view, spool, select)),
        )
        step.splits.setdefault(source, Split()).in_hold.append(tap)
        if not is_exact:
            self.after_switch.append(draft.drop_view(view))
            if ddl.replicated:
                self.after_switch.append(Statement(ddl.system("SYNC REPLICA", spool), guard=spool))
        return tap
