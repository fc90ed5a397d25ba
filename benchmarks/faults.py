"""Rebuilds under traffic, kills and disturbs builds, and counts what went wrong.

Usage: .venv/bin/python benchmarks/faults.py [--rebuilds 200] [--no-kills] [--kafka]
"""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import disturbances, history_faults
from streambuild.sandbox import control
from tests.harness.apache_kafka.node import running_kafka
from tests.harness.kills import kill_points
from tests.harness.project import Project
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

SOURCES = {
    "managed": {},
    "adopted": {"adopted": True},
    "adopted, async inserts": {"adopted": True, "mode": "timestamp"},
}


@dataclass
class Score:
    rebuilds: int = 0
    kills: int = 0
    disturbances: int = 0
    rows: int = 0
    lost: int = 0
    doubled: int = 0
    reads: int = 0
    # Failed or short reads, and failed writes.
    bad: int = 0
    holds: list[float] = field(default_factory=list)

    def add_traffic(self, seen):
        self.reads += seen.reads
        self.bad += len(seen.faults)

    def judge(self, project):
        """After every rebuild, since the next one would repair what this one got wrong."""
        summed = "SELECT sum(events) FROM tbl__totals"
        with suppress(AssertionError):
            wait_until(lambda: project.value(summed) >= project.sent, 20)
        rows, distinct = project.rows("SELECT count(), uniqExact(id) FROM tbl__parsed")[0]
        self.lost += max(project.sent - distinct, project.sent - project.value(summed), 0)
        self.doubled += max(rows - distinct, project.value(summed) - project.sent, 0)


def rebuild(project, score, selections):
    for selection in selections:
        with traffic(project, pause=0.01, check=False) as seen:
            output = project.run("build", "--auto-approve", "--events", *selection).stdout
        events = map(json.loads, output.splitlines())
        score.holds += [event["seconds"] for event in events if event["kind"] == "source_released"]
        score.rebuilds += 1
        score.add_traffic(seen)
        score.judge(project)


def kill(project, score, *options, step=1):
    points = kill_points(project, "build", "--auto-approve", *options, step=step)
    while True:
        project.outdate_view()
        with traffic(project, check=False) as seen:
            killed = next(points, None) is not None
            # Only heals.
            project.build("--changed")
        score.add_traffic(seen)
        score.judge(project)
        if not killed:
            return
        score.kills += 1


def disturb(project, score, sandbox):
    def heal_and_judge():
        project.build("--changed")
        score.disturbances += 1
        score.judge(project)

    for disturbance in disturbances.UNDER_TRAFFIC:
        with traffic(project, check=False) as seen:
            disturbance(project)
        score.add_traffic(seen)
        heal_and_judge()
    disturbances.server_restarts(project, sandbox)
    project.send(10)
    heal_and_judge()


def report(name, score):
    holds = f"{statistics.median(score.holds):.3f} | {max(score.holds):.3f}" if score.holds else "- | -"
    counts = (
        score.rebuilds,
        score.kills,
        score.disturbances,
        score.rows,
        score.lost,
        score.doubled,
        score.reads,
        score.bad,
    )
    print(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} | {holds} |", flush=True)


def measure(name, options, kafka):
    """On a sandbox of its own. With `kafka`, that broker takes the place of the sandbox's."""
    score, kept = Score(), Score()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "sandbox"
        sandbox = control.start(folder, ends_with_caller=True)
        servers = Servers.of(sandbox)
        try:
            project = Project(Path(scratch) / "project", servers.on(kafka) if kafka else servers)
            project.with_stream(**SOURCES[name]).asynchronous = "async" in name
            project.build()
            project.send(10_000)
            project.assert_exact()
            count = options.rebuilds // (4 if project.adopted else 2)
            rebuild(project, score, (["--select", "totals"] * (n % 3 == 2) for n in range(count)))
            if not options.no_kills:
                kill(project, score)
            disturb(project, score, sandbox)
            score.rows = project.sent
            history_faults.lose_the_source(project)
            changes = islice(cycle(history_faults.CHANGES), count // 4)
            rebuild(project, kept, (change(project) for change in changes))
            if not options.no_kills:
                kill(project, kept, "--keep-history", step=4)
        finally:
            control.stop(folder)
    kept.rows = project.sent
    return {name: score, f"{name}, keeping history": kept}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rebuilds", type=int, default=200, help="in all; half are on the managed source")
    parser.add_argument("--no-kills", action="store_true")
    parser.add_argument("--kafka", action="store_true", help="use Apache Kafka, which needs Java and Maven")
    options = parser.parse_args()
    faults = 0
    with running_kafka() if options.kafka else nullcontext() as kafka:
        print("| Source | Rebuilds | Kill points | Other faults | Rows | Lost | Doubled | Reads ", end="")
        print("| Bad reads or writes | Median hold, s | Longest hold, s |\n" + "|---" * 11 + "|")
        for name in SOURCES:
            for title, score in measure(name, options, kafka).items():
                faults += score.lost + score.doubled + score.bad
                report(title, score)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
