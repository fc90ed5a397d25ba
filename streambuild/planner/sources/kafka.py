"""Plans a Kafka source in a build, and its reset."""

from streambuild.planner.dependents import refuse_other_ingests
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.request import Outside
from streambuild.planner.sources.columns import ColumnChanges
from streambuild.planner.sources.kind import ShardBuild, SourcePlanner
from streambuild.planner.sources.managed import ManagedSource, built_source
from streambuild.planner.sources.tally import plan_tally
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.sql.lexer import tokenize
from streambuild.sql.quoting import unquote


class KafkaPlanner(SourcePlanner[KafkaSource]):
    def plan_build(self, build: ShardBuild) -> None:
        source = self.source
        managed = ManagedSource(build.draft, source, build.outside)
        _build(managed, build.setup, build.finish)
        added = {column.name for column in managed.columns.added}
        for model in (build.draft.graph.models[name] for name in build.rebuilt if added):
            words = {unquote(token.text) for token in tokenize(model.query.text) if token.kind != "string"}
            if source.name in model.inputs and added & words:
                managed.refuse_until_updated(f"`{model.name}` cannot be built")
        build.staging.consumers[source.name] = build.direct.consumers[source.name] = (source, managed.group)

    def plan_reset(self, draft: Draft, step: StepDraft, outside: Outside) -> None:
        _reset(built_source(draft, self.source, outside), step)


def _build(managed: ManagedSource, setup: StepDraft, start: StepDraft) -> None:
    draft, name = managed.draft, managed.source.name
    drift = managed.drift()
    managed.refuse_incompatible(drift)
    parts = [names.kafka(name), names.raw(name), names.feed(name)]
    missing = [part for part in parts if not draft.catalog.has(part)]
    live = [draft.catalog.relations[part] for part in parts if part in draft.catalog.relations]
    for part in parts:
        draft.claim(part, "kafka", "landing", "ingest")
    refuse_other_ingests(draft, name)
    if missing and managed.columns.updates() and all(map(draft.owns, live)):
        managed.refuse_until_updated(f"{', '.join(missing)} cannot be made again")
    if not managed.kafka:
        managed.refuse_shared_group()
    if not managed.raw:
        managed.create_landing(setup, names.raw(name))
    if not (managed.kafka or (managed.raw and managed.raw.rows)):
        managed.start_group(setup, records=not managed.has_progress)
    if not all(map(draft.owns, live)):
        _take_over(managed, setup)
    else:
        if not managed.kafka:
            managed.create_consumer(setup, names.kafka(name))
        if names.feed(name) in missing:
            # Last, so that a new source's models see its first message.
            start.switch.append(managed.create_ingest())
        else:
            draft.connected.add(name)
        if missing:
            reason = (
                f"new, from {managed.source.topics_in_words}"
                if missing == parts
                else f"{', '.join(missing)} missing"
            )
            managed.record("create", reason)
    if drift.updates:
        draft.warnings.append(
            f"The source `{name}` has changes that a build does not apply ({'; '.join(drift.updates)}). "
            f"Run `streambuild source update {name}`."
        )
    if missing and not (managed.raw and managed.raw.rows):
        managed.warn_of_used_group()
    plan_tally(draft, setup, managed.source, covers_everything=not managed.raw)


def _take_over(managed: ManagedSource, setup: StepDraft) -> None:
    draft = managed.draft
    if managed.raw:
        # The old view fills it with '', so the column can come before the switch.
        setup.prepare.append(
            Statement(draft.ddl.alter(managed.raw.name, "ADD COLUMN IF NOT EXISTS kafka_error String"))
        )
    managed.replace_consumer(setup)
    managed.record("update", f"taken over; its rows and the group {managed.group} are kept")


def _reset(managed: ManagedSource, step: StepDraft) -> None:
    draft, name = managed.draft, managed.source.name
    assert managed.raw
    ddl, raw, work = draft.ddl, names.raw(name), draft.work("landing", name)
    aside = f"{raw}__before_{draft.run_id}"
    managed.refuse_shared_group()
    differences = "; ".join(managed.drift().incompatible) or "no field changed"
    if managed.columns.retyped() or managed.columns.removed or managed.changes_format:
        draft.warnings.append(
            f"The live models on {name} were built for its old columns. One that reads a column that is "
            f"gone stalls the source or gets empty values, until `streambuild build --select source:{name}`."
        )
    # The new landing table starts with the project's columns.
    managed.columns = ColumnChanges(managed.source.decoding.columns, None, None)
    managed.create_landing(step, work)
    if managed.changes_group:
        managed.start_group(step, records=False)
    # Never under a work name, even for a moment: the old rows must not look like scaffolding.
    set_aside = [
        Statement(ddl.rename(work, aside), guard=work),
        Statement(ddl.exchange(aside, raw), guard=raw),
        Statement(ddl.remark(aside, draft.mark("retired", name))),
    ]
    if managed.has_progress and (
        managed.changes_group or managed.live_topics.isdisjoint(managed.source.topics)
    ):
        # What the old group has read says nothing about the new stream.
        managed.has_progress = False
        set_aside.append(draft.drop_view(names.progress(name)))
    managed.replace_consumer(step, between=set_aside)
    plan_tally(draft, step, managed.source, covers_everything=True)
    managed.record(
        "replace",
        f"{differences}. Its {managed.raw.rows or 0:,} landed rows are set aside as {raw}__before_<run>",
    )
    managed.warn_of_used_group()
    if managed.rereads_its_topic and managed.raw.rows and managed.source.start_from.text != "latest":
        draft.warnings.append(
            f"The group {managed.group} reads {managed.source.origin} anew, so the models on {name} count "
            "each message that the broker still holds a second time. Once the source has caught up, "
            f"`streambuild build --select source:{name}` counts each once again."
        )
    draft.notes.append(
        f"The models on {name} keep their rows and go on with the new stream; "
        "a message that it delivers again counts again. "
        "Rebuilding them from the new landing table alone needs --allow-history-loss, unless every earlier "
        "message has come again."
    )
