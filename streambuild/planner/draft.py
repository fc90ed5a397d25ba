"""Collects one shard's part of a plan, and joins the shards' parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import get_args

from streambuild.catalog import Catalog, Mark, Relation, Role
from streambuild.catalog.details import Deployment, Details, FeedDetails, StreamDetails
from streambuild.compiler.graph import Graph, reachable
from streambuild.errors import Diagnostic, Refused
from streambuild.planner.guarantee import why_inexact
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.switches import Meet
from streambuild.planner.plan import Action, Change, Check, EarlyProof, Gate, Plan, ReplaySummary, basis_of
from streambuild.planner.protocol import write_protocol
from streambuild.planner.sources.holds import ConsumerHold, PausedHold, SourceHold, TableHold
from streambuild.planner.steps import Step, StepDraft
from streambuild.project.sources import AdoptedSource
from streambuild.sql import names
from streambuild.sql.ddl import Ddl


class Draft:
    def __init__(self, graph: Graph, catalog: Catalog, run_id: str) -> None:
        self.graph = graph
        self.catalog = catalog
        self.run_id = run_id
        self.project = graph.settings.name
        self.layout = Layout(graph, catalog)
        self.ddl = Ddl(catalog.database, replicated=catalog.database_engine == "Replicated")
        self.why_inexact = cache(partial(why_inexact, self.layout))
        # Sources that an earlier step of this plan connects, and that later steps must therefore hold.
        self.connected: set[str] = set()
        # Adopted source to its stream, as the earlier steps leave it.
        self.streams = {
            stream.marked.name: stream.details(StreamDetails) for stream in catalog.marked("stream")
        }
        # The sources that are paused, as the earlier steps leave them.
        self.paused = set(filter(self.layout.is_paused, (v.marked.name for v in catalog.marked("ingest"))))
        self.steps: list[StepDraft] = []
        self.changes: list[Change] = []
        self.replays: list[ReplaySummary] = []
        self.gates: list[Gate] = []
        self.checks: list[Check] = []
        self.proofs: list[EarlyProof] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.refusals: list[Diagnostic] = []

    def step(self, title: str) -> StepDraft:
        """Every shard must add the same steps, even where they stay empty."""
        self.steps.append(StepDraft(title))
        return self.steps[-1]

    def work(self, purpose: str, name: str = "") -> str:
        return names.work(self.run_id, purpose, name)

    def mark(self, role: Role, name: str, details: Details | None = None) -> Mark:
        return Mark(self.project, role, name, details=details)

    def record_mark(self, deployment: Deployment) -> Mark:
        return self.mark("deployment", deployment.id, deployment)

    def relay_generation(self, source: AdoptedSource) -> str:
        """As it will be once this plan has prepared the source."""
        return self.layout.relay_generation(source) or self.run_id

    def owns(self, relation: Relation) -> bool:
        return relation.mark is not None and relation.mark.project == self.project

    def refuse(
        self, message: str, hint: str | None = None, file: str | None = None, line: int | None = None
    ) -> None:
        self.refusals.append(Diagnostic(message, file, line, hint=hint))

    def stop_if_refused(self) -> None:
        if self.refusals:
            raise Refused(dict.fromkeys(self.refusals))

    def claim(self, name: str, *roles: Role) -> None:
        """Before a name is put to one of these uses: is it free, or already in such a use by this project?"""
        live = self.catalog.relations.get(name)
        is_held_source = name in map(names.feed, self.graph.sources)
        if name in self.catalog.detached and not is_held_source:
            self.refuse(f"{name} is detached.", f"Run: ATTACH TABLE {self.ddl.name(name)}")
        elif live and self.owns(live) and live.marked.role not in roles:
            self.refuse(
                f"The name {name} is still used by `{live.marked.name}`, as its {live.marked.role} relation.",
                "Give the new source or model another name. "
                "`streambuild build --prune` then removes the old.",
            )
        elif live and not self.owns(live):
            maker = (
                f"belongs to the project `{live.mark.project}`"
                if live.mark
                else "was not created by this project"
            )
            kind = (
                "dictionary"
                if live.engine == "Dictionary"
                else "view"
                if live.is_view
                else f"{live.engine} table"
            )
            rows = f" It holds {live.rows:,} rows." if live.rows else ""
            self.gates.append(Gate("take_over", name, f"This {kind} {maker}.{rows}"))
            self.protect(relations=[live])

    def protect(self, pipelines: Iterable[str] = (), relations: Iterable[Relation] = ()) -> None:
        """A pipeline's folder decides; once that is gone, what its models recorded does."""
        protections = {}
        pipelines = set(pipelines)
        for relation in relations:
            if relation.mark and (built := relation.mark.definition):
                if self.owns(relation) and built.pipeline in self.graph.pipelines:
                    pipelines.add(built.pipeline)
                elif built.protection:
                    protections[built.pipeline] = (
                        built.protection["warning"],
                        built.protection["confirmation"],
                    )
        for name in pipelines:
            if (pipeline := self.graph.pipelines.get(name)) and pipeline.protection:
                protections[name] = (pipeline.protection.warning, pipeline.protection.confirmation)
        self.gates += [Gate("protection", name, *protections[name]) for name in sorted(protections)]

    def check_droppable(self, relation: Relation) -> None:
        configured = self.graph.settings.max_table_size_to_drop
        limit = self.catalog.drop_limit if configured is None else configured
        if limit and relation.bytes > limit:
            self.refuse(
                f"{relation.name} holds {relation.bytes:,} bytes, over the drop size limit of {limit:,}.",
                f"Raise `targets.{self.graph.settings.target}.destruction.max_table_size_to_drop`. "
                "It takes the place of the limit in the connection's settings or on the server.",
            )

    def swap_in(self, work: str, name: str) -> Statement:
        """What had the name is left under the work name, to be dropped once its readers are done."""
        if live := self.catalog.relations.get(name):
            self.check_droppable(live)
            return Statement(self.ddl.exchange(work, name), guard=work)
        return Statement(self.ddl.rename(work, name), guard=work)

    def put(self, name: str, create: Callable[[str], str]) -> list[Statement]:
        """For a view that can be created only in the switch. A reader finds the old one or the new."""
        if name not in self.catalog.relations:
            return [Statement(create(name))]
        self.check_droppable(self.catalog.relations[name])
        work = self.work("next", name)
        return [Statement(sql, guard=name) for sql in (create(work), self.ddl.exchange(work, name))]

    def describe_columns(self, name: str, comments: Mapping[str, str]) -> list[Statement]:
        return [Statement(self.ddl.comment_columns(name, comments))] if comments else []

    def drop_view(self, name: str) -> Statement:
        return Statement(self.ddl.drop(name), guard=name)

    def discard(self, relation: Relation) -> Statement:
        """Renames it away, so that the slow drop happens after the hold."""
        self.check_droppable(relation)
        return Statement(self.ddl.rename(relation.name, self.work("old", relation.name)), guard=relation.name)

    def hold(self, step: StepDraft, sources: Iterable[str | None]) -> None:
        """Leaves out a source with no traffic yet, and one whose traffic a hold would not stop."""
        for source in sorted(set(filter(None, sources)) - set(step.holds)):
            flows = source in self.connected or self.layout.is_flowing(source)
            if flows and not self.why_inexact(source) and (hold := self._hold_for(source)):
                step.holds[source] = hold
                self._hold_partners(step, source)

    def _hold_partners(self, step: StepDraft, source: str) -> None:
        """A table that several sources fill is at rest only while all of them are held."""
        partners = reachable([source], self._partners)
        for partner in sorted(partners):
            flows = partner in self.connected or self.layout.is_flowing(partner)
            if flows and (hold := self._hold_for(partner)):
                step.holds[partner] = hold
            step.held_with[partner] = min(partners)

    @cached_property
    def _partners(self) -> dict[str, set[str]]:
        """Each source, to those that fill a table with it."""
        partners: dict[str, set[str]] = {}
        for pipe in self.layout.pipes.values():
            ends = (pipe.details(FeedDetails).target, *pipe.details(FeedDetails).reads)
            tables = filter(None, map(self.catalog.relations.get, ends))
            sources = {table.built.source or "" for table in tables if table.built}
            for source in sources:
                partners.setdefault(source, set()).update(sources)
        return partners

    def _hold_for(self, source: str) -> SourceHold | None:
        if source in self.paused:
            return PausedHold(self.ddl, source, self.run_id)
        stream = self.streams.get(source)
        if stream is None:
            return ConsumerHold(self.ddl, source, self.run_id, self.catalog.version)
        table = self.catalog.relations.get(stream.table_name)
        if table is None:
            return None
        return TableHold(self.ddl, source, self.run_id, table.name, table.columns, stream.columns)


