"""Decides whether an approval opens a plan's gates."""

from dataclasses import dataclass

from streambuild.errors import Diagnostic, Refused
from streambuild.planner.plan import Gate, Plan


@dataclass(frozen=True)
class Approval:
    confirmations: tuple[str, ...] = ()
    allow_history_loss: bool = False
    take_over: bool = False
    force: bool = False

    def opens(self, gate: Gate) -> bool:
        if gate.token is not None:
            return gate.token in self.confirmations
        flags = {
            "history_loss": self.allow_history_loss,
            "take_over": self.take_over,
            "not_ready": self.force,
        }
        return flags[gate.kind]


def closed_gates(plan: Plan, approval: Approval) -> list[Gate]:
    return [gate for gate in plan.gates if not approval.opens(gate)]


def require_open(plan: Plan, approval: Approval) -> None:
    if closed := closed_gates(plan, approval):
        raise Refused(
            Diagnostic(f"{gate.subject}: {gate.message}", hint=f"Nothing was changed. {gate.advice}")
            for gate in closed
        )
