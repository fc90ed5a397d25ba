"""Posts one notification. The address is a secret, so no message here quotes it or the library's errors."""

import threading
from collections.abc import Mapping

import httpx2

from streambuild import __version__

TIMEOUT_SECONDS = 5
# Seconds before each further attempt.
RETRY_PAUSES: tuple[float, ...] = (1, 4, 15, 40)


def post(url: str, body: Mapping[str, object], stopping: threading.Event) -> str | None:
    """None if the receiver took it. Otherwise why it did not, after the last attempt."""
    for pause in (*RETRY_PAUSES, None):
        failure, may_pass = _attempt(url, body)
        if failure is None or not may_pass or pause is None or stopping.wait(pause):
            break
    return failure


def _attempt(url: str, body: Mapping[str, object]) -> tuple[str | None, bool]:
    """The failure, if any, and whether it is of a kind that passes."""
    headers = {"user-agent": f"streambuild/{__version__}"}
    try:
        # The answer's body is never read, so it cannot take long.
        with httpx2.stream("POST", url, json=body, headers=headers, timeout=TIMEOUT_SECONDS) as answer:
            status = answer.status_code
    except httpx2.TimeoutException:
        return f"it did not answer within {TIMEOUT_SECONDS} s", True
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        return f"it could not be reached ({type(error).__name__})", True
    return None if 200 <= status < 300 else f"it answered {status}", status >= 500 or status in (408, 429)
