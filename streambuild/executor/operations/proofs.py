"""Stops a step before its commit point if a table that it replaces holds history."""

import math
from collections.abc import Mapping

from streambuild.concurrency import concurrently
from streambuild.errors import Diagnostic, Refused
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.proofs import Proof, Prove, Recount
from streambuild.planner.plan import KEEP_OR_LOSE
from streambuild.sql.quoting import literal
from streambuild.warehouse.proofs import Prover


@perform.register
def prove(operation: Prove, run: StepRun) -> None:
    def catch_up() -> None:
        perform(operation.catch_up, run)

    def measure(proof: Proof) -> Prover:
        return Prover(run.client, proof, run.session.rows)

    # A query that failed beside others, for want of memory or a slot, may pass alone.
    provers = [
        measure(prover.proof) if prover.has_failed else prover
        for prover in concurrently(measure, operation.proofs)
    ]
    catch_up()
    losses = {}
    for prover, settled in zip(provers, concurrently(Prover.by_successor, provers), strict=True):
        if prover.has_failed:
            settled = prover.by_successor()
        outcome, table = settled or prover.by_recomputation(catch_up), prover.proof.table
        if outcome.loss:
            losses[table] = outcome.loss
        elif outcome.remark:
            run.session.warn(f"{table} {outcome.remark}")
        if outcome.is_level:
            run.level_tables.add(table)
    _require_consent(run, losses)


@perform.register
def recount(operation: Recount, run: StepRun) -> None:
    pairs = [pair for pair in operation.pairs if pair.proof.table in run.level_tables]
    if not pairs or run.stalls.sources or run.left_out_redeliveries:
        return
    # One look at the stored rows settles most, and keeps the hold short.
    stored = _stored_rows(run, [name for pair in pairs for name in (pair.proof.table, pair.shadow)])
    doubted = [
        pair
        for pair in pairs
        if pair.shares_parts or stored.get(pair.proof.table, math.inf) > stored.get(pair.shadow, 0)
    ]
    count = "(SELECT count() FROM {})".format
    differences = (
        f"{count(run.ddl.name(pair.proof.table))} - {count(run.ddl.name(pair.shadow))}" for pair in doubted
    )
    excesses = run.client.value(f"SELECT [{', '.join(differences)}] AS excesses") if doubted else ()
    losses = {
        pair.proof.table: f"holds {pair.proof.units[0].describe(excess)} that {pair.proof.lack}."
        for pair, excess in zip(doubted, excesses, strict=True)
        if excess > 0
    }
    _require_consent(run, losses)


def _stored_rows(run: StepRun, tables: list[str]) -> dict[str, int]:
    """Leaves out a table whose engine keeps no count."""
    rows = run.client.rows(f"""
        SELECT name, total_rows FROM system.tables
        WHERE database = {literal(run.ddl.database)} AND has({literal(tables)}, name)
            AND total_rows IS NOT NULL""")
    return {row["name"]: row["total_rows"] for row in rows}


def _require_consent(run: StepRun, losses: Mapping[str, str]) -> None:
    if losses and not run.session.run.allows_history_loss:
        raise Refused(
            Diagnostic(f"{table} {loss} They would be lost.", hint=KEEP_OR_LOSE)
            for table, loss in losses.items()
        )
    for table, loss in losses.items():
        run.session.warn(f"{table} {loss} They are dropped, as --allow-history-loss allows.")
