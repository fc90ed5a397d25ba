"""The SQL that keeps a message which is read again from landing again."""

from streambuild.catalog import Mark
from streambuild.catalog.details import ProgressDetails
from streambuild.sql import names
from streambuild.sql.ddl import Ddl
from streambuild.sql.quoting import literal

OF_CONSUMER = ("_topic", "_partition", "_offset", "_timestamp_ms")
OF_LANDING = ("kafka_topic", "_replay_partition", "_replay_offset", "_replay_timestamp")


def create_record(ddl: Ddl, mark: Mark) -> str:
    """A view that gives the ingest view what its mark gives the planner. One statement replaces both."""
    progress = mark.details_as(ProgressDetails)
    ranges: dict[str, list[str]] = {}
    for topic, partition, start, end in progress.read:
        ranges.setdefault(f"{topic}:{partition}", []).append(f"({start}, {end})")
    pairs = ", ".join(f"{literal(place)}, [{', '.join(listed)}]" for place, listed in ranges.items())
    select = (
        f"SELECT CAST(map({pairs}), 'Map(String, Array(Tuple(Int64, Int64)))') AS ranges, "
        f"toInt64({progress.sent_until}) AS sent_until"
    )
    return ddl.create_view(names.progress(mark.name), select, mark)


def is_unread(record: str, columns: tuple[str, ...]) -> str:
    """A message that is newer than the record is unread whatever its offset, as in a recreated topic."""
    topic, partition, offset, sent = columns
    ranges = f"(SELECT ranges FROM {record})[concat({topic}, ':', toString({partition}))]"
    within = f"toInt64({offset}) >= _streambuild_range.1 AND toInt64({offset}) < _streambuild_range.2"
    return (
        f"ifNull(toUnixTimestamp64Milli({sent}), 0) > (SELECT sent_until FROM {record}) "
        f"OR NOT arrayExists(_streambuild_range -> {within}, {ranges})"
    )
