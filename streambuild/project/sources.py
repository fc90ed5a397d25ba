"""The kinds of source, with project defaults applied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

from streambuild.sql import landing
from streambuild.sql.quoting import Scalar

# The Kafka settings that decide which messages arrive. Each comes from a key of the source.
IDENTITY_SETTINGS = {
    "kafka_broker_list": "broker_list",
    "kafka_topic_list": "topic",
    "kafka_group_name": "consumer_group",
    "kafka_format": "format",
}


@dataclass(frozen=True)
class Freshness:
    """Seconds since the last arrival."""

    warn_after: int | None = None
    error_after: int | None = None


@dataclass(frozen=True, kw_only=True)
class _Declared:
    name: str
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class KafkaSource(_Declared):
    kind: ClassVar[str] = "kafka"
    broker_list: str
    topic: str
    mode: Literal["offsets", "timestamp", "landed_at"]
    # As written, without the database suffix.
    consumer_group: str | None = None
    format: str = "JSONAsString"
    # From `ttl`, `retention` or a project default.
    ttl: str | None = None
    # Holds no secret; those are named in `secret_keys`.
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    secret_keys: tuple[str, ...] = ()
    # Reads the environment, so it is called only on connect; raises StreamBuildError.
    secrets: Callable[[], Mapping[str, str]] = field(default=dict, repr=False, compare=False)
    freshness: Freshness = Freshness()

    def group(self, database: str) -> str:
        stem = self.consumer_group or f"streambuild_{self.name}_{self.name}"
        return f"{stem}_{database.replace('-', '_')}"

    def identity(self, group: str) -> dict[str, str]:
        """The engine settings that decide which messages arrive."""
        return {
            "kafka_broker_list": self.broker_list,
            "kafka_topic_list": self.topic,
            "kafka_group_name": group,
            "kafka_format": self.format,
        }

    def engine_settings(self, group: str) -> dict[str, Scalar]:
        """With a placeholder for each secret."""
        hidden = {key: landing.hidden(self.name, key) for key in self.secret_keys}
        return {**self.identity(group), **self.settings, **hidden}


@dataclass(frozen=True, kw_only=True)
class AdoptedSource(_Declared):
    kind: ClassVar[str] = "stream_table"
    table_name: str
    mode: Literal["offsets", "timestamp", "cursor"]
    # Role, such as `_replay_offset`, to the table's own column.
    roles: Mapping[str, str]
    freshness: Freshness = Freshness()


@dataclass(frozen=True, kw_only=True)
class FileSource(_Declared):
    kind: ClassVar[str] = "file"
    # Absolute, and known to be a file inside the project.
    path: Path
    # As the author wrote it.
    relative_path: str
    format: Literal["csv", "tsv", "jsonl", "parquet"]
    # Name to type; may be empty for Parquet.
    columns: Mapping[str, str]
    # Python's name for the one that the author stated.
    encoding: str | None = None


@dataclass(frozen=True, kw_only=True)
class PostgresSource(_Declared):
    kind: ClassVar[str] = "postgres"
    host: str
    port: int = 5432
    database: str
    table: str
    user: str
    password_env: str | None
    # A checked interval, such as `5 MINUTE`.
    refresh: str
    append: bool = True

    @property
    def arguments(self) -> str:
        """For the engine and the table function, with a placeholder for the password."""
        password = landing.hidden(self.name, "password")
        return landing.postgres_arguments(
            self.host, self.port, self.database, self.table, self.user, password
        )


StreamSource: TypeAlias = KafkaSource | AdoptedSource
Source: TypeAlias = KafkaSource | AdoptedSource | FileSource | PostgresSource
