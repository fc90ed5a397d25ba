"""Waits for a condition by polling, for things that nothing announces."""

import time
from collections.abc import Callable


def wait_until(
    condition: Callable[[], bool], patience: float | None = None, longest_pause: float = 0.1
) -> bool:
    """Returns False if `patience` seconds pass first. Most waits are short, so it polls often at first."""
    deadline = None if patience is None else time.monotonic() + patience
    pause = 0.002
    while not condition():
        if deadline is not None and time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, longest_pause)
    return True
