"""Works out which offsets of its topics a source has read.

The landing table cannot tell, because its rows expire or are erased while models go on counting them. So a
source that has been moved keeps a record: the ranges that it has read, and where its present stretch began.
"""

from collections.abc import Mapping
from dataclasses import replace

from streambuild.catalog import Catalog
from streambuild.catalog.details import ProgressDetails
from streambuild.project.sources.positions import Partition
from streambuild.sql import names


def recorded_progress(catalog: Catalog, source: str) -> ProgressDetails | None:
    record = catalog.relations.get(names.progress(source))
    return record.details(ProgressDetails) if record else None


def beginning_at(progress: ProgressDetails, offsets: Mapping[Partition, int]) -> ProgressDetails:
    return replace(progress, began=tuple((*place, offset) for place, offset in offsets.items()))


def ending_at(progress: ProgressDetails, offsets: Mapping[Partition, int]) -> ProgressDetails:
    """Adds the present stretch to the ranges. A partition that is newer than the record was read from 0."""
    if progress.began is None:
        return progress
    began = {Partition(topic, number): offset for topic, number, offset in progress.began}
    stretches = [(*place, began.get(place, 0), end) for place, end in offsets.items()]
    read: list[tuple[str, int, int, int]] = []
    for topic, number, start, end in sorted([*progress.read, *stretches]):
        if read and read[-1][:2] == (topic, number) and start <= read[-1][3]:
            read[-1] = (topic, number, read[-1][2], max(end, read[-1][3]))
        elif start < end:
            read.append((topic, number, start, end))
    return replace(progress, read=tuple(read), began=None)


def count_read(progress: ProgressDetails, place: Partition, first: int, last: int) -> int:
    """How many of the offsets from `first` up to `last` lie in the ranges."""
    ranges = (each[2:] for each in progress.read if each[:2] == place)
    return sum(max(0, min(end, last) - max(start, first)) for start, end in ranges)


def was_moved_over(progress: ProgressDetails, place: Partition, first: int, last: int) -> bool:
    """Whether a stretch began after `first` and no later than `last`."""
    starts = [*(each[:3] for each in progress.read), *(progress.began or ())]
    return any((topic, number) == place and first < start <= last for topic, number, start in starts)
