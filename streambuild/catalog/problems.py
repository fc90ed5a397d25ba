"""What is wrong with a live warehouse. A mistake in a file, or a failed command, is a Diagnostic."""

from typing import Any, Literal, TypeAlias

from streambuild.frozen import frozen

Kind: TypeAlias = Literal[
    "held_source", "stale_lock", "leftovers", "view_without_target", "missing_input", "not_fed",
    "stable_view", "offsets_went_backwards", "messages_expired", "missing_grant", "unreachable_shard",
    "missing_topic", "schema_mismatch", "broken_sink",
]  # fmt: skip


@frozen
class Problem:
    severity: Literal["warning", "error"]
    message: str
    hint: str | None = None
    # Counted from 1. None on a single server, and where it concerns every shard.
    shard: int | None = None


@frozen(kw_only=True)
class Finding(Problem):
    """A problem of a kind that `doctor` knows. Its hint is the cure."""

    kind: Kind
    # A source, a relation, a run, a user or an address.
    subject: str
    # The model that it affects, under which `status` shows it.
    model: str | None = None
    # Whether `doctor --fix` applies the cure. Such a cure loses no row and changes no reader's data.
    fixable: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "subject": self.subject,
            "message": self.message,
            "cure": self.hint,
            "fixable": self.fixable,
            "severity": self.severity,
            "shard": self.shard,
        }
