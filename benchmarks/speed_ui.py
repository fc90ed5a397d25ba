"""The speed benchmark's `ui` part: how long each page takes, with its panels, in a large built project."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html import unescape
from pathlib import Path
from urllib.request import urlopen

from speed_projects import write_chains
from speed_server import connection_to, run_connected, settle
from speed_timing import Report, Sample, in_turn, median_seconds

from streambuild.sandbox.control import Sandbox
from streambuild.warehouse.client import Client

GOAL_SECONDS = 0.5
PAGES = (
    "/", "/lineage", "/lineage?level=models", "/models", "/models/p0_m5", "/models/p0_m5?tab=preview",
    "/models/p0_m5?tab=data", "/sources", "/sources/orders", "/sources/orders?tab=messages",
    "/plan?changed=1", "/runs", "/deployments", "/quality",
)  # fmt: skip
# As many as the page's script loads at once.
_PANELS_AT_ONCE = 4


def measure_pages(
    report: Report, program: Path, sandbox: Sandbox, root: Path, models: int, runs: int
) -> None:
    client = Client(sandbox.connections[0], "ui")
    run_connected(
        program, ["build", "--auto-approve"], write_chains(root, models, broker=sandbox.broker), client
    )
    settle(client)
    flags, environment = connection_to(client)
    command = [program, "dev", "--ui-port", "0", *flags]
    with subprocess.Popen(
        command, cwd=root, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as ui:
        try:
            address = next(found[0] for line in ui.stdout or () if (found := re.search(r"http://\S+", line)))
            # It reads every definition. Later visits ask only for those that have changed.
            report.times(f"ui, {models:,} models: the first visit", [_visit(address, "/")])
            samples = in_turn(runs, {page: partial(_visit, address, page) for page in PAGES})
        finally:
            ui.terminate()
    for page, taken in samples.items():
        seconds = median_seconds(taken)
        report.figure(
            f"ui, {models:,} models: {page}",
            f"{seconds:.2f} s",
            f"{GOAL_SECONDS} s",
            seconds / GOAL_SECONDS,
            1,
        )


def _visit(address: str, page: str) -> Sample:
    """Until the page, its panels and their panels have all arrived. A browser's drawing is not included."""

    def panels_in(path: str) -> list[str]:
        with urlopen(address + path) as answer:
            return [unescape(found) for found in re.findall(r'data-panel="([^"]+)"', answer.read().decode())]

    with ThreadPoolExecutor(_PANELS_AT_ONCE) as pool:
        started, paths = time.perf_counter(), [page]
        while paths:
            paths = [panel for panels in pool.map(panels_in, paths) for panel in panels]
        return Sample(time.perf_counter() - started)
