"""Reads how far sinks have got, and asks their destinations whether they would take the rows."""

from collections.abc import Mapping
from typing import Literal

from streambuild.catalog.sinks import Shape
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.planner.sinks.built import BuiltSink
from streambuild.project.sinks import KafkaSink, PostgresSink
from streambuild.warehouse.broker import Link
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

_BROKER_SECONDS = 1.5
# ClickHouse's producer packs up to this many bytes into a request, and fails openly on a larger message.
_PRODUCERS_LIMIT = 1_000_000


@frozen
class TopicFault:
    message: str
    cure: str
    # ClickHouse counts a message that the broker refuses as sent. One that is only delayed waits.
    effect: Literal["refuses", "delays"]


@frozen
class Backlog:
    rows: int
    # When the oldest of them came, in seconds since 1970.
    since: int


def read_backlogs(client: Client, sink: BuiltSink) -> Mapping[str, Backlog]:
    """By the id of the shape. Where the sink's own count cannot be read, every stored row counts."""
    if sink.part("batches") and sink.part("queue"):
        rows = client.rows(sink.sql.backlog) if sink.shapes else []
    else:
        rows = [row for shape in sink.shapes for row in client.rows(sink.sql.stored(shape))]
    return {row.pop("shape"): Backlog(**row) for row in rows if row["rows"]}


def topic_fault(sink: KafkaSink) -> TopicFault | None:
    """Why the broker would not take its messages. None also if this machine gets no answer."""
    from confluent_kafka import KafkaError, KafkaException, TopicCollection
    from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

    topic = sink.topic
    denied = TopicFault(f"Its user may not write to the topic {topic}.", "Give it that right.", "refuses")
    missing = TopicFault(f"The topic {topic} does not exist.", "Create it.", "delays")
    try:
        admin, topics = AdminClient(Link(sink.as_source).configuration), TopicCollection([topic])
        (answer,) = admin.describe_topics(
            topics, include_authorized_operations=True, request_timeout=_BROKER_SECONDS
        ).values()
        allowed = {operation.name for operation in answer.result().authorized_operations or ()}
        if allowed and "WRITE" not in allowed:
            return denied
        if "DESCRIBE_CONFIGS" not in allowed:
            return None
        (configs,) = admin.describe_configs(
            [ConfigResource("topic", topic)], request_timeout=_BROKER_SECONDS
        ).values()
        return _fault_in(sink, {name: entry.value for name, entry in configs.result().items()})
    except KafkaException as error:
        faults = {KafkaError.UNKNOWN_TOPIC_OR_PART: missing, KafkaError.TOPIC_AUTHORIZATION_FAILED: denied}
        return faults.get(error.args[0].code())
    except StreamBuildError:
        return None


def _fault_in(sink: KafkaSink, configs: Mapping[str, str]) -> TopicFault | None:
    if "compact" in configs.get("cleanup.policy", "") and not sink.key:
        message = f"The topic {sink.topic} is compacted, and takes no message without a key."
        return TopicFault(message, "Give the sink a `key`.", "refuses")
    if (limit := int(configs.get("max.message.bytes", _PRODUCERS_LIMIT))) < _PRODUCERS_LIMIT:
        message = f"The topic {sink.topic} refuses more than {limit:,} bytes at a time."
        return TopicFault(message, f"Raise its `max.message.bytes` to {_PRODUCERS_LIMIT}.", "refuses")
    return None


def table_fault(client: Client, sink: PostgresSink, shape: Shape) -> str | None:
    """Why PostgreSQL would not take its rows, as far as a read can tell."""
    try:
        described = client.rows(f"DESCRIBE postgresql({sink.arguments(client.reveal)})")
    except ServerError as error:
        return " ".join(error.summary.split())
    known = {row["name"] for row in described}
    lacking = [column.name for column in shape.columns if column.name not in known]
    return f"It has no column {', '.join(lacking)}." if lacking else None
