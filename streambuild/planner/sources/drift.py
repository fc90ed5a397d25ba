"""Compares a managed source with what is live, and tells safe drift from drift that would lose messages."""

from collections.abc import Mapping
from dataclasses import asdict

from streambuild.catalog import Relation, engine_family
from streambuild.catalog.details import ConsumerDetails, IngestDetails, LandingDetails
from streambuild.frozen import frozen
from streambuild.planner.layout import Layout
from streambuild.planner.sources.columns import ColumnChanges
from streambuild.project.kafka_security import TLS_SETTINGS
from streambuild.project.sources import IDENTITY_SETTINGS, KafkaSource
from streambuild.project.sources.kafka import split_topics
from streambuild.project.sources.registry import URL_SETTING
from streambuild.sql import landing, names
from streambuild.sql.engines import engine_settings, engine_ttl, same_expression
from streambuild.sql.quoting import Scalar
from streambuild.sql.retention import describe_ttl

_GROUP_SETTINGS = ("kafka_group_name", "kafka_broker_list")


@frozen
class Drift:
    """Each entry names a field and how it differs."""

    # Going on would skip or repeat messages; only `source reset` applies these.
    incompatible: list[str]
    # These need a new Kafka table.
    consumer: list[str]
    ttl: str | None

    @property
    def updates(self) -> list[str]:
        """All that `source update` applies."""
        return [*self.consumer, *filter(None, [self.ttl])]


class LiveSource:
    """A source of the project beside its relations on one shard. `secrets` is the digest of its secrets."""

    def __init__(self, layout: Layout, source: KafkaSource, secrets: str) -> None:
        self.project = layout.project
        self.source = source
        self.secrets = secrets
        relations = layout.catalog.relations
        self.kafka = relations.get(names.kafka(source.name))
        self.raw = relations.get(names.raw(source.name))
        self.ingest = relations.get(names.feed(source.name))
        self.live = self._live_settings()
        self.columns = ColumnChanges(source.decoding.columns, self.raw, self.kafka)
        # Another group would start over, so a live one stays unless the source names its own.
        kept = None if source.consumer_group else self.live.get("kafka_group_name")
        self.group = kept or source.group(layout.catalog.database)

    def _live_settings(self) -> Mapping[str, str]:
        if self.kafka:
            return consumer_settings(self.kafka)
        # The landing table remembers where its rows came from, should the Kafka table be lost.
        recorded = asdict(self.raw.details(LandingDetails)) if self.raw else {}
        return {key: value for key, value in recorded.items() if value and key in IDENTITY_SETTINGS}

    @property
    def identity(self) -> dict[str, str]:
        return self.source.identity(self.group)

    @property
    def settings(self) -> dict[str, Scalar]:
        everything = self.source.engine_settings(self.group)
        return {key: value for key, value in everything.items() if key not in TLS_SETTINGS}

    @property
    def live_topics(self) -> set[str]:
        return set(split_topics(self.live.get("kafka_topic_list", self.source.topic)))

    @property
    def changes_group(self) -> bool:
        wanted = self.identity
        return any(self.live.get(key, wanted[key]) != wanted[key] for key in _GROUP_SETTINGS)

    @property
    def rereads_its_topic(self) -> bool:
        """Whether the project names a live topic, but not the group's place in it."""
        return self.changes_group and not self.live_topics.isdisjoint(self.source.topics)

    @property
    def changes_format(self) -> bool:
        return self.live.get("kafka_format", self.source.decoding.format) != self.source.decoding.format

    @property
    def lands_invalid_json(self) -> bool:
        """True for a source that was made before messages were checked. That is no drift."""
        mark = self.ingest.mark if self.ingest else None
        return bool(mark and mark.project == self.project and not mark.details_as(IngestDetails).checks_json)

    def drift(self) -> Drift:
        incompatible: list[str] = []
        consumer: list[str] = []
        for key, wanted in self.identity.items():
            if (live := self.live.get(key, wanted)) != wanted:
                # Lists that share a broker name one cluster.
                same_cluster = key == "kafka_broker_list" and _brokers(live) & _brokers(wanted)
                difference = f"{IDENTITY_SETTINGS[key]}: {live} -> {wanted}"
                adds_topics = key == "kafka_topic_list" and self.live_topics < set(self.source.topics)
                (consumer if same_cluster or adds_topics else incompatible).append(difference)
        if self.raw:
            incompatible += [*_landing_faults(self.raw), *self.columns.retyped()]
            consumer += self.columns.updates()
        if self.kafka:
            if self.kafka.engine != "Kafka":
                incompatible.append(f"{self.kafka.name} is a {self.kafka.engine} table")
            consumer += self._setting_changes(self.kafka)
        live_ttl = engine_ttl(self.raw.engine_full) if self.raw else self.source.ttl
        same_ttl = same_expression(live_ttl or "", self.source.ttl or "")
        old, new = (describe_ttl(ttl) if ttl else "unset" for ttl in (live_ttl, self.source.ttl))
        return Drift(incompatible, consumer, None if same_ttl else f"ttl: {old} -> {new}")

    def _setting_changes(self, kafka: Relation) -> list[str]:
        recorded = kafka.details(ConsumerDetails)
        secret = {*self.source.secret_settings, *recorded.secret_keys}
        secret |= {key for key, value in self.live.items() if value == "[HIDDEN]"}
        wanted = {key: _as_stored(value) for key, value in self.settings.items()}
        keys = (wanted.keys() | self.live.keys()) - secret - {*IDENTITY_SETTINGS, "kafka_handle_error_mode"}
        changes = [
            "schema: changed"
            if key == "format_schema"
            else f"{_key_of(key)}: {self.live.get(key, 'unset')} -> {wanted.get(key, 'unset')}"
            for key in sorted(keys)
            if _as_stored(self.live.get(key)) != wanted.get(key)
        ]
        if recorded.secrets != self.secrets:
            named = [f"settings.{', '.join(others)}"] if (others := sorted(secret - {URL_SETTING})) else []
            changes.append(f"{', '.join(named + ['schema_registry'] * (URL_SETTING in secret))}: rotated")
        return changes


def consumer_settings(table: Relation) -> dict[str, str]:
    """The settings of a Kafka table, with its topics spelt as a source spells them."""
    live = engine_settings(table.engine_full, positional=list(IDENTITY_SETTINGS))
    if "kafka_topic_list" in live:
        live["kafka_topic_list"] = ",".join(split_topics(live["kafka_topic_list"]))
    return live


def _landing_faults(raw: Relation) -> list[str]:
    if engine_family(raw.engine) != "MergeTree":
        return [f"{raw.name} is a {raw.engine}, not a MergeTree"]
    live = {column.name: column.type for column in raw.columns}
    live.setdefault("kafka_error", "String")
    return [
        f"{raw.name}.{column.name} is {live.get(column.name, 'missing')}, not {column.type}"
        for column in landing.LANDING_COLUMNS
        if live.get(column.name) != column.type
    ]


def _key_of(setting: str) -> str:
    return "schema_registry.url" if setting == URL_SETTING else f"settings.{setting}"


def _brokers(broker_list: str) -> set[str]:
    return {broker.strip() for broker in broker_list.split(",")}


def _as_stored(value: Scalar | None) -> str | None:
    """The server takes `1`, `'1'` and `true` for one another."""
    return None if value is None else {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
