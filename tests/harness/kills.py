"""Runs a command in a real process that is sent a signal just before a chosen statement."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

from streambuild.cli.main import program
from streambuild.sql.ddl import in_parallel
from streambuild.warehouse.client import Client
from tests.harness.waiting import wait_until

# Forking a process that has its imports saves most of a second per kill.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["streambuild.warehouse.transport", "streambuild.cli.builds", "pytest"])


class Doomed:
    """`at` is the number of a writing statement, from 0, or text in it; a list of those is met in turn."""

    def __init__(self, project, arguments, at, sent=signal.SIGKILL):
        self._log = project.root.parent / "doomed.log"
        words = [*arguments, "--project-dir", str(project.root)]
        marks = at if isinstance(at, list) else [at]
        self.process = _processes.Process(
            target=_run, args=(words, marks, sent, self._log, dict(os.environ)), daemon=True
        )
        self.process.start()

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        """The exit code; minus the signal if that ended it."""
        self.process.join(120)
        assert self.process.exitcode is not None, self.output
        return self.process.exitcode

    def wait_until_stopped(self):
        """For SIGSTOP."""
        wait_until(lambda: not self.process.is_alive() or self._state() == "T")
        assert self.process.is_alive(), self.output
        return self

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)
        return self.wait()

    def _state(self):
        return os.popen(f"ps -o state= -p {self.process.pid}").read().strip()[:1]


def kill_points(project, *arguments, step=1, first=0):
    """Kills the command before each statement in turn, yielding after each kill, until it gets through."""
    for number in itertools.count(first, step):
        doomed = Doomed(project, arguments, number)
        if doomed.wait() == 0:
            return
        assert doomed.wait() == -signal.SIGKILL, doomed.output
        yield number


def _run(words, marks, sent, log, environment):
    # The fork server has the environment of the first test that used it.
    os.environ.clear()
    os.environ.update(environment)
    execute, numbers = Client.execute, itertools.count()

    def signal_then_execute(client, sql, *arguments, **options):
        # Checks change nothing, and the heartbeat's thread keeps its own time.
        is_check = sql.startswith(("DESCRIBE", "EXPLAIN", "CREATE TEMPORARY"))
        if marks and not is_check and not threading.current_thread().name.endswith("(keep)"):
            # Joined statements may end anywhere if the server dies. Those that go as one have settings.
            parts = [sql] if "max_threads" in str(arguments[:1]) else sql.split(in_parallel(["", ""]))
            for place, part in enumerate(parts):
                number = next(numbers)
                if marks[0] == number or (isinstance(marks[0], str) and marks[0] in part):
                    marks.pop(0)
                if not marks:
                    if place:
                        execute(client, in_parallel(parts[:place]), *arguments, **options)
                    os.kill(os.getpid(), sent)
                    sql = in_parallel(parts[place:])
                    break
        return execute(client, sql, *arguments, **options)

    Client.execute = signal_then_execute
    with Path(log).open("w", buffering=1) as sys.stdout:
        sys.stderr = sys.stdout
        program(words)
