"""The kinds of value in configuration. Each function converts one, or raises `Invalid`.

Numbers and booleans may come as text, because environment variables are always text.
"""

import codecs
import math
import re
from typing import Any

from streambuild.errors import did_you_mean
from streambuild.project.schema import Convert, Each, Invalid, Record, Rule, Tolerated, listing
from streambuild.project.settings import ModelRetention
from streambuild.sql.quoting import Scalar

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Beyond about this, adding a duration to today overflows ClickHouse's DateTime.
_LONGEST_DURATION = 50 * 365 * 86400
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{infix}b": base**power
    for power, prefix in enumerate("kmgtp", 1)
    for infix, base in (("", 1000), ("i", 1024))
}


def parse_duration(text: str) -> int | None:
    """Seconds in a text such as `30s`, `5m`, `12h` or `7d`; None if it is no duration."""
    match = re.fullmatch(r"([0-9]{1,12})([smhd])", text)
    seconds = int(match[1]) * _SECONDS[match[2]] if match else None
    return seconds if seconds is not None and seconds <= _LONGEST_DURATION else None


def parse_replay_window(text: str) -> int | None:
    """Seconds for `bounded-<duration>` and None for `full`. Raises ValueError for anything else."""
    if text == "full":
        return None
    seconds = parse_duration(text.removeprefix("bounded-")) if text.startswith("bounded-") else None
    if not seconds:
        raise ValueError("must be `full` or `bounded-<duration>`")
    return seconds


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Invalid("must be text", "Put the value in quotes.")
    if not str(value).strip():
        raise Invalid("is empty", "Give it a value, or remove the key.")
    return str(value).strip()


def verbatim(value: Any) -> str:
    """Text that may be empty, and in which spaces count."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Invalid("must be text", "Put the value in quotes.")
    return str(value)


def matching(pattern: str, message: str, hint: str) -> Convert:
    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, verbatim(value)):
            raise Invalid(message, hint)
        return str(value)

    return convert


def one_of(*choices: str) -> Convert:
    def convert(value: Any) -> str:
        if value not in choices:
            hint = did_you_mean(str(value), choices) or f"Write {listing(choices, 'or')}."
            raise Invalid(f"must be {listing(choices, 'or')}", hint)
        return str(value)

    return convert


def encoding(value: Any) -> str:
    """Python's name for an encoding. `-sig` is dropped, since a byte order mark is always skipped."""
    try:
        "a".encode(text(value))
    except (LookupError, ValueError):
        hint = "Write a name such as `utf-8`, `windows-1250`, `iso-8859-2` or `shift_jis`."
        raise Invalid("is not a known encoding", hint) from None
    return codecs.lookup(text(value)).name.removesuffix("-sig")


def flag(value: Any) -> bool:
    if not isinstance(value, bool | str) or str(value).lower() not in ("true", "false"):
        raise Invalid("must be true or false", "Write `true` or `false`.")
    return str(value).lower() == "true"


def count(value: Any) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,17}", str(value).strip()):
        raise Invalid("must be a whole number above zero", "Write digits only, such as 10.")
    return int(value)


def port(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value).strip()) or not 0 < int(value) < 65536:
        raise Invalid("must be a port number from 1 to 65535", "Write digits only, such as 8123.")
    return int(value)


def ratio(value: Any) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", str(value)) or float(value) > 1:
        raise Invalid("must be a number from 0 to 1", "Write a share such as 0.5.")
    return float(value)


def duration(value: Any) -> int:
    seconds = parse_duration(value) if isinstance(value, str) else None
    if seconds is None:
        hint = 'Write digits and `s`, `m`, `h` or `d`, such as "30s" or "7d", up to 50 years.'
        raise Invalid("must be a duration", hint)
    return seconds


def interval(value: Any) -> str:
    pattern = r"(?:EVERY\s+)?([1-9][0-9]{0,5})\s+(SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|YEAR)S?"
    if not (match := re.fullmatch(pattern, text(value).upper())):
        raise Invalid("must be an interval", "Write a number and a unit, such as `5 MINUTE` or `1 HOUR`.")
    return f"{match[1]} {match[2]}"


def lifetime(value: Any) -> int:
    if not (seconds := duration(value)):
        raise Invalid("must be above zero", "Rows would expire at once. To keep them all, use `false`.")
    return seconds


def size(value: Any) -> int:
    match = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?) ?([a-z]*)", str(value).lower())
    if not match or match[2] not in _BYTES:
        raise Invalid("must be a size", 'Write a number of bytes, or a size such as "100GiB" or "500MB".')
    return int(float(match[1]) * _BYTES[match[2]])


def replay_window(value: Any) -> str:
    """Checks a replay policy and returns it as written.

    Parsed, `full` would be None, which means "not set".
    """
    try:
        parse_replay_window(str(value))
    except ValueError as error:
        raise Invalid(str(error), 'Write "full", or a window such as "bounded-7d".') from None
    return str(value)


def scalar(value: Any) -> Scalar:
    if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
        raise Invalid("must be text, a number or a boolean", "Give it a single value.")
    return value


def setting(value: Any) -> Scalar:
    """`1_000` and `1e3` become 1000, the only spelling that ClickHouse takes wherever it wants an integer."""
    value = scalar(value)
    if isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,2}(_[0-9]{3}){1,6}", value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**64 else value


def expression(value: Any) -> str:
    """SQL that is spliced into a statement, so it must not end it or swallow what follows."""
    sql = text(value).rstrip("; \n")
    if not sql or _outside_brackets(sql) is None:
        hint = "Close its quotes and brackets, and leave out comments and semicolons."
        raise Invalid("must be one SQL expression", hint)
    return sql


def column_type(value: Any) -> str:
    outside = _outside_brackets(text(value))
    if not re.fullmatch(r"[A-Za-z]\w*", (outside or "").strip()):
        hint = "Write a ClickHouse type such as String. Between braces, quote one that holds a comma."
        raise Invalid("must be one column type", hint)
    return text(value)


def _outside_brackets(sql: str) -> str | None:
    """The text outside all brackets. None for an unmatched quote or bracket, a comment or a semicolon."""
    bare = re.sub(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`\\]|\\.)*`""", "_", sql)
    depth, outside = 0, []
    for piece in re.findall(r"[()]|[^()]+", bare):
        depth += {"(": 1, ")": -1}.get(piece, 0)
        if depth < 0:
            return None
        if depth == 0 and piece != ")":
            outside.append(piece)
    return None if depth or re.search(r"""[;'"`#]|--|//|/\*""", bare) else "".join(outside)


plain_name = matching(
    r"[A-Za-z_][A-Za-z0-9_]*",
    "is not a valid name",
    "Use letters, digits and `_`, and do not start with a digit.",
)
SERVER_SETTINGS = Each(setting, key=plain_name)
MODEL_RETENTION = Record(
    {
        "duration": lifetime,
        "timestamp_column": text,
        "cap_at_column": text,
        "when_missing": one_of("error", "skip"),
    },
    required=("duration", "timestamp_column"),
    build=lambda duration, **columns: ModelRetention(duration, **columns),
    optional=True,
)
MODE = one_of("direct", "virtual")
HISTORY = one_of("replay", "keep", "forward_only")
FALLBACK = one_of("full", "bounded_without_history")
REPLAY_ON_CHANGE: dict[str, Rule] = {"breaking": replay_window, "non_breaking": replay_window}
AUDIT_SCHEDULE: dict[str, Rule] = {"every": Tolerated(lifetime), "scheduled": Tolerated(flag)}
SCHEDULE_HINT = 'To schedule an audit, give `every` a duration such as "5m". `scheduled` is true or false.'
