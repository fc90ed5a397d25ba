"""Creates a managed source's objects, and tells safe drift from drift that would lose messages."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from streambuild.catalog import Mark, Relation, engine_family
from streambuild.catalog.details import ConsumerDetails, IngestDetails, LandingDetails, ProgressDetails
from streambuild.errors import StreamBuildError
from streambuild.planner.dependents import refuse_other_ingests
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.groups import StartGroup
from streambuild.planner.plan import Action, Change, Check
from streambuild.planner.request import Outside
from streambuild.planner.sources.columns import ColumnChanges
from streambuild.planner.sources.ingests import create_ingest
from streambuild.planner.sources.tally import plan_tally
from streambuild.planner.steps import StepDraft
from streambuild.project.kafka_security import TLS_SETTINGS
from streambuild.project.sources import IDENTITY_SETTINGS, KafkaSource
from streambuild.project.sources.kafka import split_topics
from streambuild.project.sources.registry import URL_SETTING
from streambuild.sql import landing, names, progress
from streambuild.sql.ddl import structure, temporary_table
from streambuild.sql.engines import engine_settings, engine_ttl, same_expression
from streambuild.sql.quoting import Scalar
from streambuild.sql.retention import describe_ttl
from streambuild.sql.secrets import Reveal

_GROUP_SETTINGS = ("kafka_group_name", "kafka_broker_list")


@dataclass(frozen=True)
class Drift:
    """Each entry names a field and how it differs."""

    # Going on would skip or repeat messages; only `source reset` applies these.
    incompatible: list[str]
    # `source update` applies these.
    consumer: list[str]
    ttl: str | None


class ManagedSource:
    def __init__(self, draft: Draft, source: KafkaSource, outside: Outside) -> None:
        self.draft = draft
        self.source = source
        self.outside = outside
        self.kafka = draft.catalog.relations.get(names.kafka(source.name))
        self.raw = draft.catalog.relations.get(names.raw(source.name))
        self.live = self._live_settings()
        self.columns = ColumnChanges(source.decoding.columns, self.raw, self.kafka)
        ingest = draft.catalog.relations.get(names.feed(source.name))
        self.paused_by_seek = bool(ingest and ingest.details(IngestDetails).paused_by_seek)
        self.has_progress = draft.catalog.has(names.progress(source.name))
        # Another group would start over, so a live one stays unless the source names its own.
        kept = None if source.consumer_group else self.live.get("kafka_group_name")
        self.group = kept or source.group(draft.catalog.database)

    def _live_settings(self) -> Mapping[str, str]:
        if self.kafka:
            live = dict(engine_settings(self.kafka.engine_full, positional=list(IDENTITY_SETTINGS)))
            if "kafka_topic_list" in live:
                live["kafka_topic_list"] = ",".join(split_topics(live["kafka_topic_list"]))
            return live
        # The landing table remembers where its rows came from, should the Kafka table be lost.
        recorded = asdict(self.raw.details(LandingDetails)) if self.raw else {}
        return {key: value for key, value in recorded.items() if value and key in IDENTITY_SETTINGS}

    @property
    def identity(self) -> dict[str, str]:
        return self.source.identity(self.group)

    @property
    def _landing_details(self) -> LandingDetails:
        return LandingDetails(**self.identity, columns=self.columns.record)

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
        ingest = self.draft.catalog.relations.get(names.feed(self.source.name))
        return (
            ingest is not None and self.draft.owns(ingest) and not ingest.details(IngestDetails).checks_json
        )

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
        if recorded.secrets != self.outside.secret_digests.get(self.source.name, ""):
            named = [f"settings.{', '.join(others)}"] if (others := sorted(secret - {URL_SETTING})) else []
            changes.append(f"{', '.join(named + ['schema_registry'] * (URL_SETTING in secret))}: rotated")
        return changes

    def refuse_incompatible(self, drift: Drift) -> None:
        name = self.source.name
        for difference in drift.incompatible:
            self.draft.refuse(
                f"The source `{name}` differs from the live one in a way that would skip or repeat messages: "
                f"{difference}",
                f"Undo the change, or start over with `streambuild source reset {name} --confirm {name}`, "
                "which sets the landed rows aside.",
                self.source.file,
                self.source.line,
            )

    def refuse_unless_current(self) -> None:
        drift, name = self.drift(), self.source.name
        self.refuse_incompatible(drift)
        if drift.consumer and not drift.incompatible:
            self.draft.refuse(
                f"The live source `{name}` differs from the project's ({'; '.join(drift.consumer)}).",
                f"Run `streambuild source update {name}` first.",
            )

    def plan_build(self, setup: StepDraft, start: StepDraft) -> None:
        draft, name = self.draft, self.source.name
        drift = self.drift()
        self.refuse_incompatible(drift)
        parts = [names.kafka(name), names.raw(name), names.feed(name)]
        missing = [part for part in parts if not draft.catalog.has(part)]
        live = [draft.catalog.relations[part] for part in parts if part in draft.catalog.relations]
        for part in parts:
            draft.claim(part, "kafka", "landing", "ingest")
        refuse_other_ingests(draft, name)
        if missing and self.columns.updates() and all(map(draft.owns, live)):
            self.refuse_until_updated(f"{', '.join(missing)} cannot be made again")
        if not self.kafka:
            self.refuse_shared_group()
        if not self.raw:
            self.create_landing(setup, names.raw(name))
        if not (self.kafka or (self.raw and self.raw.rows)):
            self.start_group(setup, records=not self.has_progress)
        if not all(map(draft.owns, live)):
            self._take_over(setup)
        else:
            if not self.kafka:
                self.create_consumer(setup, names.kafka(name))
            if names.feed(name) in missing:
                # Last, so that a new source's models see its first message.
                start.switch.append(self._create_ingest())
            else:
                draft.connected.add(name)
            if missing:
                reason = (
                    f"new, from {self.source.topics_in_words}"
                    if missing == parts
                    else f"{', '.join(missing)} missing"
                )
                self.record("create", reason)
        if pending := [*drift.consumer, *filter(None, [drift.ttl])]:
            draft.warnings.append(
                f"The source `{name}` has changes that a build does not apply ({'; '.join(pending)}). "
                f"Run `streambuild source update {name}`."
            )
        if missing and not (self.raw and self.raw.rows):
            self.warn_of_used_group()
        plan_tally(draft, setup, self.source, covers_everything=not self.raw)

    def refuse_until_updated(self, what: str) -> None:
        name = self.source.name
        self.draft.refuse(
            f"{what} until the live source `{name}` has its new columns "
            f"({'; '.join(self.columns.updates())}).",
            f"Run `streambuild source update {name}` first. It keeps the landed rows and the group.",
            self.source.file,
            self.source.line,
        )

    def refuse_shared_group(self) -> None:
        for other in self.draft.catalog.relations.values():
            if other.engine != "Kafka" or other.is_work or other is self.kafka:
                continue
            live = engine_settings(other.engine_full, list(IDENTITY_SETTINGS))
            shared = set(split_topics(live.get("kafka_topic_list", ""))) & set(self.source.topics)
            if shared and live.get("kafka_group_name") == self.group:
                self.draft.refuse(
                    f"{other.name} reads {min(shared)} in the group {self.group} already, so the "
                    f"source `{self.source.name}` would get only some of its messages.",
                    "Give the source another `consumer_group`.",
                    self.source.file,
                    self.source.line,
                )

    def _take_over(self, setup: StepDraft) -> None:
        draft = self.draft
        if self.raw:
            # The old view fills it with '', so the column can come before the switch.
            setup.prepare.append(
                Statement(draft.ddl.alter(self.raw.name, "ADD COLUMN IF NOT EXISTS kafka_error String"))
            )
        self.replace_consumer(setup)
        self.record("update", f"taken over; its rows and the group {self.group} are kept")

    def replace_consumer(self, step: StepDraft, between: list[Statement] | None = None) -> None:
        """Holds the source, so that the old consumer has committed all that it landed."""
        draft, name = self.draft, self.source.name
        work, kafka, ingest = draft.work("kafka", name), names.kafka(name), names.feed(name)
        self.create_consumer(step, work)
        draft.hold(step, [name])
        draft.connected.add(name)
        if self.kafka:
            step.switch.append(Statement(draft.ddl.drop(kafka), guard=kafka))
        if draft.catalog.has(ingest):
            # A detached view cannot be dropped. With its Kafka table gone, attaching it starts nothing.
            step.switch += [Statement(draft.ddl.attach(ingest), guard=ingest), draft.drop_view(ingest)]
        step.switch += between or []
        # In the switch, so that no column exists unless the mark has its type.
        step.switch += [
            Statement(draft.ddl.alter(names.raw(name), f"ADD COLUMN IF NOT EXISTS {structure([column])}"))
            for column in self.columns.added
        ]
        step.switch.append(
            Statement(draft.ddl.remark(names.raw(name), draft.mark("landing", name, self._landing_details)))
        )
        step.switch += self.start_consumer()

    def start_consumer(self) -> list[Statement]:
        """For one that was created under its work name."""
        work, kafka = self.draft.work("kafka", self.source.name), names.kafka(self.source.name)
        return [Statement(self.draft.ddl.rename(work, kafka), guard=work), self._create_ingest()]

    def create_landing(self, step: StepDraft, table: str) -> None:
        storage = landing.landing_storage(self.source.ttl)
        mark = self.draft.mark("landing", self.source.name, self._landing_details)
        create = self.draft.ddl.create_table(table, self.source.known_columns, storage, mark)
        step.prepare.append(Statement(create, file=self.source.file))
        self.check_ttl()

    def check_ttl(self) -> None:
        check = temporary_table(self.source.known_columns, landing.landing_storage(self.source.ttl))
        subject = "A column or the TTL" if self.source.decoding.columns else "The TTL"
        self._check(check, f"{subject} of `{self.source.name}` is not valid")

    def _check(self, sql: str, subject: str) -> None:
        self.draft.checks.append(Check(sql, subject, self.source.file, self.source.line))

    def create_consumer(self, step: StepDraft, table: str) -> None:
        source = self.source
        secrets = self.outside.secret_digests.get(source.name, "")
        mark = self.draft.mark(
            "kafka", source.name, ConsumerDetails(secrets=secrets, secret_keys=source.secret_settings)
        )

        def create(reveal: Reveal) -> str:
            settings = {
                key: reveal(source.name, key) if key in source.secret_settings else value
                for key, value in self.settings.items()
            }
            return self.draft.ddl.create_linked_table(
                table, landing.kafka_definition(settings, source.decoding), mark
            )

        step.prepare.append(Statement.secret(create, source.file))
        if source.format == "Protobuf":
            self._check(
                source.decoding.protobuf_trial(), f"ClickHouse cannot read `{source.name}` by its schema"
            )
        if any(key in TLS_SETTINGS for key in (*source.settings, *source.secret_keys)):
            self.draft.notes.append(
                "The kafka_ssl_* settings serve only StreamBuild's own connections to the broker. "
                "ClickHouse needs its own, under <kafka> in its server configuration."
            )

    def check_json(self) -> list[Statement]:
        """Changes the live ingest view in one step, so the consumer need not stop."""
        ddl, view = self.draft.ddl, names.feed(self.source.name)
        select, mark = self._ingest()
        if self.source.name in self.draft.paused:
            return [self._create_ingest()]
        return [Statement(ddl.alter(view, f"MODIFY QUERY {select}")), Statement(ddl.remark(view, mark))]

    def replace_ingest(self) -> list[Statement]:
        """For a source that is paused until then."""
        return [self.draft.drop_view(names.feed(self.source.name)), self._create_ingest()]

    def record_progress(self, details: ProgressDetails) -> str:
        return progress.create_record(self.draft.ddl, self.draft.mark("progress", self.source.name, details))

    def _create_ingest(self) -> Statement:
        name = self.source.name
        return Statement(create_ingest(self.draft.ddl, *self._ingest(), paused=name in self.draft.paused))

    def _ingest(self) -> tuple[str, Mark]:
        name = self.source.name
        select = landing.ingest_select(self.draft.ddl.name(names.kafka(name)), self.source.decoding)
        if self.has_progress:
            record = self.draft.ddl.name(names.progress(name))
            select += f"\nWHERE {progress.is_unread(record, progress.OF_CONSUMER)}"
        details = IngestDetails(checks_json=True, paused_by_seek=self.paused_by_seek)
        return select, self.draft.mark("ingest", name, details)

    def start_group(self, step: StepDraft, *, records: bool) -> None:
        source = self.source
        if not (source.start_from.is_earliest or source.name in self.outside.used_groups):
            step.prepare.append(StartGroup(source, self.group, self.record_progress if records else None))
            self.draft.notes.append(
                f"The new group {self.group} starts at {source.start_from.text}. Older messages are not read."
            )

    def warn_of_used_group(self) -> None:
        if self.source.name in self.outside.used_groups:
            self.draft.warnings.append(
                f"The group {self.group} has committed offsets, "
                f"so the empty {names.raw(self.source.name)} will get only newer messages. "
                "For the topic's whole history, give the source another `consumer_group`."
                + " `start_from` applies only to a new group."
                * (not self.source.start_from.is_earliest)
            )

    def record(self, action: Action, reason: str) -> None:
        name = self.source.name
        fingerprint = repr((self.settings, self.source.ttl))
        self.draft.changes.append(
            Change(
                action=action,
                kind="source",
                name=name,
                relation=names.raw(name),
                reason=reason,
                fingerprint=fingerprint,
            )
        )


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


def built_source(draft: Draft, source: KafkaSource, outside: Outside) -> ManagedSource:
    managed = ManagedSource(draft, source, outside)
    if not managed.raw:
        raise StreamBuildError(
            f"The source `{source.name}` has not been built.", "`streambuild build` creates it."
        )
    for relation in filter(None, (managed.raw, managed.kafka)):
        if not draft.owns(relation):
            raise StreamBuildError(
                f"{relation.name} was not created by this project.",
                "Take it over with `streambuild build --take-over`, or rename it out of the way.",
            )
    return managed
