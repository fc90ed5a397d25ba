"""What `doctor` reports."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

Kind: TypeAlias = Literal[
    "held_source", "stale_lock", "leftovers", "view_without_target", "missing_input", "not_fed",
    "stable_view", "offsets_went_backwards", "messages_expired", "missing_grant", "unreachable_shard",
    "missing_topic",
]  # fmt: skip


@dataclass(frozen=True)
class Finding:
    kind: Kind
    # A source, a relation, a run, a user or an address.
    subject: str
    message: str
    cure: str
    # `doctor --fix` applies the cure.
    fixable: bool = False
    severity: Literal["error", "warning"] = "error"
    # Counted from 1. None on a single server, and where it concerns every shard.
    shard: int | None = None


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    # What could not be looked at, and why.
    notes: tuple[str, ...]

    @property
    def is_healthy(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {"healthy": self.is_healthy, "complete": not self.notes, **asdict(self)}
