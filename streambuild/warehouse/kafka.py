"""Reads the offsets of a source's topics and its consumer group, without joining the group."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from streambuild.frozen import frozen
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.warehouse.broker import BrokerUnreachable, UserRefused, talking_to

# Lag is counted message by message up to this many in a partition, and by offsets from there on.
_COUNTED_MESSAGES = 100
_LOGIN_SECONDS = 1.5


@frozen
class PartitionOffsets:
    topic: str
    partition: int
    first: int
    # The offset that the next message will get.
    end: int
    committed: int | None
    # The offsets from `start` on that are known to hold no message, such as those of commit markers.
    vacant: int = 0

    @property
    def place(self) -> Partition:
        return Partition(self.topic, self.partition)

    @property
    def start(self) -> int:
        """Where a consumer of the group would begin."""
        return max(self.first, self.committed or 0)

    @property
    def lag(self) -> int:
        return max(0, self.end - self.start - self.vacant)


def read_offsets(
    source: KafkaSource, group: str, timeout: float = 2.5, *, exact_lag: bool = True
) -> list[PartitionOffsets]:
    """The offsets of each partition. A topic that does not exist has none.

    Each request to the broker covers all partitions, and may take `timeout` seconds.
    """
    with talking_to(source) as link, link.consumer(group) as consumer:
        places = [place for topic in source.topics for place in link.partitions(consumer, topic, timeout)]
        offsets = _offsets(consumer, places, timeout)
        behind = [at for at in offsets if at.lag and exact_lag]
        vacant = _count_vacant(consumer, behind, timeout) if behind else {}
        return [replace(at, vacant=vacant.get(at.place, 0)) for at in offsets]


def _offsets(consumer: Any, partitions: list[Partition], timeout: float) -> list[PartitionOffsets]:
    from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, OFFSET_INVALID

    # Read the ends last, so that a commit between the requests cannot seem to lie past the end.
    committed = ask_partitions(consumer.committed, partitions, OFFSET_INVALID, timeout)
    first, end = (
        ask_partitions(consumer.offsets_for_times, partitions, edge, timeout)
        for edge in (OFFSET_BEGINNING, OFFSET_END)
    )
    return [
        PartitionOffsets(*at, first[at], end[at], committed[at] if committed[at] >= 0 else None)
        for at in partitions
    ]


def ask_partitions(
    request: Any, places: list[Partition], argument: int, timeout: float
) -> dict[Partition, int]:
    """The offsets that one of a consumer's methods gives, such as `offsets_for_times` for a time."""
    from confluent_kafka import KafkaException, TopicPartition

    answers = request([TopicPartition(*at, argument) for at in places], timeout=timeout) if places else []
    if error := next((answer.error for answer in answers if answer.error), None):
        raise KafkaException(error)
    return {Partition(answer.topic, answer.partition): answer.offset for answer in answers}


def _count_vacant(consumer: Any, behind: list[PartitionOffsets], timeout: float) -> dict[Partition, int]:
    """Counts the uncommitted offsets that hold no message, by reading them.

    ClickHouse never commits a transaction's marker or an aborted message, so those would look like lag.
    """
    from confluent_kafka import KafkaError, TopicPartition

    unfinished = {at.place: at for at in behind}
    position = {at.place: at.start for at in behind}
    vacant, messages = dict.fromkeys(position, 0), dict.fromkeys(position, 0)
    consumer.assign([TopicPartition(*place, offset) for place, offset in position.items()])
    deadline = time.monotonic() + timeout
    while unfinished and (left := deadline - time.monotonic()) > 0:
        message = consumer.poll(left)
        if message is None or (at := unfinished.get(Partition(message.topic(), message.partition()))) is None:
            continue
        error, place = message.error(), at.place
        if not error or error.code() == KafkaError._PARTITION_EOF:
            vacant[place] += max(0, min(message.offset(), at.end) - position[place])
            position[place] = message.offset() + 1
            messages[place] += 1
        if error or position[place] >= at.end or messages[place] == _COUNTED_MESSAGES:
            del unfinished[place]
            consumer.pause([TopicPartition(*place)])
    return vacant


def login_warnings(sources: Iterable[KafkaSource], database: str) -> Iterator[str]:
    """A warning for each source whose login the broker refuses.

    ClickHouse would accept it and consume nothing.
    """
    unreachable = set()
    for source in sources:
        if "kafka_sasl_username" not in source.settings or source.broker_list in unreachable:
            continue
        try:
            read_offsets(source, source.group(database), _LOGIN_SECONDS, exact_lag=False)
        except UserRefused as error:
            yield f"{error.diagnostics[0].message} With these settings the source will get no messages."
        except BrokerUnreachable:
            # ClickHouse may well reach a broker that this machine cannot.
            unreachable.add(source.broker_list)
