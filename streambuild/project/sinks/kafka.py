"""`kind: kafka`: each new row becomes a message in a topic."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Any, Self

from streambuild.catalog.sinks import Shape
from streambuild.frozen import frozen
from streambuild.project import kafka_security, values
from streambuild.project.interpolation import read_together
from streambuild.project.schema import Each, Lazy, Record
from streambuild.project.sinks.base import COMMON_KEYS, BaseSink, column_names
from streambuild.project.sources.entry import Entry
from streambuild.project.sources.kafka import KafkaSource
from streambuild.project.sources.kafka_keys import BROKERS, TOPIC, read_brokers, read_kafka_settings
from streambuild.sql.ddl import settings_clause, structure
from streambuild.sql.outbox import Pace
from streambuild.sql.quoting import Scalar
from streambuild.sql.secrets import Reveal

# Those that write each row as a message of its own, and that ask no other server.
FORMATS = ("JSONEachRow", "JSONCompactEachRow", "CSV", "TSV", "Avro", "ProtobufSingle", "MsgPack", "RawBLOB")
# ClickHouse reports success for messages that its producer has given up on: after 30 s if the topic does
# not exist, and after 300 s if the broker is down. A batch that takes this long therefore counts as failed.
PATIENCE_SECONDS = 25


@frozen(kw_only=True)
class KafkaSink(BaseSink):
    kind = "kafka"
    engine = "Kafka"
    privilege = "KAFKA"
    keys = Record(
        {
            **COMMON_KEYS,
            "topic": TOPIC,
            "broker_list": BROKERS,
            "format": values.one_of(*FORMATS),
            "key": column_names,
            "settings": Each(Lazy(values.scalar), key=values.plain_name),
        },
        required=("name", "model", "topic"),
    )

    topic: str
    broker_list: str
    format: str = "JSONEachRow"
    # Holds no secret; those are named in `secret_keys`.
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    secret_keys: tuple[str, ...] = ()
    secrets: Callable[[], Mapping[str, str]] = field(default=dict, repr=False, compare=False)

    @classmethod
    def convert(cls, entry: Entry, found: dict[str, Any]) -> dict[str, Any]:
        settings, secrets = read_kafka_settings(entry, found.get("settings", {}))
        return found | {
            "broker_list": read_brokers(entry, found),
            "settings": settings,
            "secret_keys": tuple(secrets),
            "secrets": lambda: {key: str(value) for key, value in read_together(secrets).items()},
        }

    @property
    def address(self) -> str:
        return f"the topic {self.topic}"

    @property
    def guarantee(self) -> str:
        return "at least once: a batch that fails is sent again, so a consumer may see a row twice"

    @property
    def pace(self) -> Pace:
        return Pace(patience=PATIENCE_SECONDS)

    @property
    def as_source(self) -> KafkaSource:
        """The same topic and login, for StreamBuild's own connections to the broker."""
        shared = ("name", "file", "line", "broker_list", "topic", "settings", "secret_keys", "secrets")
        return KafkaSource(mode="offsets", **{name: getattr(self, name) for name in shared})

    def remote_table(self, shape: Shape, suffix: str, reveal: Reveal) -> str:
        given = {**self.settings, **{key: reveal(self.name, key) for key in self.secret_keys}}
        settings: dict[str, Scalar] = {
            "kafka_broker_list": self.broker_list,
            "kafka_topic_list": self.topic,
            # The engine insists on a group, but nothing reads this table.
            "kafka_group_name": f"streambuild_sink_{self.name}",
            "kafka_format": self.format,
            **{key: value for key, value in given.items() if key not in kafka_security.TLS_SETTINGS},
        }
        if shape.message_key:
            settings["kafka_map_virtual_columns_on_write"] = 1
        return f"({structure(shape.delivered)})\nENGINE = Kafka\n{settings_clause(settings)}"

    def read_secrets(self) -> Mapping[str, str]:
        return self.secrets()

    def in_sandbox(self, broker: str) -> Self:
        settings = self.as_source.in_sandbox(broker).settings
        return replace(self, broker_list=broker, settings=settings, secret_keys=(), secrets=dict)
