"""What will be done and why. Every writing command produces one of these."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from streambuild.catalog import Catalog
from streambuild.catalog.details import StreamDetails
from streambuild.frozen import frozen
from streambuild.planner.operations.base import comment, script_of
from streambuild.planner.operations.proofs import Proof
from streambuild.planner.steps import Step
from streambuild.project.settings import Delivery
from streambuild.sql.quoting import identifier
from streambuild.sql.secrets import Reveal

# In the order in which a plan lists them: what costs most comes first.
Action: TypeAlias = Literal["drop", "replace", "publish", "update", "stage", "create", "run", "keep", "skip"]
GateKind: TypeAlias = Literal[
    "protection", "production", "source", "erasure", "history_loss", "take_over", "not_ready", "sink"
]
KEEP_OR_LOSE = (
    "To keep those rows, add --keep-history or --forward-only. To go on without them, add "
    "--allow-history-loss"
)


@dataclass(frozen=True, kw_only=True)
class Change:
    action: Action
    kind: Literal["source", "table", "view", "dictionary", "deployment", "repair", "sink", "hook"]
    name: str
    relation: str
    reason: str
    pipeline: str | None = None
    # Such as `+ tax Float64`, `- note String` and `~ qty UInt8 -> UInt32`.
    column_diff: tuple[str, ...] = ()
    # Lines of a unified diff.
    sql_diff: tuple[str, ...] = ()
    # How its history is filled, and why so.
    replay: str | None = None
    # Which rows are kept and which are recomputed.
    history: str | None = None
    # What a sink's destination can rely on.
    delivery: str | None = None
    fingerprint: str = ""
    # Counted from 1. Empty where it is the same on every shard.
    shards: tuple[int, ...] = ()


@dataclass(frozen=True)
class Gate:
    """Something that approving the plan does not cover. `token` is the `--confirm` value that opens it."""

    kind: GateKind
    subject: str
    message: str
    token: str | None = None
    # A build that keeps history would not close it.
    can_keep: bool = False

    @property
    def advice(self) -> str:
        return KEEP_OR_LOSE if self.can_keep else f"To go on, add {self.flag}"

    @property
    def flag(self) -> str:
        flags = {"history_loss": "--allow-history-loss", "take_over": "--take-over", "not_ready": "--force"}
        return flags.get(self.kind, f"--confirm {self.token}")


@dataclass(frozen=True)
class ReplaySummary:
    """One input of a build."""

    input: str
    source: str
    rows: int
    models: tuple[str, ...]
    guarantee: Delivery
    reason: str
    # Seconds since 1970.
    since: int | None = None
    until: int | None = None


@frozen
class Check:
    """A statement that changes nothing and that the server must accept before anything is built."""

    sql: str
    # Leads the message, before the server's own words.
    subject: str
    file: str | None = None
    line: int | None = None
    # The author's text, in which to find the name that the server complains of.
    authored: str = ""
    hint: str | None = None
    # Writes it again with the secrets that `sql` hides.
    with_secrets: Callable[[Reveal], str] | None = None
    # If the server rejects this as well, the failure of `sql` shows nothing.
    control: str | None = None
    # If set, the names of the only errors that count.
    only_errors: frozenset[str] | None = None


@frozen
class EarlyProof:
    """A proof that is run as the plan is made. Rows that it finds close the history gate."""

    proof: Proof
    # For a table that stays: the start of a warning, which takes the place of the gate.
    warning: str | None = None
    # The gate to close. Its message follows what the proof has found.
    gate: Gate | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    # Such as `build` or `deployment promote`.
    command: str
    project: str
    target: str
    database: str
    run_id: str
    # The selection and the options of a build, as on the command line.
    arguments: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    replays: tuple[ReplaySummary, ...] = ()
    gates: tuple[Gate, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The deployment that it stages or publishes.
    deployment_id: str | None = None
    creates_database: bool = False
    # Run in order. Each holds one step per shard, and those commit together.
    stages: tuple[tuple[Step, ...], ...] = ()
    # Both have one tuple per shard.
    checks: tuple[tuple[Check, ...], ...] = field(default=(), repr=False)
    proofs: tuple[tuple[EarlyProof, ...], ...] = field(default=(), repr=False)
    # What the warehouse held when the plan was made; see `basis_of`. Empty if it does not matter.
    basis: str = ""
    # Whatever else decides what it does, and so belongs in its digest.
    intent: tuple[object, ...] = field(default=(), repr=False)
    # The scripts that undo a take-over, by their path in the project. They are saved before anything changes.
    ways_back: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_empty(self) -> bool:
        return not self.stages

    @property
    def digest(self) -> str:
        """Equal for two plans that do the same, whatever their run ids and row counts."""
        changes = [(change.action, change.name, change.fingerprint, change.shards) for change in self.changes]
        gates = [(gate.kind, gate.subject, gate.token) for gate in self.gates]
        inputs = [(replay.input, replay.models, replay.guarantee) for replay in self.replays]
        return _digest(
            (self.command, self.target, self.database, changes, gates, inputs, self.basis, self.intent)
        )

    def gate_arguments(self, *, for_a_person: bool = False) -> list[str]:
        """What a command line needs to pass every gate. A person has to add those that give up rows."""
        flags = dict.fromkeys(gate.flag for gate in self.gates if gate.token or not for_a_person)
        return [word for flag in flags for word in flag.split(" ", 1)]

    def inert_script(self) -> str:
        """For a file. Run by hand, without its waits and replays, the script would empty live tables."""
        header = (
            f"The plan for `streambuild {self.command}` on {self.database}, for reading only.\n"
            "Every line is a comment, so running this file does nothing. Do not run its statements by hand:\n"
            "without the waits and replays between them, they would swap empty tables in for live ones.\n"
            "{{...}} stands for SQL that is known only when the plan runs."
        )
        return f"{comment(header)}\n\n{comment(self.script())}\n"

    def script(self) -> str:
        """Every statement that applying it may send to change something, but for the lock and run history."""
        blocks = [f"{create_database(self.database)};"] if self.creates_database and self.stages else []
        for stage in self.stages:
            for number, step in enumerate(stage, 1):
                shard = f" (shard {number})" if len(stage) > 1 else ""
                blocks += [comment(f"==== {step.title}{shard} ===="), *script_of(step.operations)]
        return "\n\n".join(blocks) + "\n"

    def to_json(self) -> dict[str, Any]:
        plain = ("command", "project", "target", "database", "deployment_id", "warnings", "notes", "digest")
        return {
            **{name: getattr(self, name) for name in plain},
            "empty": self.is_empty,
            **({"ways_back": list(self.ways_back)} if self.ways_back else {}),
            "changes": [asdict(change) for change in self.changes],
            "replays": [asdict(replay) for replay in self.replays],
            "gates": [{**asdict(gate), "flag": gate.flag} for gate in self.gates],
        }


def create_database(name: str) -> str:
    return f"CREATE DATABASE IF NOT EXISTS {identifier(name)}"


def basis_of(catalogs: Sequence[Catalog], changes: Iterable[Change]) -> str:
    """Changes when another writer touches what a plan relies on."""
    touched = {change.relation for change in changes}
    # A hold catches an adopted table's rows in the columns that the plan saw.
    touched |= {
        stream.details(StreamDetails).table_name
        for catalog in catalogs
        for stream in catalog.marked("stream")
    }
    state: list[Mapping[str, object]] = [
        {
            name: (relation.mark and relation.mark.comment, relation.columns)
            for name, relation in catalog.relations.items()
            if not relation.is_work
            and (name in touched or (relation.mark and relation.mark.role not in ("lock", "history")))
        }
        for catalog in catalogs
    ]
    return _digest(state)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
