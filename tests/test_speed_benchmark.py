"""The benchmark still runs. Its times mean nothing at this size."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "speed.py"


@pytest.mark.slow
def test_a_rebuild_is_compared_with_a_bare_insert_of_the_same_rows():
    command = [sys.executable, SCRIPT, "large", "--rows", "1000", "--runs", "1"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.stderr == ""
    assert [line.partition(" /")[0] for line in finished.stdout.splitlines()[1:]] == [
        "rebuild, 1,000 rows",
        "rebuild, 1,000 rows, parsed once",
        "replay, 1,000 rows",
    ]
