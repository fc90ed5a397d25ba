"""Runs the proofs that a plan can afford, and adds what they find to it."""

from collections.abc import Sequence
from dataclasses import replace

from streambuild.concurrency import concurrently
from streambuild.planner.plan import EarlyProof, Plan
from streambuild.warehouse.client import Client
from streambuild.warehouse.proofs import Outcome, Prover


def with_proofs(plan: Plan, clients: Sequence[Client]) -> Plan:
    def run(client: Client, early: EarlyProof) -> Outcome:
        return Prover(client, early.proof).by_recomputation()

    pairs = [(client, early) for client, proofs in zip(clients, plan.proofs, strict=True) for early in proofs]
    outcomes = concurrently(lambda pair: run(*pair), pairs)
    gates = {(gate.kind, gate.subject, gate.token): gate for gate in plan.gates}
    warnings = list(plan.warnings)
    for (_, early), outcome in zip(pairs, outcomes, strict=True):
        proof = early.proof
        if outcome.loss and early.warning:
            warnings.append(f"{early.warning} {proof.table} {outcome.loss}")
        elif outcome.loss and (gate := early.gate):
            message = f"{proof.table} {outcome.loss} They would be lost.{gate.message}"
            gates.setdefault((gate.kind, gate.subject, None), replace(gate, message=message))
        elif outcome.remark and not early.warning:
            warnings.append(f"{proof.table} {outcome.remark}")
    return replace(plan, gates=tuple(gates.values()), warnings=tuple(dict.fromkeys(warnings)))
