"""The plan for `source seek`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from streambuild.actions.sources import managed_source
from streambuild.catalog.details import ProgressDetails, TallyDetails
from streambuild.errors import StreamBuildError
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Plan
from streambuild.planner.repeats import retired_landings
from streambuild.planner.request import Outside
from streambuild.planner.sources import seek
from streambuild.planner.sources.managed import built_source
from streambuild.planner.sources.progress import beginning_at, recorded_progress
from streambuild.project.schema import Invalid
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import TIME_HINT, Partition, Position
from streambuild.sql import names, replay
from streambuild.warehouse import uncommitted
from streambuild.warehouse.arrivals import read_arrivals, read_stalls
from streambuild.warehouse.client import Client
from streambuild.warehouse.consumers import is_stopped_by_hand
from streambuild.warehouse.groups import SECONDS, find_offsets
from streambuild.warehouse.kafka import PartitionOffsets, read_offsets
from streambuild.workspace import Workspace


def plan_seek(workspace: Workspace, name: str, to: Sequence[str], *, writing: bool = False) -> Plan:
    source = managed_source(workspace, name)
    wanted = _parse(source, to)
    catalogs, clients = workspace.catalogs(writing=writing), workspace.clients
    outside = Outside(secret_digests=workspace.read_secrets([name]))
    shards = [built_source(Draft(workspace.graph, catalog, ""), source, outside) for catalog in catalogs]
    for managed in shards:
        managed.refuse_unless_current()
        managed.draft.stop_if_refused()
    layouts, group = workspace.layouts(catalogs), shards[0].group
    offsets = read_offsets(source, group, SECONDS, exact_lag=False)
    if not offsets:
        raise StreamBuildError(
            f"The broker does not have {source.topics_in_words}, so there is nowhere to go."
        )
    if isinstance(wanted, Position):
        targets = find_offsets(source, group, offsets, wanted)
    else:
        targets = _checked(wanted, offsets)

    records = [found for catalog in catalogs if (found := recorded_progress(catalog, name))]
    # A killed seek may have written only some shards' records.
    progress = min(records, key=lambda found: found.began is not None, default=None)
    progress = progress or _first_progress(clients, layouts, source, offsets)
    sent_until = max(progress.sent_until, *(uncommitted.read_latest_time(client, name) for client in clients))
    reached = {at.place: at.committed or 0 for at in offsets}
    failed, is_stalled = [], False
    for client in clients:
        batch = uncommitted.read_batch_ends(client, name, offsets)
        # The record of a killed seek has every landed message but those of a batch that failed.
        has_failed = bool(batch) and (name in read_stalls(client) or progress.began is None)
        is_stalled |= has_failed
        failed.append(_failed_batch(client, source, offsets, targets) if has_failed else None)
        reached |= {place: max(end, reached[place]) for place, end in batch.items() if not has_failed}
    is_running = is_stalled or any(layout.is_paused(name) for layout in layouts)
    request = seek.Seek(
        to=", ".join(to),
        starts={at.place: max(at.start, reached[at.place]) for at in offsets},
        targets=targets,
        reached=reached,
        progress=replace(progress, sent_until=sent_until),
        failed=failed,
        is_stalled=is_stalled,
        is_stopped_by_hand=not is_running and all(is_stopped_by_hand(client, name) for client in clients),
    )
    return seek.plan_seek(workspace.graph, catalogs, source, outside, request, names.new_run_id())


def _parse(source: KafkaSource, to: Sequence[str]) -> Position | dict[Partition, int]:
    places: dict[Partition, int] = {}
    for text in to:
        try:
            position = Position.parse(text)
        except Invalid:
            place, offset = _parse_offset(source, text)
            if places.setdefault(place, offset) != offset:
                raise StreamBuildError(f"--to gives partition {place.number} two offsets.") from None
            continue
        if len(to) > 1:
            raise StreamBuildError(f"--to {text} moves every partition, so it cannot go with another --to.")
        return position
    return places


def _parse_offset(source: KafkaSource, text: str) -> tuple[Partition, int]:
    found = re.fullmatch(r"(?:([\w.-]+):)?([0-9]{1,9}):([0-9]{1,18})", text)
    if not found:
        hint = f"Give earliest, latest, a time, or PARTITION:OFFSET. {TIME_HINT}"
        raise StreamBuildError(f"--to `{text}` is not a place in a topic.", hint)
    if (topic := found[1] or source.topic) not in source.topics:
        raise StreamBuildError(
            f"--to `{text}` must name a topic of `{source.name}`: {source.origin}.",
            f"Write it like this: {source.topics[0]}:{found[2]}:{found[3]}",
        )
    return Partition(topic, int(found[2])), int(found[3])


def _checked(wanted: dict[Partition, int], offsets: Sequence[PartitionOffsets]) -> dict[Partition, int]:
    """A consumer would answer an offset that is out of range by starting from the oldest."""
    known = {at.place: at for at in offsets}
    for place, offset in wanted.items():
        if place not in known:
            count = sum(at.topic == place.topic for at in offsets)
            raise StreamBuildError(f"{place.topic} has no partition {place.number}. It has {count}, from 0.")
        if not (at := known[place]).first <= offset <= at.end:
            raise StreamBuildError(
                f"Partition {place.number} of {place.topic} has no offset {offset}.",
                f"Give one from {at.first} to {at.end}, which its next message will get.",
            )
    return wanted


def _first_progress(
    clients: Sequence[Client], layouts: Sequence[Layout], source: KafkaSource, offsets: list[PartitionOffsets]
) -> ProgressDetails:
    """A source with no record began at its first landed message, unless its landing table has lost rows."""
    shards = list(zip(clients, layouts, strict=True))
    if not all(_holds_all(client, layout, source) for client, layout in shards):
        return ProgressDetails()
    began = {at.place: at.start for at in offsets}
    for place, lowest in (found for client in clients for found in _lowest_offsets(client, source)):
        began[place] = min(lowest, began.get(place, lowest))
    return beginning_at(ProgressDetails(), began)


def _holds_all(client: Client, layout: Layout, source: KafkaSource) -> bool:
    tally = layout.catalog.relations.get(names.tally(source.name))
    if layout.catalog.has(names.removals(source.name)) or retired_landings(layout, source.name):
        return False
    is_counted = tally is not None and tally.details(TallyDetails).complete
    return is_counted and not read_arrivals(client, layout, [source], (), ())[source.name].missing()


def _lowest_offsets(client: Client, source: KafkaSource) -> Iterator[tuple[Partition, int]]:
    for row in client.rows(replay.first_landed_offsets(client.ddl.name(source.relation))):
        yield Partition(row["topic"], row["partition"]), row["first"]


def _failed_batch(
    client: Client, source: KafkaSource, offsets: list[PartitionOffsets], targets: Mapping[Partition, int]
) -> seek.FailedBatch | None:
    starts = uncommitted.read_batch_starts(client, source.name, offsets)
    starts = {place: start for place, start in starts.items() if targets.get(place, start) > start}
    if not starts:
        return None
    kept = [replay.from_offset(*place, targets[place]) for place in starts]
    kept.append(uncommitted.read_committed_condition(client, source.name, starts))
    condition = f"NOT ({' OR '.join(kept)})"
    rows = client.value(f"SELECT count() FROM {client.ddl.name(source.relation)} WHERE {condition}")
    return seek.FailedBatch(condition, rows)
