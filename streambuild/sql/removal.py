"""The SQL that finds a person's rows, and that removes rows from a table and from its source's tally."""

import hashlib
from collections.abc import Iterable

from streambuild.frozen import frozen
from streambuild.sql.quoting import literal

# Part of each mutation that StreamBuild starts, which tells it from a DELETE by hand.
TAG = "_streambuild_removal"


@frozen
class Person:
    """Holds only salted hashes of the values, so that no plan, journal, mutation or query log has those."""

    identifier: str
    salt: str
    digests: tuple[str, ...]

    @classmethod
    def of(cls, identifier: str, values: Iterable[str], salt: str) -> "Person":
        texts = ((salt + value).encode(errors="surrogateescape") for value in values)
        return cls(identifier, salt, tuple(hashlib.sha256(text).hexdigest().upper() for text in texts))

    def matches(self, expression: str) -> str:
        """`expression` gives one value or an array of them, which are compared as text."""
        digest = f"hex(SHA256(concat({literal(self.salt)}, toString(_streambuild_value))))"
        test = f"ifNull({digest}, '') IN ({', '.join(map(literal, self.digests))})"
        return f"arrayExists(_streambuild_value -> {test}, arrayFlatten([({expression})]))"


def delete(condition: str) -> str:
    return f"DELETE {_where(condition)}"


def unpack(row: str, packed: str, condition: str) -> str:
    """Takes the rows for which `packed` holds out of the chunks of a sink's outbox."""
    kept = f"arrayFilter({row} -> NOT {packed}, rows)"
    return f"UPDATE rows = {kept}, count = length({kept}) {_where(condition)}"


def _where(condition: str) -> str:
    return f"WHERE ({condition}) AND {literal(TAG)} != '' SETTINGS mutations_sync = 0"


def tally_correction(tally: str, removed: Iterable[str], held: str | None) -> str:
    """Rows that, added to a tally, make it forget the removed ones. The arguments give rows by hour.

    The tally may never have counted the tries of a failed batch, which `held` shows. Its numbers have no
    sign, and wrap around.
    """
    parts = [
        f"SELECT hour, toInt64(sum(rows)) AS tallied, 0 AS removed, 0 AS held FROM {tally} GROUP BY hour"
    ]
    parts += [f"SELECT hour, 0, toInt64(rows), 0 FROM ({select})" for select in removed]
    parts += [f"SELECT hour, 0, 0, toInt64(rows) FROM ({held})"] if held else []
    counted = "least(sum(tallied), sum(removed) - greatest(0, sum(held) - sum(tallied)))"
    return (
        f"SELECT hour, toUInt64(-{counted}) AS rows FROM ({' UNION ALL '.join(parts)}) "
        f"GROUP BY hour HAVING {counted} > 0"
    )
