"""A throwaway PostgreSQL on loopback, from the programs that are installed."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from streambuild.sandbox.ports import reserved_port
from tests.harness.servers import USE_CONTAINERS
from tests.harness.waiting import unavailable, wait_until

# It needs quoting in SQL and in a connection string.
PASSWORD = "Zq8vK2xw it's \\ Hn4tR7pd"


@dataclass(frozen=True)
class Postgres:
    programs: Path
    # Holds its data and its socket.
    folder: Path
    port: int
    host: str = "127.0.0.1"

    def execute(self, sql, check=True):
        done = self._psql(sql)
        assert not (check and done.returncode), done.stderr
        return not done.returncode

    def rows(self, sql):
        """Each as a dict."""
        done = self._psql(f"SELECT json_agg(found) FROM ({sql}) AS found", "--tuples-only", "--no-align")
        assert not done.returncode, done.stderr
        return json.loads(done.stdout.strip() or "[]")

    def _psql(self, sql, *options):
        login = ["--host", self.folder, "--port", str(self.port), "--username", "postgres"]
        command = [self.programs / "psql", "--no-psqlrc", *login, *options, "--command", sql]
        return subprocess.run(command, capture_output=True, text=True)

    def set_password(self, user, password):
        self.execute(f"ALTER USER {user} PASSWORD $${password}$$")


@contextmanager
def running_postgres():
    if USE_CONTAINERS:
        pytest.skip("ClickHouse in a container cannot reach a PostgreSQL on this machine's loopback.")
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        unavailable("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    programs = Path(found).resolve().parent
    # Not pytest's folder, which is closed to other users: PostgreSQL refuses to run as root.
    with reserved_port() as port, tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            options["user"] = "postgres"
            shutil.chown(folder, "postgres")
        login = ["--username=postgres", "--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run(
            [programs / "initdb", "--no-sync", "--locale=C", *login, "data"], check=True, **options
        )
        serve = [programs / "postgres", "-F", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **options) as process:
            try:
                server = Postgres(programs, Path(folder), port)
                wait_until(lambda: server.execute("SELECT 1", check=False))
                yield server
            finally:
                process.send_signal(signal.SIGINT)
