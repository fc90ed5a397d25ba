"""`--wait-for-lock`, with which a writing command queues behind another run."""

import random
import time
from functools import wraps
from typing import Any

import click

from streambuild.cli.options import Command, parse_seconds
from streambuild.errors import Overtaken
from streambuild.workspace import Workspace


def waiting_for_lock(command: Command) -> Command:
    """Adds the option. Put it directly on a command that takes `workspace`.

    The command starts over once the lock is free, since the other run may have changed what there is to do.
    """

    @click.option(
        "--wait-for-lock",
        "patience",
        callback=parse_seconds,
        metavar="DURATION",
        help="If another run has the lock, wait this long for it, such as 10m.",
    )
    @wraps(command)
    def run(workspace: Workspace, patience: int | None, **options: Any) -> Any:
        deadline, announced = time.monotonic() + (patience or 0), ""
        while True:
            try:
                if patience:
                    workspace.refuse_other_writers()
                return command(workspace=workspace, **options)
            except Overtaken as refusal:
                if time.monotonic() >= deadline:
                    raise
                if announced != (cause := refusal.diagnostics[0].message):
                    announced = cause
                    workspace.notify(f"Waiting: {cause}")
            # Uneven, so that the runs in a queue do not all plan at once.
            time.sleep(random.uniform(0.3, 1))

    return run
