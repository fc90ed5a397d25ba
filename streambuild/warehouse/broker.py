"""A connection to a source's broker, and its failures in words that say what to fix."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project.kafka_security import is_security_setting, is_tls_file
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition

# In librdkafka's words, which are also those of ClickHouse's consumers.
LOGIN_REFUSED = re.compile(r"SASL authentication error|SASL \S+ mechanism handshake failed")
DENIED = re.compile(r"(Topic|Group) authorization failed")
UNTRUSTED = re.compile(r"certificate verify failed")
_HUNG_UP = re.compile(r"Disconnected|SSL handshake failed|SSL routines|SASL Handshake not supported")
# A refused handshake shows within this many seconds, unless the broker is far away.
_FIRST_WAIT = 0.2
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
