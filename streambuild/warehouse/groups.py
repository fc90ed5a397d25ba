"""Finds offsets on the broker, and moves a consumer group to them."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition, Position
from streambuild.waiting import wait_until
from streambuild.warehouse.broker import Link, talking_to
from streambuild.warehouse.kafka import PartitionOffsets, ask_partitions

SECONDS = 10
# A consumer that has died stays in its group for 45 seconds by default.
_LEAVING_SECONDS = 60


def find_offsets(
    source: KafkaSource, group: str, offsets: list[PartitionOffsets], position: Position
) -> dict[Partition, int]:
    moment = position.milliseconds(time.time())
    if moment is None:
        return {at.place: at.first if position.is_earliest else at.end for at in offsets}
    with talking_to(source) as link, link.consumer(group) as consumer:
        if _is_sandbox(consumer, source):
            found = dict(_search(consumer, offsets, moment))
        else:
            places = [at.place for at in offsets]
            answers = ask_partitions(consumer.offsets_for_times, places, moment, SECONDS)
            found = {place: offset for place, offset in answers.items() if offset >= 0}
    return {at.place: min(found.get(at.place, at.end), at.end) for at in offsets}


def move_group(source: KafkaSource, group: str, targets: Mapping[Partition, int]) -> None:
    """Commits these offsets. The broker allows that only while the group has no members."""
    from confluent_kafka import KafkaError, KafkaException, TopicPartition

    members = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION)
    wanted = [TopicPartition(*place, offset) for place, offset in targets.items()]

    def commits(consumer: Any) -> bool:
        try:
            for answer in consumer.commit(offsets=wanted, asynchronous=False):
                if answer.error:
                    raise KafkaException(answer.error)
        except KafkaException as error:
            if error.args[0].code() not in members:
                raise
            return False
        return True

    with talking_to(source) as link, link.consumer(group) as consumer:
        if _is_sandbox(consumer, source):
            is_done = commits(consumer) or _as_member(link, source, group, commits)
        else:
            is_done = wait_until(lambda: commits(consumer), _LEAVING_SECONDS)
    if not is_done:
        raise StreamBuildError(
            f"The group {group} cannot be moved, because another consumer is in it.",
            "Stop that consumer, then run the command again.",
        )


def _is_sandbox(consumer: Any, source: KafkaSource) -> bool:
    cluster = consumer.list_topics(source.topics[0], timeout=SECONDS).cluster_id
    return str(cluster).startswith("mockCluster")


def _search(consumer: Any, offsets: list[PartitionOffsets], moment: int) -> Iterator[tuple[Partition, int]]:
    """The sandbox's broker cannot look an offset up by time, so its few messages are read."""
    from confluent_kafka import TopicPartition

    unfinished = {at.place for at in offsets if at.first < at.end}
    consumer.assign([TopicPartition(*at.place, at.first) for at in offsets if at.place in unfinished])
    while unfinished:
        if (message := consumer.poll(SECONDS)) is None:
            raise StreamBuildError("The sandbox's broker stopped answering.", "Run the command again.")
        place = Partition(message.topic(), message.partition())
        if place in unfinished and (message.error() or message.timestamp()[1] >= moment):
            unfinished.remove(place)
            yield from [] if message.error() else [(place, message.offset())]


def _as_member(link: Link, source: KafkaSource, group: str, commits: Callable[[Any], bool]) -> bool:
    """Once a group has had a member, the sandbox's broker takes commits only from members."""
    # It keeps a new member waiting for the last one's session, which the sandbox's ClickHouse sets to this.
    settings = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000, "auto.offset.reset": "earliest"}
    with link.consumer(group, settings) as member:
        member.subscribe(list(source.topics))

        def joins_and_commits() -> bool:
            member.poll(0.1)
            return bool(member.assignment()) and commits(member)

        return wait_until(joins_and_commits, _LEAVING_SECONDS)
