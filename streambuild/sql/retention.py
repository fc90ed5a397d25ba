"""Says what a TTL does, for people."""

import re

from streambuild.wording import counted

_LENGTHS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
# What `retention` on a Kafka source counts from, without spaces.
_MESSAGE_TIMES = {
    "ifNull(_replay_timestamp,_replay_landed_at)": "a message was sent",
    "least(ifNull(_replay_timestamp,_replay_landed_at),_replay_landed_at)": "a message was sent or landed, "
    "whichever was first",
    "_replay_landed_at": "a message landed",
}
_COLUMN = r"`[^`]+`|\w+"
_EXPIRY = re.compile(r"(?:toDateTime\((.+)\)|(.+)) \+ INTERVAL (\d+) ([A-Z]+?)S?(?: DELETE)?", re.IGNORECASE)


def describe_ttl(ttl: str) -> str:
    """Such as "30 days after `at`". One with more to it is given as SQL, spelled as people do."""
    sql = re.sub(
        r"toInterval([A-Z][a-z]+)\((\d+)\)", lambda found: f"INTERVAL {found[2]} {found[1].upper()}", ttl
    )
    sql = " ".join(sql.split())
    # `retention` on a model: a row with no time is kept, and `cap_at_column` adds a second limit.
    plain = re.sub(
        rf"ifNull\((toDateTime\((?:{_COLUMN})\) \+ INTERVAL \d+ SECOND), \w+\([^()]*\)\)", r"\1", sql
    )
    capped = re.fullmatch(r"least\((.+ SECOND), (.+ SECOND)\)", plain)
    limits = [_limit(part) for part in (capped.groups() if capped else [plain])]
    if not all(limits):
        return f"`{sql.replace('`', '')}`"
    return " or ".join(limits) + ", whichever is first" * bool(capped)


def _limit(expiry: str) -> str:
    found = _EXPIRY.fullmatch(expiry)
    if not found:
        return ""
    start, number, unit = found[1] or found[2], int(found[3]), found[4].lower()
    if unit == "second":
        unit = next(name for name, length in _LENGTHS.items() if number % length == 0)
        number //= _LENGTHS[unit]
    column = re.fullmatch(_COLUMN, start) and f"`{start.strip('`')}`"
    since = _MESSAGE_TIMES.get(start.replace(" ", ""), column)
    return f"{counted(number, unit)} after {since}" if since else ""
