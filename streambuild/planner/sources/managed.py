"""Creates and replaces a managed source's relations, for a build and for the `source` commands."""

from streambuild.catalog import Mark
from streambuild.catalog.details import ConsumerDetails, IngestDetails, LandingDetails, ProgressDetails
from streambuild.errors import StreamBuildError
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.groups import StartGroup
from streambuild.planner.plan import Action, Change, Check
from streambuild.planner.request import Outside
from streambuild.planner.sources.drift import Drift, LiveSource, consumer_settings
from streambuild.planner.sources.ingests import create_ingest
from streambuild.planner.steps import StepDraft
from streambuild.project.kafka_security import TLS_SETTINGS
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.kafka import split_topics
from streambuild.sql import landing, names, progress
from streambuild.sql.ddl import structure, temporary_table
from streambuild.sql.quoting import Scalar
from streambuild.sql.secrets import Reveal


class ManagedSource(LiveSource):
    def __init__(self, draft: Draft, source: KafkaSource, outside: Outside) -> None:
        super().__init__(draft.layout, source, outside.secret_digests.get(source.name, ""))
        self.draft = draft
        self.has_used_group = source.name in outside.used_groups
        self.paused_by_seek = bool(self.ingest and self.ingest.details(IngestDetails).paused_by_seek)
        self.has_progress = draft.catalog.has(names.progress(source.name))

    def revealed_settings(self, reveal: Reveal) -> dict[str, Scalar]:
        return {
            key: reveal(self.source.name, key) if key in self.source.secret_settings else value
            for key, value in self.settings.items()
        }

    @property
    def _landing_details(self) -> LandingDetails:
        return LandingDetails(**self.identity, columns=self.columns.record)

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
            live = consumer_settings(other)
            shared = set(split_topics(live.get("kafka_topic_list", ""))) & set(self.source.topics)
            if shared and live.get("kafka_group_name") == self.group:
                self.draft.refuse(
                    f"{other.name} reads {min(shared)} in the group {self.group} already, so the "
                    f"source `{self.source.name}` would get only some of its messages.",
                    "Give the source another `consumer_group`.",
                    self.source.file,
                    self.source.line,
                )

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
        return [Statement(self.draft.ddl.rename(work, kafka), guard=work), self.create_ingest()]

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
        mark = self.draft.mark(
            "kafka", source.name, ConsumerDetails(secrets=self.secrets, secret_keys=source.secret_settings)
        )

        def create(reveal: Reveal) -> str:
            definition = landing.kafka_definition(self.revealed_settings(reveal), source.decoding)
            return self.draft.ddl.create_linked_table(table, definition, mark)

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
            return [self.create_ingest()]
        return [Statement(ddl.alter(view, f"MODIFY QUERY {select}")), Statement(ddl.remark(view, mark))]

    def replace_ingest(self) -> list[Statement]:
        """For a source that is paused until then."""
        return [self.draft.drop_view(names.feed(self.source.name)), self.create_ingest()]

    def record_progress(self, details: ProgressDetails) -> str:
        return progress.create_record(self.draft.ddl, self.draft.mark("progress", self.source.name, details))

    def create_ingest(self) -> Statement:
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
        if not (source.start_from.is_earliest or self.has_used_group):
            step.prepare.append(StartGroup(source, self.group, self.record_progress if records else None))
            self.draft.notes.append(
                f"The new group {self.group} starts at {source.start_from.text}. Older messages are not read."
            )

    def warn_of_used_group(self) -> None:
        if self.has_used_group:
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
