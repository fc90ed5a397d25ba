"""The speed benchmark's `ui` part: how long each kind of page takes, with its panels, in a large project."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from html import unescape
from pathlib import Path
from urllib.request import urlopen

from confluent_kafka import Producer
from speed_projects import landing_insert, write_chains
from speed_server import run_connected, settle
from speed_timing import Report, Sample, in_turn, median_seconds

from streambuild.sandbox.control import Sandbox, project_folder
from streambuild.warehouse.client import Client

GOAL_SECONDS = 0.5
# The names in braces stand for the IDs of a run and of three deployments.
PAGES = (
    "/", "/lineage", "/lineage?level=models", "/lineage?focus=p0_m5", "/lineage?pipeline=pl__p0",
    "/models", "/models?all=1", "/models?q=p0_m", "/models/p0_m5", "/models/p0_m5?tab=sql",
    "/models/p0_m5?tab=preview",
    "/models/p0_m5?tab=data", "/sources", "/sources/orders", "/sources/orders?tab=messages",
    "/sources/orders?tab=rejected", "/sources/orders?tab=sql", "/sources/orders/pause",
    "/sources/orders/resume", "/sinks", "/sinks/feed", "/plan", "/plan?changed=1", "/plan?select=p1_m5",
    "/runs", "/runs/{largest}", "/deployments", "/deployments/{staged}", "/deployments/{active}",
    "/deployments/{retained}", "/deployments/clean-up", "/quality", "/quality?all=1",
)  # fmt: skip
# A plan, a comparison of data and a readiness check take as long as their commands do. The page says that it
# is waiting for them, and they are timed apart from it.
_COMMANDS = re.compile(r"/panels/(plans/|deployments/[^/]+/(diff|readiness))")
# As many as the page's script loads at once.
_PANELS_AT_ONCE = 4
_ROWS = 1000
_SINK = 'sinks:\n  - {{name: feed, kind: kafka, model: p0_m9, topic: feed, broker_list: "{}"}}\n'
_TEST = """TEST (name "{0} passes a row on");

WITH
    __source__orders AS (SELECT '{{"order_id": 1}}' AS kafka_value),
    __expected__{0} AS (SELECT 1 AS order_id)
SELECT 1
"""


@dataclass(frozen=True)
class Visit(Sample):
    """`seconds` leaves out the panels that do a command's work."""

    # With those panels, if the page has any.
    in_full: float | None = None


def measure_pages(
    report: Report, program: Path, sandbox: Sandbox, root: Path, models: int, runs: int
) -> None:
    client = Client(sandbox.connections[0], "ui")
    build_project(program, sandbox.broker, root, models, client)
    # With --sandbox, no page asks about a sink's topic, which the mock broker would not answer.
    project_folder(root).parent.mkdir(exist_ok=True)
    project_folder(root).symlink_to(sandbox.folder)
    addresses = page_addresses(program, root, client)
    starts, first = [], {}
    for page, path in addresses.items():
        began = time.perf_counter()
        with running_ui(program, root, client) as (_, site):
            starts.append(Sample(time.perf_counter() - began))
            first[page] = visit(site, path)
    with running_ui(program, root, client) as (_, site):
        later = in_turn(runs, {page: partial(visit, site, path) for page, path in addresses.items()})
        saves = [_after_a_save(site, root / "pipelines" / "pl__p0" / "p0_m5.sql") for _ in range(runs)]
    report.times(f"ui, {models:,} models: until it serves", starts)
    report.times("ui: /models/p0_m5, just after a save", saves)
    for page, taken in later.items():
        seconds = first[page].seconds, median_seconds(taken)
        measured, ratio = "{:.2f} s, then {:.2f} s".format(*seconds), max(seconds) / GOAL_SECONDS
        report.figure(f"ui: {page}", measured, f"{GOAL_SECONDS} s", ratio, 1)
        if in_full := [Sample(each.in_full) for each in taken if isinstance(each, Visit) and each.in_full]:
            report.times("    until its plan or comparison is there", in_full)


