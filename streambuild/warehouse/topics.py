"""Creates topics and produces messages to them."""

from collections.abc import Iterable, Sequence
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project.sources import KafkaSource
from streambuild.waiting import wait_until
from streambuild.warehouse.broker import talking_to

# A broker that creates a topic on first use has done so within this many seconds.
_TOPIC_CREATION = 2


def produce(source: KafkaSource, messages: Iterable[bytes | None], timeout: float = 15) -> int:
    """For a source with one topic. Returns once the broker has acknowledged every message."""
    from confluent_kafka import Producer

    failures: list[Any] = []
    sent = 0

    def note(error: object, _message: object) -> None:
        if error:
            failures.append(error)

    # How large a message may be is left to the broker.
    limits = {"message.timeout.ms": int(timeout * 1000), "message.max.bytes": 1_000_000_000}
    with talking_to(source) as link:
        producer = Producer({**link.configuration, **limits})
        if not wait_until(lambda: bool(link.partitions(producer, source.topic, 3)), _TOPIC_CREATION):
            raise StreamBuildError(
                f"The broker at {source.broker_list} has no topic {source.topic}.",
                f"Create the topic, or correct the `topic` of `{source.name}`. Nothing was sent.",
            )
        for sent, message in enumerate(messages, 1):
            producer.produce(source.topic, message, on_delivery=note)
            if sent % 10_000 == 0:
                producer.flush()
        producer.flush()
    if failures:
        reason = failures[0].str().removeprefix("Broker: ")
        raise StreamBuildError(f"The broker refused {len(failures)} of {sent} messages: {reason}.")
    return sent


def create_topics(sources: Sequence[KafkaSource]) -> None:
    """For the sandbox, whose broker creates a topic when a producer asks about it."""
    from confluent_kafka import Producer

    if sources:
        with talking_to(sources[0]) as link:
            producer = Producer(link.configuration)
            for topic in (topic for source in sources for topic in source.topics):
                producer.list_topics(topic, timeout=3)
