"""Starts, finds and stops the sandbox that lives in a folder."""

import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import Path
from typing import IO

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.settings import Connection
from streambuild.sandbox.engine import USERNAME
from streambuild.waiting import wait_until

STATE_FILE = "state.json"
# Locked by the supervisor for as long as it lives, so a reused process id is never mistaken for it.
_ALIVE_FILE = "alive"
_LOG_FILE = "sandbox.log"
_PATIENCE = 60
_LONGEST_PAUSE = 0.02


@frozen
class Sandbox:
    folder: Path
    pid: int
    # The HTTP port of each shard.
    ports: list[int]
    broker: str
    password: str = field(repr=False)
    # The schema registry's URL. A sandbox that an earlier release started has none.
    registry: str = ""

    @property
    def connections(self) -> tuple[Connection, ...]:
        return tuple(Connection("127.0.0.1", port, USERNAME, self.password) for port in self.ports)

    @property
    def state_file(self) -> Path:
        return self.folder / STATE_FILE


def project_folder(root: Path) -> Path:
    return root / ".streambuild" / "sandbox"


def find(folder: Path) -> Sandbox | None:
    try:
        state = json.loads((folder / STATE_FILE).read_text())
    except FileNotFoundError:
        return None
    return Sandbox(folder, **state) if _is_alive(folder) else None


def start(folder: Path, shards: int = 1, *, ends_with_caller: bool = False) -> Sandbox:
    """Starts a sandbox in the folder, or returns the one that is already running there."""
    if sys.platform == "win32":
        raise StreamBuildError("The sandbox runs on Linux and macOS only.", "On Windows, use WSL.")
    if importlib.util.find_spec("chdb") is None:
        raise StreamBuildError(
            "The sandbox is not installed.",
            'In your clone of StreamBuild, run: pip install ".[sandbox]"',
        )
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _exclusive(folder.parent / f"{folder.name}.lock"):
        if running := find(folder):
            return running
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        owner = os.getpid() if ends_with_caller else 0
        module = [sys.executable, "-P", "-m", "streambuild.sandbox.supervisor"]
        with _exclusive(folder / _ALIVE_FILE) as alive, (folder / _LOG_FILE).open("wb") as log:
            subprocess.Popen(
                [*module, str(folder), str(shards), str(owner)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                start_new_session=True,
            )
        wait_until(lambda: not _is_alive(folder) or _answers(find(folder)), _PATIENCE, _LONGEST_PAUSE)
        sandbox = find(folder)
        if sandbox and _answers(sandbox):
            return sandbox
        last_words = (folder / _LOG_FILE).read_text(errors="replace").strip()[-1000:]
        stop(folder)
        raise StreamBuildError("The sandbox did not start.", last_words or None)


def stop(folder: Path) -> bool:
    """Stops the sandbox and deletes its data. Returns False if it was not running."""
    sandbox = find(folder)
    if sandbox:
        with suppress(ProcessLookupError):
            os.kill(sandbox.pid, signal.SIGTERM)
        wait_until(lambda: not _is_alive(folder), _PATIENCE, _LONGEST_PAUSE)
    shutil.rmtree(folder, ignore_errors=True)
    return sandbox is not None


@contextmanager
def _exclusive(path: Path) -> Iterator[IO[str]]:
    import fcntl

    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _is_alive(folder: Path) -> bool:
    import fcntl

    try:
        with (folder / _ALIVE_FILE).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _answers(sandbox: Sandbox | None) -> bool:
    if sandbox is None:
        return False
    try:
        for port in sandbox.ports:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
    except OSError:
        return False
    return True
