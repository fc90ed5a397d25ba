"""The rebuild protocol, which every writing command follows.

docs/explanation/how-a-rebuild-works.md says why it is as it is.
"""

from collections.abc import Iterator

from streambuild.catalog import Column, Storage
from streambuild.planner.operations.audits import Audit
from streambuild.planner.operations.base import Deferred, Operation, Statement, joined
from streambuild.planner.operations.definitions import RecordDefinitions
from streambuild.planner.operations.links import Link
from streambuild.planner.operations.proofs import Prove, Recount
from streambuild.planner.operations.replays import CatchUp, Drain
from streambuild.planner.operations.row_floors import RequireRows
from streambuild.planner.operations.snapshots import AwaitMutations
from streambuild.planner.operations.stalls import RefuseNewStalls
from streambuild.planner.operations.switches import Commit, Meet, Sweep, Switch
from streambuild.planner.steps import StepDraft
from streambuild.sql.ddl import Ddl

_JOURNAL_STORAGE = Storage(settings={"fsync_after_insert": 1, "fsync_part_directory": 1})


def write_protocol(
    step: StepDraft, ddl: Ddl, journal: str, decides: bool, has_dictionaries: bool
) -> Iterator[Operation]:
    """The operations of one step on one shard. `decides` is true on the last shard that has a switch."""
    # 1. Make the new tables, and the scaffolding around them, beside the live ones.
    if step.switch:
        yield Statement(
            ddl.create_table(journal, [Column("body", "String")], _JOURNAL_STORAGE), parallel_group="tables"
        )
    yield from step.prepare

    # 2. Split each source's rows in two while none flows: a snapshot, and a tap for all that follow.
    if step.snapshotted:
        yield AwaitMutations(tuple(step.snapshotted))
    for group in dict.fromkeys(step.held_with.get(source, source) for source in step.splits):
        holds = [hold for name, hold in step.holds.items() if step.held_with.get(name, name) == group]
        splits = [split for name, split in step.splits.items() if step.held_with.get(name, name) == group]
        yield from (hold.hold() for hold in holds)
        yield from (operation for split in splits for operation in split.in_hold)
        yield from (hold.release(is_first=True) for hold in holds)
        yield from (operation for split in splits for operation in split.after_hold)

    # 3. Fill the new tables from the snapshots, then from the taps, and judge them.
    yield from step.fill
    if step.shadows:
        yield RecordDefinitions(tuple(step.shadows))
    movable = tuple(spool for spool in step.spools.values() if spool.batch)
    catch_up = [CatchUp(movable)] if movable else []
    yield from catch_up if step.audits else ()
    yield Meet()
    yield from [Audit(tuple(step.audits))] if step.audits else ()
    yield Meet()
    yield from [RequireRows(step.row_floor, CatchUp(movable))] if step.row_floor else ()
    yield from catch_up if step.proofs or step.checks else ()
    yield from [Prove(tuple(step.proofs), CatchUp(movable))] if step.proofs else ()
    yield from step.checks
    yield from [CatchUp(movable, is_last=True)] if movable else ()
    yield Meet()

    # 4. Stop the flow again, so that the new tables can get the last rows that the live ones have.
    yield from (hold.hold() for hold in step.holds.values())
    if watched := [source for source in step.splits if source in step.holds and source in step.consumers]:
        yield RefuseNewStalls(tuple(watched))
    exact = tuple(spool for spool in step.spools.values() if spool.is_exact)
    if views := [*(spool.tap for spool in exact), *(shadow.view for shadow in step.shadows)]:
        yield Drain(exact, Statement(ddl.drop(*views)))
    yield from [Recount(tuple(step.recounts))] if step.recounts else ()
    yield from step.in_last_hold
    yield Meet()

    # 5. Write the switch down. The deciding shard does so last, and that commits the step everywhere.
    insert = Deferred("the switch", lambda text: f"INSERT INTO {ddl.name(journal)} VALUES ({text})")
    journalled = (*step.switch, *step.after_release)
    commit = [Commit(switch=journalled, insert=insert, decides=decides)] if step.switch else []
    yield from [Meet(), *commit] if decides else [*commit, Meet()]
    yield Meet()

    # 6. Switch, let the rows flow into the new tables, and drop the old ones.
    yield Switch(tuple(joined(step.switch)))
    yield from (hold.release() for hold in step.holds.values())
    yield Meet()
    yield from step.after_release
    yield from step.afterwards
    links = [operation for operation in step.fill if isinstance(operation, Link)]
    yield Sweep(
        tuple(name for link in links for name in (link.input.snapshot or "", link.shadow)), has_dictionaries
    )
