"""The speed benchmark's work on a server: each program builds the same project in a database of its own."""

import json
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from speed_projects import CASCADE, landing_insert, write_cascade
from speed_timing import Sample, timed

from streambuild.sandbox.control import Sandbox
from streambuild.warehouse.client import Client

_THREADED = {"max_insert_threads": 4, "parallel_view_processing": 1}


class Target:
    """A built project whose landing table can be filled."""

    def __init__(self, sandbox: Sandbox, database: str, program: Path, scratch: Path) -> None:
        self.database = database
        self.program = program
        self.root = write_cascade(scratch / database, sandbox.broker)
        self.client = Client(sandbox.connections[0], database)
        self.landed = 0
        self._partition_by = ""
        self.rebuild()

    def land(self, rows: int, apart_ms: float = 50) -> None:
        """Grows the landing table to so many rows. The models see none of them until they are rebuilt."""
        if rows <= self.landed:
            return
        view = f"{self.database}.mv__{CASCADE[0]}"
        self.client.execute(f"DETACH TABLE {view} SYNC")
        self.client.execute(
            landing_insert(f"{self.database}.raw__orders", self.landed, rows, apart_ms), _THREADED
        )
        self.client.execute(f"ATTACH TABLE {view}")
        self.landed = rows

    def rebuild(self, *options: str) -> Sample:
        settle(self.client)
        sample = run_connected(
            self.program, ["build", "--auto-approve", "--events", *options], self.root, self.client
        )
        built = self.client.value(f"SELECT count() FROM {self.database}.tbl__{CASCADE[0]}")
        if built != self.landed:
            sys.exit(f"{self.program} replayed {built:,} rows of {self.landed:,}.")
        return sample

    def edit(self, model: str, old: str, new: str) -> None:
        path = self.root / "pipelines" / "pl__p0" / f"{model}.sql"
        path.write_text(path.read_text().replace(old, new, 1))

    def partition(self, models: Iterable[str], key: str) -> None:
        for model in models:
            self.edit(model, f"{self._partition_by}order_by", f'partition_by "{key}", order_by')
        self._partition_by = f'partition_by "{key}", '

    def generate_first_model(self) -> None:
        """Has `generate model` write it, and gives it the old one's sorting key and replay columns."""
        run_connected(
            self.program, ["generate", "model", "new", "--source", "orders"], self.root, self.client
        )
        folder = self.root / "pipelines" / "pl__p0"
        (folder / "new.sql").replace(folder / f"{CASCADE[0]}.sql")
        self.edit(CASCADE[0], 'order_by ["_replay_timestamp"]', 'order_by ["order_id"]')
        self.edit(CASCADE[0], "SELECT\n", "SELECT\n  _replay_partition::Int32, _replay_offset::Int64,\n")

    def add_column(self) -> Sample:
        """To the first model, forward-only."""
        self.edit(CASCADE[0], "SELECT\n", f"SELECT\n    0::UInt8 AS added_{time.monotonic_ns()},\n")
        return self.rebuild("--changed", "--forward-only")

    def rebuild_watching_memory(self) -> tuple[Sample, int]:
        """Also gives the most that the server's memory rose above its level before."""
        settle(self.client)
        tracked = "SELECT value FROM system.metrics WHERE metric = 'MemoryTracking'"
        readings = [self.client.value(tracked)]
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.1):
                readings.append(self.client.value(tracked))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            sample = self.rebuild()
        finally:
            done.set()
            watcher.join()
        return sample, max(readings) - readings[0]

    def bare_insert(self) -> Sample:
        """One threaded INSERT ... SELECT of the landed rows into empty copies of the tables and views."""
        client, own = self.client, self.database
        client.execute("CREATE DATABASE bare")
        selects = {
            name: client.value(
                f"SELECT as_select FROM system.tables WHERE database = '{own}' AND name = 'mv__{name}'"
            )
            for name in CASCADE
        }
        for name in CASCADE:
            client.execute(f"CREATE TABLE bare.tbl__{name} AS {own}.tbl__{name}")
        for name in CASCADE[1:]:
            select = selects[name].replace(f"{own}.tbl__", "bare.tbl__")
            client.execute(f"CREATE MATERIALIZED VIEW bare.mv__{name} TO bare.tbl__{name} AS {select}")
        settle(client)
        started = time.perf_counter()
        client.execute(f"INSERT INTO bare.tbl__{CASCADE[0]} {selects[CASCADE[0]]}", _THREADED)
        seconds = time.perf_counter() - started
        require_same_rows(client, own, "bare")
        client.execute("DROP DATABASE bare SYNC")
        return Sample(seconds)


def connection_to(client: Client) -> tuple[list[str], dict[str, str]]:
    """The flags and the environment that point a command at the client's database."""
    connection = client.connection
    flags = ["--host", connection.host, "--port", str(connection.port), "--username", connection.username]
    return [*flags, "--database", client.database], {"STREAMBUILD_CLICKHOUSE_PASSWORD": connection.password}


def run_connected(program: Path, arguments: list[str], root: Path, client: Client) -> Sample:
    flags, environment = connection_to(client)
    return timed(program, [*arguments, *flags], root, environment)


def replay_of(rebuild: Sample) -> Sample:
    """The part of one of our rebuilds that its events attribute to replay."""
    events = [json.loads(line) for line in rebuild.output.splitlines()]
    steps = [event for event in events if event["kind"] == "step_finished"]
    return Sample(sum(step["seconds"] for step in steps if step["message"].startswith("Replay ")))


def selects_of_plan(program: Path, root: Path, client: Client) -> int:
    """Builds the project, then counts on the server the SELECTs that one `plan` sends."""
    run_connected(program, ["build", "--auto-approve"], root, client)
    counter = "SELECT value FROM system.events WHERE event = 'InitialSelectQuery'"
    before = client.value(counter)
    run_connected(program, ["plan"], root, client)
    return int(client.value(counter) - before - 1)


def require_same_rows(client: Client, first: str, second: str, models: Iterable[str] = CASCADE) -> None:
    for name in models:
        digest = "SELECT count() AS rows, sum(cityHash64(*)) AS hash FROM {}.tbl__{} SETTINGS final = 1"
        if client.rows(digest.format(first, name)) != client.rows(digest.format(second, name)):
            sys.exit(f"tbl__{name} holds different rows in `{first}` and in `{second}`.")


def settle(client: Client) -> None:
    """Waits out the merges that earlier work left, which would slow whoever runs next."""
    quiet = 0
    while quiet < 3:
        time.sleep(0.1)
        quiet = 0 if client.value("SELECT count() FROM system.merges") else quiet + 1
