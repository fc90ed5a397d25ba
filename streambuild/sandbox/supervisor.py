"""The sandbox's background process: hosts the broker and the registry, and keeps each shard alive."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from streambuild.sandbox.broker import start_broker
from streambuild.sandbox.control import STATE_FILE
from streambuild.sandbox.engine import Ports, configure
from streambuild.sandbox.ports import reserved_port
from streambuild.sandbox.registry import Registry

# An engine that fails within this many seconds cannot start at all, so it is not restarted.
_SHORTEST_LIFE = 2


def supervise(folder: Path, shards: int, owner: int) -> None:
    """Runs until told to stop, until its folder is deleted, or until `owner` (if not 0) exits."""
    broker = start_broker()
    with ExitStack() as held:
        cluster = [
            Ports(http=held.enter_context(reserved_port()), native=held.enter_context(reserved_port()))
            for _ in range(shards)
        ]
        _keep_serving(folder, broker, cluster, owner)


def _keep_serving(folder: Path, broker: str, cluster: list[Ports], owner: int) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    os.umask(0o077)
    password = secrets.token_hex(16)
    homes = [folder / f"shard{number}" for number in range(len(cluster))]
    for home, ports in zip(homes, cluster, strict=True):
        configure(home, ports, cluster, password)
    engines = {home: _start_engine(home) for home in homes}
    try:
        state = {
            "pid": os.getpid(),
            "ports": [ports.http for ports in cluster],
            "password": password,
            "broker": broker,
            "registry": Registry().url,
        }
        draft = folder / f"{STATE_FILE}.new"
        draft.write_text(json.dumps(state))
        draft.replace(folder / STATE_FILE)
        while not stopping.wait(0.2) and (folder / STATE_FILE).exists() and owner in (0, os.getppid()):
            for home, (engine, started) in engines.items():
                if engine.poll() is None:
                    continue
                if engine.returncode > 0 and time.monotonic() - started < _SHORTEST_LIFE:
                    return
                engines[home] = _start_engine(home)
    finally:
        # The data is of no use without the broker's messages, so there is nothing to flush.
        for home, (engine, _) in engines.items():
            engine.kill()
            engine.wait()
            shutil.rmtree(home, ignore_errors=True)


def _start_engine(home: Path) -> tuple[subprocess.Popen[bytes], float]:
    command = [sys.executable, "-P", "-m", "streambuild.sandbox.engine", str(home)]
    # The engine's S3 client must not ask a cloud's metadata service for a region or for credentials.
    environment = {**os.environ, "TZ": "UTC", "AWS_EC2_METADATA_DISABLED": "true"}
    engine = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
    (home / "pid").write_text(str(engine.pid))
    return engine, time.monotonic()


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
