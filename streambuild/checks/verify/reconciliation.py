"""Compares a table with its recomputation while rows keep arriving, and takes no lock.

Two tables cannot be read at the same point of a stream, so a key that differs at first is only a suspect. The
table is then read again, between two recomputations, with a wait for running inserts before and after. A
correct table lies between the two. See docs/explanation/how-verify-works.md.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from streambuild.checks.verify.reconciling import Side, differences
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client, Row
from streambuild.warehouse.request_settings import Settings

# How many suspect keys are read again in one round, over all buckets together.
_SAMPLE = 20_000
_ROUNDS = 3
EXAMPLES = 3
FAULTS = ("missing", "doubled", "unexpected", "changed")


@dataclass(frozen=True)
class Example:
    # One of FAULTS.
    fault: str
    # The row's values for `Shape.keys`.
    values: tuple[str, ...]


@dataclass(frozen=True)
class Bucket:
    name: str
    # The number of merged rows on each side and their checksums, from the first reading.
    expected_rows: int
    actual_rows: int
    expected_checksum: int
    actual_checksum: int
    # How many rows have each kind of fault in FAULTS. Only confirmed faults count.
    faults: Mapping[str, int] = field(default_factory=dict)
    examples: tuple[Example, ...] = ()
    # How many keys kept changing, and differed by no more than the new rows explain.
    moving: int = 0


@dataclass(frozen=True)
class _Reading:
    """What one side holds for one key. If the key is absent, there are no digests."""

    activity: int = 0
    counts: tuple[int, ...] = ()
    digests: frozenset[int] = frozenset()
    floats: tuple[float, ...] = ()
    texts: tuple[str, ...] = ()

    def allows(self, other: "_Reading", tolerance: float) -> bool:
        pairs = zip(self.floats, other.floats, strict=False)
        return (
            bool(self.digests) == bool(other.digests)
            and other.digests <= self.digests
            and self.counts == other.counts
            and all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) for a, b in pairs)
        )


class Reconciliation:
    def __init__(
        self, client: Client, expected: Side, actual: Side, settle: Callable[[], None], settings: Settings
    ) -> None:
        self.client = client
        self.expected = expected
        self.actual = actual
        self.settle = settle
        self.settings = settings

    def run(self) -> list[Bucket]:
        wanted, found = (
            {
                row["_sb_bucket"]: (row["_sb_rows"], row["_sb_checksum"])
                for row in self._rows(side.checksums())
            }
            for side in (self.expected, self.actual)
        )
        buckets = {}
        for name in sorted(wanted.keys() | found.keys()):
            (rows, checksum), (got_rows, got_checksum) = wanted.get(name, (0, 0)), found.get(name, (0, 0))
            buckets[name] = Bucket(name, rows, got_rows, checksum, got_checksum)
        pending = [name for name in buckets if wanted.get(name) != found.get(name)]
        for _ in range(_ROUNDS):
            if pending:
                pending = self._examine(buckets, pending)
        return list(buckets.values())

    def _examine(self, buckets: dict[str, Bucket], names: list[str]) -> list[str]:
        """Reads a sample of each bucket's suspect keys again, and records the verdicts in `buckets`.

        Returns the buckets that need another round: their sample had no fault, but they have more suspects.
        """
        sample = max(20, _SAMPLE // len(names))
        suspects = self._rows(
            differences(self.expected, self.actual, f"_sb_bucket IN {literal(names)}", sample)
        )
        buckets |= {name: replace(buckets[name], moving=0) for name in names}
        if not suspects:
            return []
        before = {key: reading for row in suspects for key, reading in _sampled(row)}
        tolerance = self.expected.shape.tolerance
        self.settle()
        actual = self._read(self.actual, names, before)
        open_keys = [key for key in before if not before[key].allows(actual.get(key, _Reading()), tolerance)]
        after = {}
        if open_keys:
            self.settle()
            after = self._read(self.expected, names, open_keys)
        readings = {
            key: (before[key], actual.get(key, _Reading()), after.get(key, _Reading())) for key in open_keys
        }
        unknown = []
        for row in suspects:
            bucket = buckets[row["bucket"]] = self._judge(buckets[row["bucket"]], row, readings)
            if not bucket.faults and (unseen := row["keys"] - len(row["sampled_key"])):
                buckets[bucket.name] = replace(bucket, moving=bucket.moving + unseen)
                unknown.append(bucket.name)
        return unknown

    def _judge(self, bucket: Bucket, row: Row, readings: Mapping[int, tuple[_Reading, ...]]) -> Bucket:
        totals, examples, moving = list(row["totals"]), [], 0
        for key, faults in zip(row["sampled_key"], row["sampled_faults"], strict=True):
            is_wrong = key in readings and self._is_wrong(*readings[key])
            if is_wrong:
                fault = FAULTS[faults.index(max(faults))]
                examples.append(Example(fault, readings[key][1].texts or readings[key][2].texts))
            else:
                totals = [total - share for total, share in zip(totals, faults, strict=True)]
                moving += is_wrong is None
        if not examples:
            return replace(bucket, moving=moving)
        examples.sort(key=lambda example: (FAULTS.index(example.fault), example.values))
        faults = {fault: total for fault, total in zip(FAULTS, totals, strict=True) if total}
        return replace(bucket, faults=faults, examples=tuple(examples[:EXAMPLES]), moving=moving)

    def _is_wrong(self, before: _Reading, actual: _Reading, after: _Reading) -> bool | None:
        """Whether the table is wrong for a key. None if the key kept changing and may be right."""
        shape = self.expected.shape
        if after.allows(actual, shape.tolerance):
            return False
        if before.activity == after.activity and before.allows(after, shape.tolerance):
            return True
        for first, count, last in zip_longest(before.counts, actual.counts, after.counts, fillvalue=0):
            if not min(first, last) <= count <= max(first, last):
                return True
        return False if shape.is_plain else None

    def _read(self, side: Side, buckets: list[str], keys: Iterable[int]) -> dict[int, _Reading]:
        only = f"_sb_bucket IN {literal(buckets)} AND _sb_key IN {literal(list(keys))}"
        return {
            row["_sb_key"]: _Reading(
                row["_sb_activity"],
                tuple(row["_sb_counts"]),
                frozenset(row["_sb_digests"]),
                tuple(row["_sb_floats"]),
                tuple(row["_sb_texts"]),
            )
            for row in self._rows(side.readings(only))
        }

    def _rows(self, sql: str) -> list[Row]:
        return self.client.rows(sql, self.settings)


def _sampled(row: Row) -> Iterable[tuple[int, _Reading]]:
    columns = (row[f"sampled_{name}"] for name in ("key", "activity", "counts", "digests", "floats"))
    for key, activity, counts, digests, floats in zip(*columns, strict=True):
        yield key, _Reading(activity, tuple(counts), frozenset(digests), tuple(floats))
