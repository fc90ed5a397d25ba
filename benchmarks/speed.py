"""Measures the figures of docs/reference/performance.md, on generated projects and a sandbox of its own.

Prints median wall times and peak memory. Exits with 1 if a goal is missed.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from confluent_kafka import Producer
from speed_growth import measure_holds, measure_plan
from speed_projects import CASCADE, write_chains
from speed_server import Target, replay_of, require_same_rows, selects_of_plan
from speed_timing import Report, Sample, in_turn, megabytes, timed
from speed_ui import measure_pages

from streambuild.sandbox import control
from streambuild.warehouse.client import Client

# In the order in which they run: the landing table only grows.
PARTS = ("compile", "scale", "plan", "small", "large", "memory", "history", "wide", "hold", "ui")
_CLIENT_LIMIT = 150e6


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path, cleanup: ExitStack) -> None:
        self.rows: int = options.rows
        self.runs: int = options.runs
        self.scratch = scratch
        self.cleanup = cleanup
        self.ours = Path(sys.executable).with_name("streambuild")
        self.programs = {"ours": self.ours} | ({"peer": options.peer.absolute()} if options.peer else {})
        self.report = Report()

    @cached_property
    def sandbox(self) -> control.Sandbox:
        self.cleanup.callback(control.stop, self.scratch / "sandbox")
        sandbox = control.start(self.scratch / "sandbox", ends_with_caller=True)
        # Asking creates the topic. Without one, a new consumer keeps every build waiting for 15 s.
        Producer({"bootstrap.servers": sandbox.broker}).list_topics("orders", timeout=30)
        return sandbox

    @cached_property
    def targets(self) -> dict[str, Target]:
        return {
            name: Target(self.sandbox, name, program, self.scratch) for name, program in self.programs.items()
        }

    def ui(self) -> None:
        measure_pages(self.report, self.ours, self.sandbox, self.scratch / "ui", 1000, self.runs)

    def compile(self) -> None:
        for models, goal, runs in ((10, 0.2, 3 * self.runs), (1000, 0.25, self.runs)):
            root = write_chains(self.scratch / f"models{models}", models)
            samples = in_turn(
                runs, {name: partial(_cold_compile, program, root) for name, program in self.programs.items()}
            )
            self.report.times(
                f"compile, {models:,} models / peer", samples["ours"], samples.get("peer", ()), goal
            )

    def scale(self) -> None:
        roots = {
            "base": write_chains(self.scratch / "models1000", 1000),
            "wide": write_chains(self.scratch / "models10000", 10_000),
            "deep": write_chains(self.scratch / "chain", 2000, length=2000),
        }
        samples = in_turn(
            self.runs, {name: partial(_cold_compile, self.ours, root) for name, root in roots.items()}
        )
        self.report.times("compile, 10,000 models / 1,000", samples["wide"], samples["base"], 12)
        self.report.times("compile, a chain 2,000 deep", samples["deep"])

    def plan(self) -> None:
        counts = []
        for models in (10, 100):
            root = write_chains(self.scratch / f"plan{models}", models, broker=self.sandbox.broker)
            client = Client(self.sandbox.connections[0], f"plan{models}")
            counts.append(selects_of_plan(self.ours, root, client))
            client.execute(f"DROP DATABASE {client.database} SYNC")
        few, many = counts
        self.report.figure("plan, SELECTs for 100 models / 10", str(many), str(few), many / few, 1)

    def wide(self) -> None:
        measure_plan(self.report, self.ours, self.sandbox, self.scratch, self.runs)

    def hold(self) -> None:
        measure_holds(self.report, self.ours, self.sandbox, self.scratch, self.runs)

    def small(self) -> None:
        self._rebuilds(1000, 0.12, {})

    def large(self) -> None:
        ours, generated = self.targets["ours"], Target(self.sandbox, "generated", self.ours, self.scratch)
        generated.land(self.rows)
        generated.generate_first_model()
        samples = self._rebuilds(self.rows, 0.5, {"bare": ours.bare_insert, "generated": generated.rebuild})
        require_same_rows(ours.client, "ours", "generated", CASCADE[1:])
        ours.client.execute("DROP DATABASE generated SYNC")
        work = f"rebuild, {self.rows:,} rows, parsed once / by field"
        self.report.times(work, samples["generated"], samples["ours"], 0.5)
        replays = [replay_of(rebuild) for rebuild in samples["ours"]]
        self.report.times(f"replay, {self.rows:,} rows / bare insert", replays, samples["bare"], 1.2)

    def memory(self) -> None:
        target = self.targets["ours"]
        rises, peaks = [], []
        for rows in (self.rows, 10 * self.rows):
            target.land(rows)
            sample, rise = target.rebuild_watching_memory()
            self.report.times(f"rebuild, {rows:,} rows, once", [sample])
            rises.append(rise)
            peaks.append(sample.peak_bytes)
        few, many = rises
        self.report.figure(
            "server's extra memory, 10 times the rows / 1",
            megabytes(many),
            megabytes(few),
            many / max(few, 1),
            1.5,
        )
        self.report.figure(
            "client's memory / limit",
            megabytes(max(peaks)),
            megabytes(_CLIENT_LIMIT),
            max(peaks) / _CLIENT_LIMIT,
            1,
        )

    def history(self) -> None:
        sizes = {"large": 4 * self.rows, "small": max(100, 4 * self.rows // 1000)}
        targets = {name: Target(self.sandbox, name, self.ours, self.scratch) for name in sizes}
        for name, target in targets.items():
            target.partition(CASCADE[:2], "toYYYYMM(_replay_timestamp)")
            target.land(sizes[name], apart_ms=100 * 86_400_000 / sizes[name])
            target.rebuild()
        added = in_turn(self.runs, {name: target.add_column for name, target in targets.items()})
        work = f"add a column, {sizes['large']:,} rows / "
        self.report.times(f"{work}{sizes['small']:,}", added["large"], added["small"], 1.5)
        self.report.times(f"{work}3 s", added["large"], [Sample(3)], 1)
        targets["large"].partition(CASCADE[:2], "toDate(_replay_timestamp)")
        full = targets["large"].rebuild()
        day = ("--keep-history", "--start-time", "2025-02-20", "--end-time", "2025-02-21")
        restated = [targets["large"].rebuild(*day) for _ in range(self.runs)]
        self.report.times("restate 1 day of 100 / full rebuild", restated, [full], 0.1)

    def _rebuilds(
        self, rows: int, goal: float, others: Mapping[str, Callable[[], Sample]]
    ) -> dict[str, list[Sample]]:
        ours = self.targets["ours"]
        for target in self.targets.values():
            target.land(rows)
        contestants = {name: target.rebuild for name, target in self.targets.items()}
        samples = in_turn(self.runs, {**contestants, **others})
        if "peer" in samples:
            require_same_rows(ours.client, "ours", "peer")
        self.report.times(f"rebuild, {rows:,} rows / peer", samples["ours"], samples.get("peer", ()), goal)
        return samples


def _cold_compile(program: Path, root: Path) -> Sample:
    shutil.rmtree(root / "target", ignore_errors=True)
    return timed(program, ["compile"], root)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--peer", type=Path, metavar="PATH", help="another implementation's `stb`, to compare with"
    )
    parser.add_argument("--runs", type=int, default=5, help="runs behind each median (default: %(default)s)")
    parser.add_argument(
        "--rows",
        type=int,
        default=5_000_000,
        help="for `large`, `memory` and `history` (default: %(default)s)",
    )
    options = parser.parse_args()
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"there is no part `{unknown[0]}`; choose from {', '.join(PARTS)}")
    if options.peer and not shutil.which(options.peer.absolute()):
        parser.error(f"--peer: {options.peer} is not a program")
    if options.runs < 1 or options.rows < 1000:
        parser.error("--runs must be at least 1, and --rows at least 1000")
    return options


def main() -> None:
    options = _options()
    with tempfile.TemporaryDirectory(prefix="streambuild-speed-") as scratch, ExitStack() as cleanup:
        benchmark = Benchmark(options, Path(scratch), cleanup)
        for program in benchmark.programs.values():
            _cold_compile(program, write_chains(Path(scratch, "warm-up"), 10))
        for part in PARTS:
            if part in (options.parts or PARTS):
                getattr(benchmark, part)()
    sys.exit(1 if benchmark.report.missed else 0)


if __name__ == "__main__":
    main()