def build_project(program: Path, broker: str, root: Path, models: int, client: Client) -> None:
    """Gives every page something to show: rows, audits, tests, a sink, and deployments in three states."""

    def run(*arguments: str) -> None:
        run_connected(program, list(arguments), root, client)

    write_chains(root, models, broker=broker)
    pipelines = sorted((root / "pipelines").iterdir())
    for model in root.glob("pipelines/*/*.sql"):
        model.write_text(model.read_text().replace("]);", "], columns (order_id (audits [not_null])));", 1))
    for folder in ("tests", "sinks"):
        (root / folder).mkdir(exist_ok=True)
    for first in root.glob("pipelines/*/*_m0.sql"):
        (root / "tests" / first.name).write_text(_TEST.format(first.stem))
    (root / "sinks" / "feed.yml").write_text(_SINK.format(broker))
    # Asking creates the topic.
    Producer({"bootstrap.servers": broker}).list_topics("feed", timeout=30)
    (pipelines[-1] / "pipeline.toml").write_text('mode = "virtual"\n')
    run("build", "--auto-approve")
    client.execute(landing_insert(f"{client.database}.raw__orders", 0, _ROWS))
    edited = max(pipelines[-1].glob("*.sql"))
    for _ in range(2):
        staged = _deployments(program, root, client)[0]
        run("deployment", "promote", staged["id"], "--auto-approve")
        edited.write_text(edited.read_text().replace("(cents + ", "(cents + 1 + "))
        run("build", "--auto-approve", "--changed")
    settle(client)


def page_addresses(program: Path, root: Path, client: Client) -> dict[str, str]:
    ids = {found["status"]: found["id"] for found in _deployments(program, root, client)}
    ids["largest"] = client.value(
        f"SELECT run_id FROM {client.database}._streambuild_runs GROUP BY run_id ORDER BY count() DESC"
    )
    return {page: page.format(**ids) for page in PAGES}


def _deployments(program: Path, root: Path, client: Client) -> list[dict[str, str]]:
    return json.loads(run_connected(program, ["deployment", "list", "--json"], root, client).output)[
        "deployments"
    ]


@contextmanager
def running_ui(program: Path, root: Path, client: Client) -> Iterator[tuple[int, str]]:
    """Gives its process ID and its address, once it serves."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [program, "dev", "--ui-port", "0", "--sandbox", "--database", client.database]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=root, env=inherited, text=True, **output) as ui:
        try:
            found = (re.search(r"http://\S+", line) for line in ui.stdout or ())
            site = next(filter(None, found))[0]
            urlopen(f"{site}/static/icon.svg").close()
            yield ui.pid, site
        finally:
            ui.terminate()


def visit(site: str, page: str) -> Visit:
    """Until the page, its panels and their panels have all arrived. A browser's drawing is not included."""

    def load(path: str) -> list[str]:
        with urlopen(site + path) as answer:
            html = answer.read().decode()
        arrivals[path] = time.perf_counter() - started
        return [unescape(found) for found in re.findall(r'data-panel="([^"]+)"', html)]

    arrivals: dict[str, float] = {}
    with ThreadPoolExecutor(_PANELS_AT_ONCE) as pool:
        started = time.perf_counter()
        loading = {pool.submit(load, page)}
        while loading:
            loaded, loading = wait(loading, return_when=FIRST_COMPLETED)
            loading |= {pool.submit(load, panel) for each in loaded for panel in each.result()}
    quick = [seconds for path, seconds in arrivals.items() if not _COMMANDS.match(path)]
    return Visit(max(quick), in_full=max(arrivals.values()) if len(quick) < len(arrivals) else None)


def _after_a_save(site: str, model: Path) -> Visit:
    model.write_text(model.read_text() + "\n")
    return visit(site, f"/models/{model.stem}")
