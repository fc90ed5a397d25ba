"""A step is one all-or-nothing change to one shard."""

from dataclasses import dataclass, field

from streambuild.frozen import frozen
from streambuild.planner.operations.audits import AuditQuery
from streambuild.planner.operations.base import Operation, Statement
from streambuild.planner.operations.definitions import Shadow
from streambuild.planner.operations.proofs import LevelTables, Proof
from streambuild.planner.operations.replays import Spool
from streambuild.planner.operations.row_floors import RowFloor
from streambuild.planner.sources.holds import SourceHold
from streambuild.project.sources import KafkaSource


@dataclass
class Split:
    """How one source's inputs are split into history and later rows."""

    in_hold: list[Operation] = field(default_factory=list)
    after_hold: list[Operation] = field(default_factory=list)


@dataclass
class StepDraft:
    """What the planners ask of a step, by phase. `protocol.py` puts it in order."""

    title: str
    # Nothing that readers see changes in these phases.
    prepare: list[Operation] = field(default_factory=list)
    splits: dict[str, Split] = field(default_factory=dict)
    fill: list[Operation] = field(default_factory=list)
    audits: list[AuditQuery] = field(default_factory=list)
    proofs: list[Proof] = field(default_factory=list)
    recounts: list[LevelTables] = field(default_factory=list)
    row_floor: RowFloor | None = None
    # For a step that only judges what an earlier one has built.
    checks: list[Operation] = field(default_factory=list)
    # What must be read while no rows flow, just before the commit.
    in_last_hold: list[Operation] = field(default_factory=list)
    # Journalled, so that a later run finishes what a killed one began.
    switch: list[Statement] = field(default_factory=list)
    # Journalled too, but sent once the rows flow again. Each may fail.
    after_release: list[Statement] = field(default_factory=list)
    # What a killed run may leave undone.
    afterwards: list[Operation] = field(default_factory=list)
    # The sources to hold for their split and for the switch.
    holds: dict[str, SourceHold] = field(default_factory=dict)
    # Sources with the same value here fill one table, and are held at the same time.
    held_with: dict[str, str] = field(default_factory=dict)
    # Those that are Kafka sources, with their consumer group.
    consumers: dict[str, tuple[KafkaSource, str]] = field(default_factory=dict)
    # The tables of which snapshots are taken in a hold.
    snapshotted: list[str] = field(default_factory=list)
    # By the name of their table.
    spools: dict[str, Spool] = field(default_factory=dict)
    shadows: list[Shadow] = field(default_factory=list)
    # What a failure leaves behind, if the step is not simply undone.
    outcome: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.prepare or self.switch or self.holds or self.checks)


@frozen
class Step:
    title: str
    operations: tuple[Operation, ...] = ()
    # The Kafka sources that it may find stalled, with their consumer group.
    consumers: dict[str, tuple[KafkaSource, str]] = field(default_factory=dict)
    # A shadow's view to the file of its model, which is to blame if the view throws.
    files: dict[str, str] = field(default_factory=dict)
    outcome: str | None = None
