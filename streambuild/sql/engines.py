"""Reads the engine clauses that the server reports, and compares them with what users wrote."""

from collections.abc import Sequence
from dataclasses import field
from operator import le

from streambuild.catalog import engine_family
from streambuild.frozen import frozen
from streambuild.sql.lexer import Token, key_at, nest, split, tokenize, words
from streambuild.sql.quoting import unquote

# These engines, like the MergeTree family, keep rows in the table itself. Any other engine may pass its rows
# on to a broker, a file or another table.
INSIDE_ENGINES = words("Memory Null Log TinyLog StripeLog Join Set EmbeddedRocksDB")
_TTL_ACTIONS = words("DELETE WHERE TO RECOMPRESS GROUP")
_UNIT_SECONDS = {
    "SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400, "WEEK": 7 * 86400,
    "MONTH": 31 * 86400, "QUARTER": 92 * 86400, "YEAR": 366 * 86400,
}  # fmt: skip


def engine_settings(engine_full: str, positional: Sequence[str] = ()) -> dict[str, str]:
    """`positional` names the settings that the engine also takes as its first arguments."""
    tokens = tokenize(engine_full)
    keys = [token.key for token in tokens]
    start = keys.index("SETTINGS") if "SETTINGS" in keys else len(keys)
    arguments = [unquote(token.text) for token in tokens[1:start] if token.kind != "symbol"]
    settings = dict(zip(positional, arguments, strict=False))
    for index in range(start, len(tokens) - 1):
        if keys[index] == "=":
            negative = keys[index + 1] == "-"
            settings[tokens[index - 1].text] = "-" * negative + unquote(tokens[index + 1 + negative].text)
    return settings


def engine_ttl(engine_full: str) -> str | None:
    starts = keyword_starts(engine_full)
    if "TTL" not in starts:
        return None
    return engine_full[starts["TTL"] + len("TTL") : starts.get("SETTINGS")].strip()


def keyword_starts(engine_full: str) -> dict[str, int]:
    # The server writes keywords in capitals, which tells them from a column named `ttl`.
    return {token.text: token.start for token in reversed(nest(tokenize(engine_full)))}


def same_expression(first: str, second: str) -> bool:
    return _respelled(first) == _respelled(second)


def retention_seconds(ttl: str | None) -> int | None:
    """The longest that a TTL of the form `time + interval` keeps a row. None for any other TTL."""
    parts = _respelled(ttl or "")
    if len(parts) < 4 or parts[-3] != "+" or parts.count("+") > 1 or not parts[-1].isdigit():
        return None
    unit = _UNIT_SECONDS.get(parts[-2].removeprefix("TOINTERVAL"))
    return unit and unit * int(parts[-1])


def _respelled(expression: str) -> list[str]:
    """The words of an expression, spelled the same before and after the server has stored it.

    The server changes brackets, quotes, casts and DELETE, and writes `INTERVAL 1 DAY` as `toIntervalDay(1)`.
    """
    tokens = [token for token in tokenize(expression) if token.key not in ("(", ")", ",", "DELETE")]
    spelled: list[str] = []
    for token in tokens:
        if token.key in ("CAST", "AS", "::"):
            continue
        text = unquote(token.text)
        parts = (
            [part.text for part in tokenize(text)] if token.kind == "string" and _is_plain(text) else [text]
        )
        spelled += [part.upper() for part in parts if part not in "(),"]
        if spelled[-3:-2] == ["INTERVAL"] and spelled[-1].removesuffix("S") in _UNIT_SECONDS:
            spelled[-3:] = [f"TOINTERVAL{spelled[-1].removesuffix('S')}", spelled[-2]]
    return spelled


def _is_plain(text: str) -> bool:
    """Whether quoted text may be a type name or an interval, which the server may quote or unquote."""
    return all(character.isalnum() or character in " ()," for character in text)


@frozen
class Expiry:
    """One rule of a TTL that deletes rows or rolls them up. Its fields are SQL."""

    time: str
    only: str = "1"
    # What a `GROUP BY ... SET` gives to each column of a rolled-up row.
    assigned: dict[str, str] = field(default_factory=dict)


def expiries(ttl: str) -> list[Expiry]:
    """The rules of a TTL, except those that only move or recompress parts."""

    def sql(tokens: Sequence[Token]) -> str:
        return ttl[tokens[0].start : tokens[-1].end] if tokens else ""

    found: list[Expiry] = []
    # Commas separate the rules, but also the keys of a GROUP BY and the assignments of its SET.
    inside = ""
    for piece in split(nest(tokenize(ttl))):
        keys = [token.key for token in piece]
        if inside != "GROUP" and not (inside == "SET" and key_at(piece, 1) == "="):
            end = next((at for at, key in enumerate(keys) if at and key in _TTL_ACTIONS), len(keys))
            inside = key_at(piece, end)
            if inside not in ("TO", "RECOMPRESS"):
                only = piece[keys.index("WHERE") + 1 :] if "WHERE" in keys else ()
                found.append(Expiry(sql(piece[:end]), sql(only) or "1"))
        if inside == "GROUP" and "SET" in keys:
            inside, piece = "SET", piece[keys.index("SET") + 1 :]
        if inside == "SET" and piece:
            found[-1].assigned[unquote(piece[0].text)] = sql(piece[2:])
    return found


def may_keep_longer(old: str, new: str) -> bool:
    """Whether the TTL `new` may keep a row that the TTL `old` removes. Either may be empty."""
    rules = expiries(new)
    return not all(any(_is_no_later(rule, earlier) for rule in rules) for earlier in expiries(old))


def _is_no_later(rule: Expiry, other: Expiry) -> bool:
    (words, spans), (other_words, other_spans) = _intervals(rule.time), _intervals(other.time)
    is_alike = words == other_words and same_expression(rule.only, other.only)
    return is_alike and rule.assigned == other.assigned and all(map(le, spans, other_spans))


def _intervals(expression: str) -> tuple[list[str], list[int]]:
    """The expression without the intervals that it adds, and their lengths in seconds."""
    rest: list[str] = []
    lengths = []
    for word in _respelled(expression):
        unit = rest[-2:-1] == ["+"] and _UNIT_SECONDS.get(rest[-1].removeprefix("TOINTERVAL"))
        if unit and word.isdigit():
            rest[-1] = "INTERVAL"
            lengths.append(unit * int(word))
        else:
            rest.append(word)
    return rest, lengths


def expiry_condition(ttl: str, moment: str = "now()") -> str:
    """SQL that is true for the rows that a TTL may have deleted or rolled up by `moment`."""
    return " OR ".join(f"(({rule.time}) <= {moment} AND ({rule.only}))" for rule in expiries(ttl)) or "0"


def keeps_rows_inside(engine: str) -> bool:
    """Whether an insert into a table with this engine is known to write to that table and nowhere else."""
    family = engine_family(engine)
    # A second argument names a directory, which the model's next table would share with the live one.
    if family == "EmbeddedRocksDB" and "," in engine:
        return False
    return family.endswith("MergeTree") or family in INSIDE_ENGINES
