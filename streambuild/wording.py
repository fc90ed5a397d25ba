"""How counts, sizes, times and durations read in messages, in the terminal and on pages alike."""

import re
from datetime import UTC, datetime

_HIDDEN = "[value hidden]"
# From the end of StreamBuild's own words to the error's name, or to where a long error was cut.
_SERVER_ERROR = re.compile(
    r"(?:(?<=: )(?<!\d: )(?<!Stalled: )"
    r"|\b(?=(?:Cannot|Invalid|Illegal|Incorrect|Unexpected|Unknown element|Value) ))"
    r"(?:.+?(?= \((?P<name>[A-Z][A-Z0-9_]{4,})\)(?:\s|$))|[^\n]{400,}?(?=\.\.\.(?:\s|$)))",
    re.DOTALL,
)
# The errors that never repeat a row. Many others do, with or without quotes.
_WITHOUT_ROWS = frozenset(
    ["ACCESS_DENIED", "AUTHENTICATION_FAILED", "MEMORY_LIMIT_EXCEEDED", "NETWORK_ERROR", "NOT_ENOUGH_SPACE",
     "POSTGRESQL_CONNECTION_FAILURE", "SYNTAX_ERROR", "TIMEOUT_EXCEEDED", "TOO_MANY_PARTS",
     "UNKNOWN_DATABASE", "UNKNOWN_FUNCTION", "UNKNOWN_IDENTIFIER", "UNKNOWN_TABLE"]
)  # fmt: skip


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


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def without_values(message: str) -> str:
    """Hides what a server's error says of the rows or messages that caused it."""
    message = _SERVER_ERROR.sub(
        lambda found: found[0] if found["name"] in _WITHOUT_ROWS else _HIDDEN, message
    )
    # A quoted value may hold quotes, so the rest of the line goes.
    return re.sub(r"(?<![\w'`])'(?!')[^\n]*?(?= \([A-Z_]+\)$|$)", _HIDDEN, message, flags=re.MULTILINE)
