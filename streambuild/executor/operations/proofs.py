"""Stops a step before its commit point if a table that it replaces holds history."""

from collections.abc import Mapping

from streambuild.errors import Diagnostic, Refused
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.proofs import Prove, Recount
from streambuild.planner.plan import KEEP_OR_LOSE
from streambuild.warehouse.proofs import Prover


@perform.register
def prove(operation: Prove, run: StepRun) -> None:
    def catch_up() -> None:
        perform(operation.catch_up, run)

    provers = [Prover(run.client, proof, run.session.rows) for proof in operation.proofs]
    catch_up()
    losses = {}
    for prover in provers:
        outcome, table = prover.by_successor() or prover.by_recomputation(catch_up), prover.proof.table
        if outcome.loss:
            losses[table] = outcome.loss
        elif outcome.remark:
            run.session.warn(f"{table} {outcome.remark}")
        if outcome.is_level:
            run.level_tables.add(table)
    _require_consent(run, losses)
    # A recomputation takes time, in which the spools have filled again.
    if len(run.level_tables) < len(provers):
        catch_up()


@perform.register
def recount(operation: Recount, run: StepRun) -> None:
    proof = operation.proof
    if proof.table not in run.level_tables or run.stalls.sources or run.left_out_redeliveries:
        return
    excess = run.client.value(
        f"SELECT (SELECT count() FROM {run.ddl.name(proof.table)}) - (SELECT count() FROM "
        f"{run.ddl.name(operation.shadow)})"
    )
    if excess > 0:
        _require_consent(run, {proof.table: f"holds {proof.units[0].describe(excess)} that {proof.lack}."})


def _require_consent(run: StepRun, losses: Mapping[str, str]) -> None:
    if losses and not run.session.run.allows_history_loss:
        raise Refused(
            Diagnostic(f"{table} {loss} They would be lost.", hint=KEEP_OR_LOSE)
            for table, loss in losses.items()
        )
    for table, loss in losses.items():
        run.session.warn(f"{table} {loss} They are dropped, as --allow-history-loss allows.")
