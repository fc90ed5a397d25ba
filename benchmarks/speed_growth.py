"""The speed benchmark's parts for large projects: how long a source is held, and how long a plan takes."""

import json
import threading
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Producer
from speed_projects import adopt_source, landing_insert, write_chains
from speed_server import run_connected
from speed_timing import Report, Sample

from streambuild.sandbox.control import Sandbox
from streambuild.warehouse.client import Client

HELD_MODELS, HOLD_GOAL_SECONDS = 100, 1
PLANNED_MODELS, PLAN_GOAL_SECONDS = 300, 2
_MESSAGE = '{"order_id": 1, "store_id": 1000}'


def measure_holds(report: Report, program: Path, sandbox: Sandbox, scratch: Path, runs: int) -> None:
    for kind in ("kafka", "adopted"):
        client = Client(sandbox.connections[0], f"hold_{kind}")
        root = write_chains(scratch / client.database, HELD_MODELS, broker=sandbox.broker)
        send = _adopted_writer(client, root) if kind == "adopted" else _producer(sandbox.broker)
        run_connected(program, ["build", "--auto-approve"], root, client)
        work = f"longest hold, {HELD_MODELS} models, {kind}"
        holds = [_longest_hold(program, root, client, send) for _ in range(runs)]
        report.times(f"{work} / {HOLD_GOAL_SECONDS} s", holds, [Sample(HOLD_GOAL_SECONDS)], 1)
        report.times(f"{work}, worst run", [max(holds, key=lambda hold: hold.seconds)])
        holds = [_longest_hold(program, _with_all_edited(root), client, send) for _ in range(runs)]
        report.times(f"{work}, all edited", holds)
        client.execute(f"DROP DATABASE {client.database} SYNC")


def measure_plan(report: Report, program: Path, sandbox: Sandbox, scratch: Path, runs: int) -> None:
    client = Client(sandbox.connections[0], "wide")
    root = write_chains(scratch / client.database, PLANNED_MODELS, broker=sandbox.broker)
    run_connected(program, ["build", "--auto-approve"], root, client)
    client.execute(landing_insert(f"{client.database}.raw__orders", 0, 1000))
    plans = [run_connected(program, ["plan"], root, client) for _ in range(runs)]
    report.times(
        f"plan, {PLANNED_MODELS} models / {PLAN_GOAL_SECONDS} s", plans, [Sample(PLAN_GOAL_SECONDS)], 1
    )
    client.execute(f"DROP DATABASE {client.database} SYNC")


def _with_all_edited(root: Path) -> Path:
    for path in root.glob("pipelines/*/*.sql"):
        path.write_text(path.read_text().replace("::UInt64 AS cents", "::UInt64::UInt64 AS cents"))
    return root


def _producer(broker: str) -> Callable[[], object]:
    producer = Producer({"bootstrap.servers": broker})
    return lambda: (producer.produce("orders", _MESSAGE), producer.flush())


def _adopted_writer(client: Client, root: Path) -> Callable[[], object]:
    table = f"{client.database}.incoming"
    client.execute(f"CREATE DATABASE {client.database}")
    client.execute(f"CREATE TABLE {table} {adopt_source(root, 'incoming')}")
    return lambda: client.execute(f"INSERT INTO {table} (kafka_value) SELECT '{_MESSAGE}'")


def _longest_hold(program: Path, root: Path, client: Client, send: Callable[[], object]) -> Sample:
    """Of one rebuild, during which a message arrives every two seconds."""
    done = threading.Event()

    def write() -> None:
        while not done.wait(2):
            send()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        output = run_connected(program, ["build", "--auto-approve", "--events"], root, client).output
    finally:
        done.set()
        writer.join()
    events = map(json.loads, output.splitlines())
    return Sample(max(event["seconds"] for event in events if event["kind"] == "source_released"))
