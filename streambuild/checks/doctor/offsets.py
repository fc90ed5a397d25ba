"""Compares the offsets that have landed with the broker's, to find a rewind or expired messages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from streambuild.catalog.details import ProgressDetails
from streambuild.catalog.problems import Finding
from streambuild.checks.brokers import asking_brokers
from streambuild.checks.doctor.skips import has_landed_any, read_jumps, read_positions, skips_offsets
from streambuild.checks.readings import LandedOffsets, read_landed_offsets
from streambuild.checks.shards import Shard
from streambuild.errors import StreamBuildError
from streambuild.planner.sources.progress import count_read, recorded_progress, was_moved_over
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.sql import names
from streambuild.warehouse.client import Client
from streambuild.warehouse.kafka import PartitionOffsets
from streambuild.wording import counted


def examine_offsets(shards: Sequence[Shard], notes: list[str]) -> Iterator[Finding]:
    # Each topic is examined as if it were its source's only one.
    sources = [replace(each, topic=topic) for each in shards[0].built_kafka_sources for topic in each.topics]
    # Read these before asking the broker. A message that landed in between would look like a rewound topic.
    landings = [_landed(shards, source, notes) for source in sources]
    with asking_brokers(shards[0]) as offsets_of:
        answers = [offsets_of(source.name) for source in sources]
    for source, landed, answer in zip(sources, landings, answers, strict=True):
        offsets = [] if isinstance(answer, str) else [at for at in answer if at.topic == source.topic]
        if isinstance(answer, str):
            note = f"The offsets of {source.name} are not compared with the broker's. {answer}"
            notes += [note] * (note not in notes)
        elif landed and not offsets:
            message = f"The broker no longer has the topic {source.topic}, which {source.name} reads."
            cure = "Create the topic again, or correct the source's `topic`. The landed rows are safe."
            yield Finding("error", message, cure, kind="missing_topic", subject=source.name)
        progress = recorded_progress(shards[0].catalog, source.name) or ProgressDetails()
        yield from _rewinds(source, landed, offsets, progress)
        clients = [shard.client for shard in shards if shard.catalog.has(names.raw(source.name))]
        # `_landed` has noted a table that cannot be read.
        with suppress(StreamBuildError):
            yield from _expired_ahead(source, clients, landed, offsets)
            yield from _expired_behind(source, clients, offsets, progress)


def _landed(shards: Sequence[Shard], source: KafkaSource, notes: list[str]) -> dict[int, LandedOffsets]:
    """The landed offsets of each partition, from all shards, because a partition can move between shards."""
    merged: dict[int, LandedOffsets] = {}
    for shard in shards:
        try:
            found = (
                read_landed_offsets(shard.client, source) if shard.catalog.has(names.raw(source.name)) else {}
            )
        except StreamBuildError as error:
            notes.append(
                f"The landed offsets of {source.name} cannot be read: {error.diagnostics[0].message}"
            )
            continue
        for partition, offsets in found.items():
            both = (offsets, merged.get(partition, offsets))
            newest = max(both, key=lambda each: each.landed_at)
            merged[partition] = replace(newest, highest=max(each.highest for each in both))
    return merged


def _rewinds(
    source: KafkaSource,
    landed: Mapping[int, LandedOffsets],
    offsets: Sequence[PartitionOffsets],
    progress: ProgressDetails,
) -> Iterator[Finding]:
    name = source.name

    def last_read(at: PartitionOffsets) -> int:
        return max(landed[at.partition].highest if at.partition in landed else -1, (at.committed or 0) - 1)

    ahead = [
        f"partition {at.partition} ends at {at.end:,}, but offset {last_read(at):,} has been read"
        for at in offsets
        if last_read(at) >= at.end
    ]
    behind = [
        f"partition {partition} last landed offset {found.newest:,}, after {found.highest:,}"
        for partition, found in sorted(landed.items())
        if found.newest < found.highest
        # After a seek back, the skipped messages land behind newer ones.
        and not count_read(progress, Partition(source.topic, partition), found.highest, found.highest + 1)
    ]
    if ahead:
        message = (
            f"The offsets of {source.topic} went backwards, as when a topic is recreated: {_some(ahead)}."
        )
        cure = (
            f"To keep the rows of both topics, run `streambuild build --select source:{name}`, and once more "
            "if `streambuild verify` then finds rows doubled. "
            f"To set the landed rows aside, run `streambuild source reset {name} --confirm {name}`."
        )
        yield Finding("error", message, cure, kind="offsets_went_backwards", subject=name)
    elif behind:
        message = f"The consumer of {name} went backwards: {_some(behind)}."
        cure = (
            "If its group was rewound, `streambuild verify` shows what counted twice. "
            f"If the topic was recreated, run `streambuild source reset {name} --confirm {name}`."
        )
        yield Finding("warning", message, cure, kind="offsets_went_backwards", subject=name)


def _expired_ahead(
    source: KafkaSource,
    clients: Sequence[Client],
    landed: Mapping[int, LandedOffsets],
    offsets: Sequence[PartitionOffsets],
) -> Iterator[Finding]:
    """Finds expired messages while the consumer is still behind the broker's oldest message."""
    positions = [read_positions(client, source) for client in clients]
    gaps = []
    for at in offsets:
        # A batch that stalls the consumer is not committed, but has landed.
        after_landed = landed[at.partition].newest + 1 if at.partition in landed else 0
        unread = max(at.committed or 0, after_landed, *(each.get(at.partition, 0) for each in positions))
        if 0 < unread < at.first:
            gaps.append(at.first - unread)
    has_markers = bool(gaps) and any(skips_offsets(client, source) for client in clients)
    # A restarted consumer no longer knows that it had passed the last transaction's marker.
    if expired := sum(gap for gap in gaps if gap > 1 or not has_markers):
        count = "up to " * has_markers + counted(expired, "message")
        message = f"The broker has deleted {count} of {source.topic} that {source.name} had not read."
        cure = "Lengthen the topic's retention, and see in `streambuild status` why the consumer is behind."
        yield Finding("error", message, cure, kind="messages_expired", subject=source.name)


def _expired_behind(
    source: KafkaSource,
    clients: Sequence[Client],
    offsets: Sequence[PartitionOffsets],
    progress: ProgressDetails,
) -> Iterator[Finding]:
    """Finds expired messages that the consumer has already skipped, from the gaps in the landed offsets."""
    oldest = {at.partition: at.first for at in offsets}
    if not any(oldest.values()):
        return
    jumps = [
        jump
        for client in clients
        for jump in read_jumps(client, source)
        if jump.end <= oldest.get(jump.partition, 0)
        and not was_moved_over(progress, Partition(source.topic, jump.partition), jump.start, jump.end)
        and not any(has_landed_any(other, source, jump) for other in clients if other is not client)
    ]
    if jumps:
        places = [
            f"offsets {jump.start:,} to {jump.end - 1:,} of partition {jump.partition}" for jump in jumps
        ]
        message = (
            f"Up to {sum(jump.end - jump.start for jump in jumps):,} messages of {source.topic} seem to have "
            f"expired before {source.name} read them: {_some(places)}."
        )
        if any(skips_offsets(client, source) for client in clients):
            message += " Transactions and compaction also leave such gaps, and this topic has others."
        cure = "No build brings them back. Have their producers send them again, and lengthen the retention."
        yield Finding("warning", message, cure, kind="messages_expired", subject=source.name)


def _some(details: Sequence[str]) -> str:
    return details[0] + (f", and likewise {len(details) - 1} more" if len(details) > 1 else "")
