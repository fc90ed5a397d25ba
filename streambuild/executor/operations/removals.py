"""Records what models keep of removed rows, and waits for the deletions."""

from collections import Counter, defaultdict
from dataclasses import replace

from streambuild.catalog.details import RemovalDetails
from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.removals import AwaitRemovals, RecordResidue
from streambuild.sql.quoting import literal
from streambuild.sql.removal import TAG
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.rehearsal import lacks_resources


@perform.register
def record_residue(operation: RecordResidue, run: StepRun) -> None:
    before = operation.mark.details_as(RemovalDetails)
    most: defaultdict[str, Counter[str]] = defaultdict(Counter)
    tables = set(before.tables)
    for measure in operation.measures:
        try:
            ((numbers,),) = map(dict.values, run.session.rows(measure.select))
        except ServerError as error:
            if lacks_resources(error):
                raise
            # A model that throws on these rows has never counted them.
            continue
        if numbers:
            most[measure.model] |= Counter(dict(zip(measure.units, numbers, strict=True)))
            tables.add(measure.uuid)
    summed = {name: dict(found + Counter(before.residue.get(name))) for name, found in most.items()}
    details = replace(before, residue={**before.residue, **summed}, tables=tuple(sorted(tables)))
    run.session.execute(operation.remark.write(literal(replace(operation.mark, details=details).comment)))


@perform.register
def await_removals(operation: AwaitRemovals, run: StepRun) -> None:
    def are_done() -> bool:
        unfinished = run.session.rows(f"""
            SELECT table, mutation_id AS id, latest_fail_reason != '' AS fails FROM system.mutations
            WHERE database = {literal(run.ddl.database)} AND has({literal(list(operation.tables))}, table)
                AND NOT is_done AND position(command, {literal(TAG)})""")
        for mutation in filter(lambda found: found["fails"], unfinished):
            # The server's reason may quote a row.
            error = StreamBuildError(
                f"The deletion from {mutation['table']} fails.",
                f"Look up {mutation['id']} in system.mutations, and remove the cause.",
            )
            error.outcome = "The server keeps trying. Run the command again to see what is left."
            raise error
        return not unfinished

    run.session.wait_until(are_done)
