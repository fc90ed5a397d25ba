"""Runs the statements of `[hooks] after_build`."""

from itertools import groupby

from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.hooks import RunHooks


@perform.register
def run_hooks(operation: RunHooks, run: StepRun) -> None:
    for file, hooks in groupby(operation.statements, lambda hook: hook.file):
        with run.session.step(f"Hook {file}"):
            for hook in hooks:
                with run.blaming(file, hook.line):
                    # A hook can be run again, so a cancelled run need not wait for it.
                    run.session.execute(hook.sql, run.client.settings.lenient, slow=True)
    perform(operation.record, run)
