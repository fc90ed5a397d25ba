"""Talks to the broker directly: offsets and producing. Nothing here joins a consumer group."""

import logging
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project.kafka_security import is_tls_file
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.warehouse.waiting import wait_until

_SECURITY_SETTINGS = ("kafka_security_protocol", "kafka_sasl_", "kafka_ssl_")
# In librdkafka's words, which are also those of ClickHouse's consumers.
LOGIN_REFUSED = re.compile(r"SASL authentication error|SASL \S+ mechanism handshake failed")
DENIED = re.compile(r"(Topic|Group) authorization failed")
UNTRUSTED = re.compile(r"certificate verify failed")
_HUNG_UP = re.compile(r"Disconnected|SSL handshake failed|SSL routines|SASL Handshake not supported")
# A refused handshake shows within this many seconds, unless the broker is far away.
_FIRST_WAIT = 0.2
# Lag is counted message by message up to this many in a partition, and by offsets from there on.
_COUNTED_MESSAGES = 100
# A broker that creates a topic on first use has done so within this many seconds.
_TOPIC_CREATION = 2
_ONLOOKER = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 10,
    "max.partition.fetch.bytes": 1 << 16,
}


class BrokerUnreachable(StreamBuildError):
    pass


class BrokerRefused(BrokerUnreachable):
    """Waiting would not help: a setting, a certificate or a right is wrong."""


class UserRefused(BrokerRefused):
    """The login or a right is wrong, so ClickHouse is turned away too."""


@dataclass(frozen=True)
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


def is_security_setting(name: str) -> bool:
    return name.startswith(_SECURITY_SETTINGS)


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
    from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, OFFSET_INVALID, KafkaException, TopicPartition

    def ask(request: Any, offset: int) -> dict[Partition, int]:
        answers = request([TopicPartition(*place, offset) for place in partitions], timeout=timeout)
        if error := next((answer.error for answer in answers if answer.error), None):
            raise KafkaException(error)
        return {Partition(answer.topic, answer.partition): answer.offset for answer in answers}

    if not partitions:
        return []
    # Read the ends last, so that a commit between the requests cannot seem to lie past the end.
    committed = ask(consumer.committed, OFFSET_INVALID)
    first, end = (ask(consumer.offsets_for_times, edge) for edge in (OFFSET_BEGINNING, OFFSET_END))
    return [
        PartitionOffsets(*at, first[at], end[at], committed[at] if committed[at] >= 0 else None)
        for at in partitions
    ]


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


def login_warnings(sources: Iterable[KafkaSource], database: str, timeout: float = 1.5) -> Iterator[str]:
    """A warning for each source whose login the broker refuses.

    ClickHouse would accept it and consume nothing.
    """
    unreachable = set()
    for source in sources:
        if "kafka_sasl_username" not in source.settings or source.broker_list in unreachable:
            continue
        try:
            read_offsets(source, source.group(database), timeout, exact_lag=False)
        except UserRefused as error:
            yield f"{error.diagnostics[0].message} With these settings the source will get no messages."
        except BrokerUnreachable:
            # ClickHouse may well reach a broker that this machine cannot.
            unreachable.add(source.broker_list)


@contextmanager
def talking_to(source: KafkaSource) -> Iterator["Link"]:
    from confluent_kafka import KafkaException

    link = Link(source)
    try:
        yield link
    except KafkaException as error:
        raise link.explain(error.args[0]) from None