def assemble(command: str, drafts: Sequence[Draft], deployment_id: str | None = None) -> Plan:
    if refusals := [refusal for draft in drafts for refusal in draft.refusals]:
        raise Refused(dict.fromkeys(refusals))
    first = drafts[0]
    drafted = zip(*(draft.steps for draft in drafts), strict=True)
    stages = [stage for stage in drafted if not all(step.is_empty for step in stage)]
    changes = _joined_changes(drafts)
    gates = {
        (gate.kind, gate.subject, gate.token): gate for draft in reversed(drafts) for gate in draft.gates
    }
    return Plan(
        command=command,
        project=first.project,
        target=first.graph.settings.target,
        database=first.catalog.database,
        run_id=first.run_id,
        changes=changes,
        replays=_joined_replays(drafts),
        gates=tuple(gates.values()),
        warnings=tuple(dict.fromkeys(text for draft in drafts for text in draft.warnings)),
        notes=tuple(dict.fromkeys(text for draft in drafts for text in draft.notes)),
        deployment_id=deployment_id,
        creates_database=any(draft.catalog.database_engine is None for draft in drafts),
        stages=tuple(tuple(_write_stage(drafts, stage)) for stage in stages),
        checks=tuple(tuple(draft.checks) for draft in drafts),
        proofs=tuple(tuple(draft.proofs) for draft in drafts),
        basis=basis_of([draft.catalog for draft in drafts], changes),
    )


