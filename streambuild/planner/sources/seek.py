"""Plans `source seek`: pause, record what has been read, move the group, and go on.

Each of those is a step of its own, and the source is paused between them. So a seek that is killed has read
nothing twice, and can simply be run again.
"""

from collections.abc import Mapping, Sequence

from streambuild.catalog import Catalog
from streambuild.catalog.details import ProgressDetails
from streambuild.compiler.graph import Graph
from streambuild.frozen import frozen
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.erasure.removal import Removal
from streambuild.planner.operations.groups import AwaitCommit, MoveGroup, RecordBeginning, RecordEnd
from streambuild.planner.plan import Gate, Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources.changes import protect_consumers
from streambuild.planner.sources.managed import ManagedSource, built_source
from streambuild.planner.sources.pauses import pause
from streambuild.planner.sources.progress import count_read, ending_at
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.wording import counted

_LISTED_PARTITIONS = 12


@frozen
class FailedBatch:
    """Of the batch that stalls a shard: the landed rows of the messages that the seek skips."""

    condition: str
    rows: int


@frozen(kw_only=True)
class Seek:
    # As typed.
    to: str
    # Where the group stands, and where it is to go.
    starts: Mapping[Partition, int]
    targets: Mapping[Partition, int]
    # How far it has read. That is beyond its committed offsets if those were lost or set back by hand.
    reached: Mapping[Partition, int]
    progress: ProgressDetails
    # One for each shard.
    failed: Sequence[FailedBatch | None]
    is_stalled: bool
    is_stopped_by_hand: bool

    @property
    def moves(self) -> dict[Partition, tuple[int, int]]:
        return {at: (self.starts[at], to) for at, to in self.targets.items() if to != self.starts[at]}

    def count(self) -> tuple[int, int, int]:
        """The messages that are skipped, those that are read again, and how many of the latter will land."""
        progress = ending_at(self.progress, self.reached)
        skipped = again = landing = 0
        for place, (start, target) in self.moves.items():
            first, last = sorted((start, target))
            unread = last - first - count_read(progress, place, first, last)
            if target > start:
                skipped += unread
            else:
                again, landing = again + last - first, landing + unread
        return skipped, again, landing


def plan_seek(
    graph: Graph, catalogs: Sequence[Catalog], source: KafkaSource, outside: Outside, seek: Seek, run_id: str
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    shards = [built_source(draft, source, outside) for draft in drafts]
    if seek.moves or seek.progress.began is None or any(managed.paused_by_seek for managed in shards):
        for managed, failed in zip(shards, seek.failed, strict=True):
            managed.refuse_unless_current()
            _write_steps(managed, seek, failed, moves_the_group=managed is shards[0])
            _describe(managed, seek)
        if len(shards) > 1:
            drafts[0].notes.append(
                "Kafka divides the partitions anew when the shards return, which can redeliver a batch. "
                "Run `streambuild verify` afterwards."
            )
    return assemble("source seek", drafts)


def _write_steps(
    managed: ManagedSource, seek: Seek, failed: FailedBatch | None, moves_the_group: bool
) -> None:
    draft, source, group, name = managed.draft, managed.source, managed.group, managed.source.name
    step = draft.step(f"Pause {name}")
    if name not in draft.paused:
        managed.paused_by_seek = not seek.is_stopped_by_hand
        pause(managed, step)

    step = draft.step(f"Record what {name} has read")
    step.prepare.append(AwaitCommit(name))
    step.checks.append(RecordEnd(source, group, seek.progress, seek.reached, managed.record_progress))
    managed.has_progress = True

    removal = Removal(draft, "Remove the skipped messages that had landed")
    if failed:
        removal.from_source(source, failed.condition)
    removal.finish()

    # A stopped consumer stays in its group for a while, and a dropped one leaves at once.
    managed.replace_consumer(draft.step(f"Leave the group {group}"))

    step = draft.step(f"Move the group {group}")
    if moves_the_group and seek.targets:
        step.prepare.append(MoveGroup(source, group, seek.targets))

    step = draft.step(f"Resume {name}" if managed.paused_by_seek else f"Record where {name} stands")
    step.prepare.append(RecordBeginning(source, group, managed.record_progress))
    if managed.paused_by_seek:
        draft.paused.remove(name)
        step.switch += managed.replace_ingest()


def _describe(managed: ManagedSource, seek: Seek) -> None:
    draft, name = managed.draft, managed.source.name
    skipped, again, landing = seek.count()
    summary = f"{counted(skipped, 'message')} skipped, {again:,} read again"
    managed.record("update", f"move the group {managed.group} to {seek.to}: {summary}")
    moves = [f"{at.topic}:{at.number} from {start:,} to {to:,}" for at, (start, to) in seek.moves.items()]
    if moves:
        more = f", and {len(moves) - _LISTED_PARTITIONS} more" * (len(moves) > _LISTED_PARTITIONS)
        draft.notes.append(f"Offsets: {', '.join(moves[:_LISTED_PARTITIONS])}{more}.")
    if again:
        draft.notes.append(
            f"Of those that are read again, {landing:,} have never been read, and will land. "
            f"The other {again - landing:,} are left out, so that no model counts them twice."
            if landing
            else f"All {again:,} have been read before. They are left out, so none counts twice."
        )
    if name in draft.paused:
        draft.notes.append(f"The source stays paused until `streambuild source resume {name}`.")
    if skipped:
        draft.warnings.append(
            f"No model will get the {counted(skipped, 'skipped message')}. "
            "A seek back reads them, for as long as the broker keeps them."
        )
    if seek.is_stalled:
        rows = sum(batch.rows for batch in seek.failed if batch)
        deleted = f" The {counted(rows, 'landed row')} of its skipped messages will be deleted." * bool(rows)
        draft.warnings.append(
            f"A batch stalls the source, and its tries may have reached the other models.{deleted} "
            f"Afterwards, `streambuild build --select source:{name}` counts each message once."
        )
    draft.gates.append(Gate("source", name, f"A seek moves its consumer group: {summary}.", name))
    protect_consumers(draft, managed.source)
