"""`kind: kafka`: a topic whose messages StreamBuild lands in a table of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any, Self

from streambuild.catalog import Column
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project import kafka_security, values
from streambuild.project.interpolation import read_together
from streambuild.project.schema import Each, Invalid, Lazy, Record
from streambuild.project.sources.base import COMMON_KEYS, FRESHNESS, IDENTIFIERS, BaseStream, read_freshness
from streambuild.project.sources.entry import Entry
from streambuild.project.sources.formats import FORMAT_KEYS, Schema, read_format
from streambuild.project.sources.kafka_keys import BROKERS, TOPIC, read_brokers, read_kafka_settings
from streambuild.project.sources.positions import Position
from streambuild.project.sources.registry import URL_SETTING, SchemaRegistry
from streambuild.project.values import one_of, plain_name, text
from streambuild.sql import landing, mocks, names
from streambuild.sql.ddl import Ddl
from streambuild.sql.decoding import Decoding
from streambuild.sql.quoting import Scalar
from streambuild.sql.secrets import hidden

# In a test's mock, either name of such a pair gives both columns.
_TWINS = {f"kafka_{role}": f"_replay_{role}" for role in ("partition", "offset", "timestamp", "landed_at")}
_TWINS |= {replay: kafka for kafka, replay in _TWINS.items()}


def _landing_ttl(duration: int, cap_at: str | None = None, **_fixed: str) -> str:
    moment = "ifNull(_replay_timestamp, _replay_landed_at)"
    if cap_at:
        moment = f"least({moment}, _replay_landed_at)"
    units = (("DAY", 86400), ("HOUR", 3600), ("MINUTE", 60), ("SECOND", 1))
    unit, seconds = next(unit for unit in units if duration % unit[1] == 0)
    return f"toDateTime({moment}) + INTERVAL {duration // seconds} {unit}"


def _topic_list(value: Any) -> str:
    topics = [TOPIC(topic) for topic in (value if isinstance(value, list) else [value])]
    if not topics or len(set(topics)) < len(topics):
        raise Invalid("must list one topic or more, each once", "Write it like this: [orders, refunds].")
    return ",".join(sorted(topics))


def split_topics(topic_list: str) -> tuple[str, ...]:
    return tuple(sorted(topic.strip() for topic in topic_list.split(",")))


RETENTION = Record(
    {
        "duration": values.lifetime,
        "timestamp": one_of("broker"),
        "fallback": one_of("landed"),
        "cap_at": one_of("landed"),
    },
    required=("duration",),
    build=_landing_ttl,
    optional=True,
)


@frozen(kw_only=True)
class KafkaSource(BaseStream):
    kind = "kafka"
    keys = Record(
        {
            **COMMON_KEYS,
            "broker_list": BROKERS,
            "topic": _topic_list,
            "consumer_group": text,
            "consumer_group_exact": text,
            "start_from": Position.parse,
            **FORMAT_KEYS,
            "ttl": values.expression,
            "retention": RETENTION,
            "settings": Each(Lazy(values.scalar), key=plain_name),
            "replay_boundary": Record({"mode": one_of("offsets", "timestamp", "landed_at")}, ("mode",)),
            "freshness": FRESHNESS,
            "identifiers": IDENTIFIERS,
        },
        required=("topic", "replay_boundary"),
    )

    broker_list: str
    # As ClickHouse takes it: one topic, or several with commas between them.
    topic: str
    # As written. It gets the database as a suffix, unless it is exact.
    consumer_group: str | None = None
    group_is_exact: bool = False
    start_from: Position = field(default_factory=Position)
    format: str = "JSONAsString"
    decoding: Decoding = field(default_factory=Decoding)
    registry: SchemaRegistry | None = None
    schema: Schema | None = None
    # From `ttl`, `retention` or a project default.
    ttl: str | None = None
    # Holds no secret; those are named in `secret_keys`.
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    secret_keys: tuple[str, ...] = ()
    # Reads the environment, so it is called only on connect; raises StreamBuildError.
    secrets: Callable[[], Mapping[str, str]] = field(default=dict, repr=False, compare=False)

    @classmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        if entry.written.get("name") is None and "topic" in found:
            _name_by_macro(entry, found["topic"])
        if "ttl" in found and "retention" in found:
            entry.refuse(
                ("ttl",), "and `retention` exclude each other", "Keep one: retention compiles to a TTL."
            )
        group_key = "consumer_group_exact" if "consumer_group_exact" in found else "consumer_group"
        if {"consumer_group", "consumer_group_exact"} <= found.keys():
            entry.refuse((group_key,), "and `consumer_group` exclude each other", "Keep one of them.")
        brokers = read_brokers(entry, found)
        settings, secrets = read_kafka_settings(entry, found.get("settings", {}))
        format_fields = read_format(entry, found)
        if entry.failures or not (format_fields and brokers and entry.name):
            return None
        for topic in split_topics(found["topic"]) if group_key in found else ():
            other = entry.claims.setdefault((brokers, topic, group_key, found[group_key]), entry.name)
            if other != entry.name:
                hint = "Each would get only some of the partitions. Give each its own group."
                entry.refuse((group_key,), f"reads the same topic as `{other}` in the same group", hint)
                break
        inherited = entry.configuration.table("defaults", "sources", "kafka").get("retention")
        inherited = inherited or entry.configuration.table("defaults").get("managed_source_ttl")
        return cls(
            **entry.declared,
            **format_fields,
            broker_list=brokers,
            topic=found["topic"],
            mode=found["replay_boundary"]["mode"],
            consumer_group=found.get(group_key),
            group_is_exact=group_key == "consumer_group_exact",
            start_from=found.get("start_from", Position()),
            ttl=found.get("ttl", found.get("retention", inherited)) or None,
            settings=settings,
            secret_keys=tuple(secrets),
            secrets=lambda: {key: str(value) for key, value in read_together(secrets).items()},
            freshness=read_freshness(entry, found),
            identifiers=found.get("identifiers", {}),
        )

    @property
    def topics(self) -> tuple[str, ...]:
        return split_topics(self.topic)

    @property
    def topics_in_words(self) -> str:
        return f"the topic{'s' * (len(self.topics) > 1)} {self.origin}"

    def group(self, database: str) -> str:
        stem = self.consumer_group or f"streambuild_{self.name}_{self.name}"
        return stem if self.group_is_exact else f"{stem}_{database.replace('-', '_')}"

    def identity(self, group: str) -> dict[str, str]:
        """The engine settings that decide which messages arrive."""
        return {
            "kafka_broker_list": self.broker_list,
            "kafka_topic_list": self.topic,
            "kafka_group_name": group,
            "kafka_format": self.decoding.format,
        }

    def engine_settings(self, group: str) -> dict[str, Scalar]:
        """The settings of the Kafka table, with a placeholder for each secret."""
        secrets = {key: hidden(self.name, key) for key in self.secret_settings}
        return {
            **self.identity(group),
            **self.decoding.engine_settings,
            **self._address,
            **self.settings,
            **secrets,
        }

    @property
    def _address(self) -> dict[str, str]:
        """Only for Avro does ClickHouse ask the registry."""
        return {URL_SETTING: self.registry.url} if self.registry and self.format == "AvroConfluent" else {}

    @property
    def secret_settings(self) -> tuple[str, ...]:
        """The settings of the Kafka table whose values are secrets."""
        return (*self.secret_keys, *(self._address if self.registry and self.registry.has_login else ()))

    @property
    def origin(self) -> str:
        return ", ".join(self.topics)

    def manifest(self, database: str | None) -> dict[str, Any]:
        return {
            "replay_boundary": self.mode,
            "broker_list": self.broker_list,
            "consumer_group": database and self.group(database),
            "format": self.format,
            **({"columns": columns} if (columns := {c.name: c.type for c in self.decoding.columns}) else {}),
            "ttl": self.ttl,
        }

    def listing(self, ddl: Ddl) -> str:
        consumer, settings = names.kafka(self.name), self.engine_settings(self.group(ddl.database))
        statements = (
            ddl.create_linked_table(consumer, landing.kafka_definition(settings, self.decoding)),
            ddl.create_table(self.relation, self.known_columns, landing.landing_storage(self.ttl)),
            ddl.create_feed(
                names.feed(self.name), self.relation, landing.ingest_select(ddl.name(consumer), self.decoding)
            ),
        )
        return "\n".join(f"{statement};\n" for statement in statements)

    @property
    def known_columns(self) -> Sequence[Column]:
        return (*landing.LANDING_COLUMNS, *self.decoding.columns)

    @property
    def project_files(self) -> tuple[Path, ...]:
        return self.schema.files if self.schema else ()

    @property
    def replay_columns(self) -> frozenset[str]:
        return self.stored_times

    def readable_rows(self, table: str) -> str:
        return landing.readable_rows(table)

    def mocked_rows(self, rows: str, given: Sequence[str] | None) -> str:
        read_from = {
            name: twin for name, twin in _TWINS.items() if given and name not in given and twin in given
        }
        # Models cast the broker's time to a type without NULL, so an omitted one must not be NULL.
        times = {
            column.name: "DateTime64(3)" for column in landing.LANDING_COLUMNS if "DateTime64" in column.type
        }
        return mocks.with_columns(rows, self.known_columns, read_from, times)

    def read_secrets(self) -> Mapping[str, str]:
        return {**self.secrets(), **(self.registry.secrets() if self.registry and self._address else {})}

    def in_sandbox(self, broker: str, registry: str = "") -> Self:
        settings = {
            name: value
            for name, value in self.settings.items()
            if not kafka_security.is_security_setting(name)
        }
        return replace(
            self,
            broker_list=broker,
            settings=settings,
            secret_keys=(),
            secrets=dict,
            registry=self.registry and SchemaRegistry(registry),
        )

    def replay_seconds(self, mode: str | None = None) -> str:
        return landing.landed_seconds(mode or self.mode)

    @property
    def time_column(self) -> str:
        return "_replay_landed_at" if self.mode == "landed_at" else "_replay_timestamp"

    @property
    def arrival_order(self) -> tuple[str, ...]:
        return ("_replay_landed_at", "_replay_offset")

    @property
    def readable(self) -> str:
        return landing.READABLE

    @property
    def stored_times(self) -> frozenset[str]:
        return frozenset({"_replay_timestamp", "_replay_landed_at"})


def _name_by_macro(entry: Entry, topic: str) -> None:
    macro = entry.configuration.table("defaults", "sources", "kafka").get("naming_macro")
    if "," in topic:
        return entry.refuse((), "needs `name`", "A naming macro can name only a source with one topic.")
    if macro is None:
        return entry.refuse((), "needs `name`", "Add `name`, or set `defaults.sources.kafka.naming_macro`.")
    try:
        name = entry.name_source(entry.configuration.settings, macro, topic)
        entry.name = values.plain_name(name)
    except Invalid as invalid:
        entry.refuse((), f"is named {name!r} by the macro `{macro}`, which {invalid.message}", invalid.hint)
    except StreamBuildError as error:
        for cause in error.diagnostics:
            reason = f"{cause.location}: {cause.message}" if cause.file else cause.message
            entry.refuse((), f"cannot be named by the macro `{macro}`: {reason.rstrip('.')}", cause.hint)
    return None