def _write_stage(drafts: Sequence[Draft], stage: Sequence[StepDraft]) -> Iterator[Step]:
    deciding = next((step for step in reversed(stage) if step.switch), None)
    for draft, step in zip(drafts, stage, strict=True):
        has_dictionaries = any(draft.catalog.marked("entries")) or any(
            change.kind == "dictionary" for change in draft.changes
        )
        operations = write_protocol(
            step, draft.ddl, draft.work(names.JOURNAL), step is deciding, has_dictionaries
        )
        yield Step(
            step.title,
            tuple(operation for operation in operations if len(stage) > 1 or not isinstance(operation, Meet)),
            step.consumers,
            {shadow.view: shadow.file for shadow in step.shadows},
            step.outcome,
        )


def _joined_changes(drafts: Sequence[Draft]) -> tuple[Change, ...]:
    shards: dict[Change, list[int]] = {}
    for number, draft in enumerate(drafts, 1):
        for change in dict.fromkeys(draft.changes):
            shards.setdefault(change, []).append(number)
    changes = (
        change if len(numbers) == len(drafts) else replace(change, shards=tuple(numbers))
        for change, numbers in shards.items()
    )
    return tuple(sorted(changes, key=lambda change: get_args(Action).index(change.action)))


def _joined_replays(drafts: Sequence[Draft]) -> tuple[ReplaySummary, ...]:
    rows: dict[ReplaySummary, int] = {}
    for draft in drafts:
        for replay in draft.replays:
            key = replace(replay, rows=0)
            rows[key] = rows.get(key, 0) + replay.rows
    return tuple(replace(replay, rows=total) for replay, total in rows.items())
