"""Times programs, and prints what was measured."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# A child's peak memory is never reported as less than its parent's, so a bare interpreter starts it.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - started
print(f"\\n[{seconds}, {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}]")
sys.exit(os.waitstatus_to_exitcode(status))
"""
_ROW = "{:<50}{:>22}{:>22}{:>8}  {}"


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int = 0
    output: str = ""


def timed(
    program: Path, arguments: Sequence[str], project: Path, environment: Mapping[str, str] = {}
) -> Sample:
    """The whole process, from start to exit."""
    # An installed program has its bytecode. In a checkout, the first run must be allowed to write it.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    finished = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(program), *arguments],
        cwd=project,
        env={**inherited, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        sys.exit(f"{program} {arguments[0]} failed:\n{finished.stdout[-2000:]}{finished.stderr[-2000:]}")
    output, _, usage = finished.stdout.rstrip().rpartition("\n")
    seconds, peak_bytes = json.loads(usage)
    return Sample(seconds, peak_bytes, output)


def in_turn(runs: int, contestants: Mapping[str, Callable[[], Sample]]) -> dict[str, list[Sample]]:
    """Alternates between them, so that a slow spell of the machine hits all alike."""
    samples: dict[str, list[Sample]] = {name: [] for name in contestants}
    for _ in range(runs):
        for name, run in contestants.items():
            samples[name].append(run())
    return samples


def median_seconds(samples: Sequence[Sample]) -> float:
    return median(sample.seconds for sample in samples)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


class Report:
    """Prints each figure as soon as it is known."""

    def __init__(self) -> None:
        self.missed = 0
        print(_ROW.format("Work", "Measured", "Against", "Ratio", "Goal"), flush=True)

    def times(
        self, work: str, ours: Sequence[Sample], other: Sequence[Sample] = (), goal: float | None = None
    ) -> None:
        ratio = median_seconds(ours) / median_seconds(other) if other else None
        self.figure(work, _summary(ours), _summary(other) if other else "", ratio, goal)

    def figure(
        self, work: str, ours: str, other: str = "", ratio: float | None = None, goal: float | None = None
    ) -> None:
        verdict = ""
        if ratio is not None and goal is not None:
            self.missed += ratio > goal
            verdict = f"{goal:g}, {'MISSED' if ratio > goal else 'met'}"
        print(
            _ROW.format(work, ours, other, "" if ratio is None else f"{ratio:.2f}", verdict).rstrip(),
            flush=True,
        )


def _summary(samples: Sequence[Sample]) -> str:
    peak = max(sample.peak_bytes for sample in samples)
    return f"{median_seconds(samples):.2f} s" + f", {megabytes(peak)}" * bool(peak)
