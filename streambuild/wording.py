"""How counts, times and durations read in messages, in the terminal and on pages alike."""

import re
from datetime import UTC, datetime


class Digits(float):
    """A number that remembers how it was written, since a Decimal has zeros and digits that a float loses."""

    def __init__(self, text: str) -> None:
        self.text = text


def format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_flag_time(seconds: int) -> str:
    """As --start-time takes it."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}".removesuffix("T00:00:00")


def format_duration(seconds: int) -> str:
    units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
    return next(f"{seconds // size}{unit}" for unit, size in units if seconds % size == 0)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def without_values(message: str) -> str:
    """ClickHouse quotes a value that it cannot read. It may hold quotes, so the rest of the line goes."""
    return re.sub(
        r"(?<![\w'`])'(?!')[^\n]*?(?= \([A-Z_]+\)$|$)", "[value hidden]", message, flags=re.MULTILINE
    )
