"""Reads how far sinks have got, and asks their destinations whether they would take the rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from streambuild.catalog.sinks import Shape
from streambuild.errors import StreamBuildError
from streambuild.planner.sinks.built import BuiltSink
from streambuild.project.sinks import KafkaSink, PostgresSink
from streambuild.warehouse.client import Client, ServerError
from streambuild.warehouse.kafka import Link

TopicFault: TypeAlias = Literal["missing", "denied"]
_BROKER_SECONDS = 1.5


@dataclass(frozen=True)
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
    from confluent_kafka.admin import AdminClient

    try:
        admin = AdminClient(Link(sink.as_source).configuration)
        topics = TopicCollection([sink.topic])
        answers = admin.describe_topics(
            topics, include_authorized_operations=True, request_timeout=_BROKER_SECONDS
        )
        allowed = answers[sink.topic].result().authorized_operations
    except KafkaException as error:
        faults: dict[int, TopicFault] = {
            KafkaError.UNKNOWN_TOPIC_OR_PART: "missing",
            KafkaError.TOPIC_AUTHORIZATION_FAILED: "denied",
        }
        return faults.get(error.args[0].code())
    except StreamBuildError:
        return None
    return "denied" if allowed and "WRITE" not in (operation.name for operation in allowed) else None


def table_fault(client: Client, sink: PostgresSink, shape: Shape) -> str | None:
    """Why PostgreSQL would not take its rows, as far as a read can tell."""
    try:
        described = client.rows(f"DESCRIBE postgresql({sink.arguments(client.reveal)})")
    except ServerError as error:
        return " ".join(error.summary.split())
    known = {row["name"] for row in described}
    lacking = [column.name for column in shape.columns if column.name not in known]
    return f"It has no column {', '.join(lacking)}." if lacking else None