class Link:
    """A connection to a source's broker.

    It keeps librdkafka's log, which has the cause of a failure, because the failed call itself says only that
    it timed out.
    """

    def __init__(self, source: KafkaSource) -> None:
        self._source = source
        self._secrets = source.secrets()
        self._heard: list[str] = []
        self._broker = f"broker of `{source.name}` at {source.broker_list}"
        # The filter passes nothing on, or the terminal would repeat our errors.
        logger, keep = logging.Logger("streambuild.kafka"), self._heard.append
        logger.addFilter(lambda record: bool(keep(record.getMessage())))
        self.configuration: dict[str, Any] = {"bootstrap.servers": source.broker_list, "logger": logger}
        for name, value in {**source.settings, **self._secrets}.items():
            if is_tls_file(name) and not os.path.exists(str(value)):
                hint = "A relative path starts at the project's folder."
                raise BrokerRefused(f"`{name}` of `{source.name}` names no file: {value}.", hint)
            if is_security_setting(name):
                self.configuration[name.removeprefix("kafka_").replace("_", ".")] = str(value)

    @contextmanager
    def consumer(self, group: str, settings: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """A consumer for asking the broker about a group. It commits nothing by itself."""
        from confluent_kafka import Consumer, KafkaException

        consumer = Consumer({**self.configuration, **_ONLOOKER, **(settings or {}), "group.id": group})
        try:
            yield consumer
        except KafkaException:
            self._listen(consumer)
            raise
        finally:
            consumer.close()

    def partitions(self, client: Any, name: str, timeout: float) -> list[Partition]:
        """The partitions of a topic, or none if it does not exist."""
        from confluent_kafka import KafkaError, KafkaException

        try:
            topics = client.list_topics(name, timeout=min(timeout, _FIRST_WAIT)).topics
        except KafkaException:
            self._listen(client)
            # Of several addresses, another may yet answer.
            if "," not in self._source.broker_list and self._failed_handshake():
                raise
            try:
                topics = client.list_topics(name, timeout=max(0.05, timeout - _FIRST_WAIT)).topics
            finally:
                self._listen(client)
        error = topics[name].error
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise KafkaException(error)
        return [Partition(name, number) for number in sorted(topics[name].partitions)]

    def _listen(self, client: Any) -> None:
        """Collects the log. A consumer also hears here, and only once, that its group is denied."""
        from confluent_kafka import KafkaError, KafkaException, Message

        event = client.poll(0)
        error = event.error() if isinstance(event, Message) else None
        if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise KafkaException(KafkaError(error.code()))

    def explain(self, error: Any) -> BrokerUnreachable:
        from confluent_kafka import KafkaError

        reason = self._reason(error.str())
        if error.code() == KafkaError._INVALID_ARG:
            return BrokerRefused(
                f"StreamBuild cannot connect with the settings of `{self._source.name}`: {reason}.",
                "Check its kafka_sasl_* and kafka_ssl_* settings.",
            )
        if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED):
            return UserRefused(
                f"The {self._broker} denies access: {reason.removeprefix('Broker: ')}.",
                "Give this user rights on the topic and on the consumer group.",
            )
        if refusal := self._failed_handshake():
            return refusal
        if any(map(_HUNG_UP.search, self._heard)):
            return BrokerRefused(
                f"The {self._broker} ended the handshake.",
                "Check that `kafka_security_protocol` is what it expects on that port, "
                "and whether it wants a client certificate.",
            )
        hint = "Check `broker_list`, and that this machine can reach it."
        return BrokerUnreachable(f"No answer from the {self._broker}: {reason}.", hint)

    def _failed_handshake(self) -> BrokerRefused | None:
        for text in self._heard:
            if found := LOGIN_REFUSED.search(text):
                reason = self._reason(text[found.start() :]).removeprefix("SASL authentication error: ")
                return UserRefused(
                    f"The {self._broker} refused the login: {reason}.",
                    "Check `kafka_sasl_username`, `kafka_sasl_password` and `kafka_sasl_mechanism`.",
                )
            if UNTRUSTED.search(text):
                return BrokerRefused(
                    f"This machine does not trust the certificate of the {self._broker}.",
                    "Set `kafka_ssl_ca_location` to the PEM file of the authority that signed it, "
                    "and use a name in `broker_list` that the certificate lists.",
                )
        return None

    def _reason(self, text: str) -> str:
        for secret in filter(None, self._secrets.values()):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[HIDDEN]", text)
        return re.sub(r" \(after \d+ms.*", "", text).rstrip(". ")
