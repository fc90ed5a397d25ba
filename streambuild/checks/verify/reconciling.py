"""The SQL that compares a table with its recomputation. Both sides are first merged as the engine would."""

from collections.abc import Iterable
from dataclasses import dataclass

from streambuild.sql.merging import Shape


@dataclass(frozen=True)
class Side:
    """One side of a comparison: the live table, or its recomputation."""

    shape: Shape
    # A table or a subquery in brackets.
    rows: str
    # SQL for a row's bucket, which is text.
    bucket: str
    condition: str = "1"
    # An aggregate that changes whenever a key gets another input row.
    activity: str = "count()"

    def checksums(self) -> str:
        if self.shape.is_plain:
            return (
                f"SELECT {self.bucket} AS _sb_bucket, count() AS _sb_rows, "
                f"sum({_hash(self.shape.keys)}) AS _sb_checksum "
                f"FROM {self.rows} WHERE {self.condition} GROUP BY _sb_bucket"
            )
        reading = _hash(["_sb_key", "_sb_counts", "_sb_digests", "CAST(_sb_floats, 'Array(Float32)')"])
        return (
            f"SELECT _sb_bucket, count() AS _sb_rows, sum({reading}) AS _sb_checksum "
            f"FROM ({self.readings('1')}) GROUP BY _sb_bucket"
        )

    def readings(self, only: str) -> str:
        """One row for each key. `only` is a condition on `_sb_bucket` and `_sb_key`."""
        shape = self.shape
        digests = f"[{_hash(shape.exact)}]"
        if shape.replaced:
            # Of rows with the same version, the engine may keep any.
            rows = f"groupUniqArray(({shape.version}, {_hash(shape.replaced)}))"
            newest = f"arrayFilter(_sb_row -> _sb_row.1 = max({shape.version}), {rows})"
            digests = f"arraySort(arrayMap(_sb_row -> _sb_row.2, {newest}))"
        texts = ", ".join(f"leftUTF8(ifNull(toString({key}), 'NULL'), 100)" for key in shape.keys)
        return f"""SELECT {self.bucket} AS _sb_bucket, {_hash(shape.keys)} AS _sb_key,
    toUInt64({self.activity}) AS _sb_activity, any(CAST([{texts}], 'Array(String)')) AS _sb_texts,
    CAST([{", ".join(shape.counts.values())}], 'Array(UInt64)') AS _sb_counts, {digests} AS _sb_digests,
    CAST([{", ".join(shape.floats)}], 'Array(Float64)') AS _sb_floats
FROM {self.rows} WHERE ({self.condition}) AND ({only})
GROUP BY _sb_bucket, _sb_key HAVING {" OR ".join(shape.nonzero) or 1}"""


def differences(expected: Side, actual: Side, only: str, sample: int) -> str:
    """Counts each bucket's missing, doubled, unexpected and changed rows, and samples their keys."""
    shape = expected.shape
    if shape.is_plain:
        surplus = "toInt64(arraySum(got_counts)) - toInt64(arraySum(counts))"
        faults = (
            f"[greatest(-({surplus}), 0), if(wanted, greatest({surplus}, 0), 0), if(wanted, 0, {surplus}), 0]"
        )
    else:
        # An absent side has no counts.
        pairs = "arrayResize(got_counts, length(counts)), counts"
        close = f"abs(a - b) <= {shape.tolerance} * greatest(abs(a), abs(b), 1)"
        faults = f"""multiIf(
            NOT found OR arrayExists((a, b) -> a < b, {pairs}), [1, 0, 0, 0],
            NOT wanted, [0, 0, 1, 0],
            got_counts != counts, [0, 1, 0, 0],
            hasAll(digests, got_digests)
                AND arrayAll((a, b) -> {close}, arrayResize(got_floats, length(floats)), floats),
                [0, 0, 0, 0],
            [0, 0, 0, 1])"""
    sampled = ("key", "faults", "activity", "counts", "digests", "floats")
    return f"""SELECT bucket, count() AS keys, sumForEach(faults) AS totals,
    {", ".join(f"groupArray({sample})({name}) AS sampled_{name}" for name in sampled)}
FROM (
    SELECT _sb_bucket AS bucket, _sb_key AS key, anyIf(_sb_activity, _sb_wanted) AS activity,
        anyIf(_sb_counts, _sb_wanted) AS counts, anyIf(_sb_counts, NOT _sb_wanted) AS got_counts,
        anyIf(_sb_digests, _sb_wanted) AS digests, anyIf(_sb_digests, NOT _sb_wanted) AS got_digests,
        anyIf(_sb_floats, _sb_wanted) AS floats, anyIf(_sb_floats, NOT _sb_wanted) AS got_floats,
        notEmpty(digests) AS wanted, notEmpty(got_digests) AS found, {faults} AS faults
    FROM (
        SELECT 1 AS _sb_wanted, * FROM ({expected.readings(only)})
        UNION ALL SELECT 0 AS _sb_wanted, * FROM ({actual.readings(only)})
    )
    GROUP BY bucket, key HAVING arraySum(faults) > 0
)
GROUP BY bucket"""


def _hash(values: Iterable[str]) -> str:
    # The values are hashed as text, because NULL and every type have a text form.
    return f"sipHash64(toString(tuple({', '.join(['0', *values])})))"
