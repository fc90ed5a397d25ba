"""Completes each shadow's mark with what only the server can tell, and writes it."""

from dataclasses import replace

from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.difference import seal
from streambuild.planner.operations.definitions import RecordDefinitions
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.warehouse.inspect import read_relations


@perform.register
def record_definitions(operation: RecordDefinitions, run: StepRun) -> None:
    client = run.client
    work = read_relations(client, prefix=names.work_prefix(run.session.run.id))
    for shadow in operation.shadows:
        table, view = work.get(shadow.table), work.get(shadow.view)
        if not (table and view):
            raise StreamBuildError(
                f"The new table of `{shadow.mark.name}` was dropped during this build.", "Run it again."
            )
        assert shadow.mark.definition
        sealed = seal(table, view, client.database, client.version)
        definition = replace(shadow.mark.definition, seal=sealed, rows=table.rows or 0)
        run.session.execute(shadow.record.write(literal(replace(shadow.mark, definition=definition).comment)))
