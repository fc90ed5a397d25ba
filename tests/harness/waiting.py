import os
import time

import pytest


def wait_until(condition, patience=60):
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + patience, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(pause)
        # Each look costs the server several milliseconds, which the other tests need.
        pause = min(pause * 1.3, 0.15)
    return value


def unavailable(reason):
    """Skips for want of a program; CI, which installs them all, fails instead."""
    if os.environ.get("STREAMBUILD_REQUIRE_ALL") == "1":
        pytest.fail(reason)
    pytest.skip(reason)
