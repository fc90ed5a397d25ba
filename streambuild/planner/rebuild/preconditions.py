"""What must be true of the project and the server before a build is worth planning."""

import re

from streambuild.catalog import Mark, are_typed
from streambuild.catalog.details import LockDetails
from streambuild.compiler.graph import Model
from streambuild.compiler.hazards import why_engine_is_refused
from streambuild.errors import did_you_mean
from streambuild.planner.difference import column_changes
from streambuild.planner.draft import Draft
from streambuild.planner.history.keeping import can_link
from streambuild.planner.rebuild import schedules
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.sources.kinds import planner_of

# A second copy of each table, and room for its merges.
_COMFORTABLE_HEADROOM = 2


def check_preconditions(draft: Draft, scope: Scope, shards: int) -> None:
    models = [draft.graph.models[name] for name in scope.models]
    _check_server(draft, shards)
    _check_size(draft, models)
    _check_disk(draft, [model for model in models if not _only_links(draft, model, scope)])
    for name in scope.sources:
        planner_of(draft.graph.sources[name]).check_preconditions(draft, shards)
    for model in models:
        _check_mode(draft, model, scope)
        _check_schema_policy(draft, model)
        _check_replicated_engine(draft, model)
        schedules.check_server(draft, model, shards)
        if reason := model.storage and why_engine_is_refused(model.storage):
            draft.refuse(f"`{model.name}` cannot be built. {reason[0]}", reason[1], model.file)
    if shards > 1:
        _warn_of_local_rows(draft, models)
    _warn_of_state(draft)


def _check_server(draft: Draft, shards: int) -> None:
    catalog, settings = draft.catalog, draft.graph.settings
    if catalog.database_engine not in (None, "Atomic", "Replicated", "Shared"):
        draft.refuse(
            f"The database {catalog.database} has the engine {catalog.database_engine}, "
            "which cannot swap tables.",
            "Use an Atomic database.",
        )
    if catalog.database_engine == "Replicated" and catalog.clusters.get(catalog.database, 1) > 1:
        draft.refuse(
            f"The Replicated database {catalog.database} spans several shards. A swap would reach them all, "
            "while only one had been filled.",
            "Give each shard a database of its own, with the same name and another Keeper path.",
        )
    if settings.cluster and settings.cluster not in catalog.clusters:
        draft.refuse(
            f"The server knows no cluster `{settings.cluster}` (targets.{settings.target}.cluster).",
            did_you_mean(settings.cluster, catalog.clusters) or "Name one from system.clusters.",
        )
    elif settings.cluster and catalog.clusters[settings.cluster] != shards:
        draft.refuse(
            f"The cluster `{settings.cluster}` has {catalog.clusters[settings.cluster]} shards, "
            f"but the target has {shards}.",
            f"List each of them once under [[targets.{settings.target}.shards]].",
        )


def _check_replicated_engine(draft: Draft, model: Model) -> None:
    engine = model.storage.engine if model.storage else ""
    if not engine.startswith("Replicated") or draft.catalog.cloud:
        return
    path = re.match(r"\w+\s*\(\s*'([^']*)'", engine)
    if path and not re.search(r"\{(uuid|table)\}", path[1]):
        draft.refuse(
            f"`{model.name}` has a fixed Keeper path, "
            "which its next table could not share with the live one.",
            "Leave out the path and the replica's name, in a Replicated database.",
            model.file,
        )
    elif draft.catalog.database_engine in (None, "Atomic"):
        draft.warnings.append(
            f"{model.name} has a Replicated engine, but in an Atomic database it is created and swapped "
            "on this server only. Use a Replicated database."
        )


def _check_size(draft: Draft, models: list[Model]) -> None:
    limit = draft.graph.settings.max_pipelines
    pipelines = sorted({model.pipeline for model in models})
    if limit is not None and len(pipelines) > limit:
        draft.refuse(
            f"This build covers {len(pipelines)} pipelines ({', '.join(pipelines)}); "
            f"`build.max_pipelines` is {limit}.",
            "Select fewer, or raise the limit.",
        )


def _only_links(draft: Draft, model: Model, scope: Scope) -> bool:
    table = draft.layout.table_to_keep(model)
    return bool(
        table
        and model.is_streaming
        and scope.choices[model.name].keeps_all
        and can_link(draft.layout, model, table)
    )


def _check_disk(draft: Draft, models: list[Model]) -> None:
    """A rebuilt table is taken to be as large as the live one. For a new one, only a warning is justified."""
    live, free = draft.layout.live, draft.catalog.free_bytes
    known = sum(live[model.name].bytes for model in models if model.name in live)
    sources = (draft.graph.sources.get(model.source or "") for model in models if model.name not in live)
    inputs = {source.relation for source in sources if source and source.is_stream}
    needed = known + sum(table.bytes for table in map(draft.catalog.relations.get, inputs) if table)
    if free is not None and needed * _COMFORTABLE_HEADROOM > free:
        message = f"The disk holds both copies during a build: about {needed:,} more bytes, of {free:,} free."
        if known > free:
            draft.refuse(message, "Free some space, or select fewer models.")
        else:
            draft.warnings.append(message)


def _check_mode(draft: Draft, model: Model, scope: Scope) -> None:
    """A table cannot be fed from one of the other mode, so a model moves together with its inputs."""
    for name in model.inputs:
        live = draft.layout.live.get(name)
        if live and name not in scope.models and bool(live.marked.deployment) != (model.mode == "virtual"):
            draft.refuse(
                f"`{model.name}` is now {model.mode}, but `{name}`, which it reads, has not moved yet.",
                f"Move them together: --select +{model.name}",
                model.file,
            )


def _check_schema_policy(draft: Draft, model: Model) -> None:
    pipeline, live = draft.graph.pipelines[model.pipeline], draft.layout.live_of(model)
    if live is None or pipeline.schema_policy == "allow_all":
        return
    if not are_typed(model.columns):
        draft.refuse(
            f"`{model.name}` has outputs without a cast, which `schema_policy` cannot judge.",
            "List its outputs, and give each a cast.",
            model.file,
        )
        return
    old = live.definition.columns if are_typed(live.definition.columns) else live.columns
    verbs = {"added": "adds", "removed": "removes", "retyped": "retypes"}
    for change in column_changes(old, model.columns):
        if change.kind != "added" or pipeline.schema_policy == "block":
            draft.refuse(
                f"`{model.name}` {verbs[change.kind]} the column {change.spelling}, "
                f'which `schema_policy = "{pipeline.schema_policy}"` forbids.',
                f"Keep the column as it is, or change the policy in {pipeline.directory}/pipeline.toml.",
                model.file,
            )


def _warn_of_local_rows(draft: Draft, models: list[Model]) -> None:
    is_sharded = draft.layout.is_sharded
    for model in models:
        is_local = model.is_streaming or (model.driving and not draft.graph.settings.cluster)
        for reference in model.query.references:
            if is_local and reference.ref_type and is_sharded(reference.name):
                draft.warnings.append(
                    f"{model.name} joins {reference.name}, which is streamed, so on each shard it sees only "
                    "that shard's rows. Key both topics so that matching rows meet, or use "
                    "a file or PostgreSQL source."
                )
    merging = [m.name for m in models if m.storage and m.storage.collapses and is_sharded(m.name)]
    if merging:
        draft.notes.append(
            f"Rows of {', '.join(merging)} merge within a shard only. A key that reaches several shards has "
            "a row on each, so readers and audits must group again."
        )


def _warn_of_state(draft: Draft) -> None:
    catalog = draft.catalog
    if lock := next(catalog.marked("lock"), None):
        draft.warnings.append(
            f"{describe_holder(lock.marked)} has the lock, so this plan may not last. "
            "If that run has died, the next build heals after it."
        )
    elif catalog.work:
        draft.warnings.append(
            "An interrupted run left work behind. The next build heals that first, then plans anew."
        )
    for source in draft.graph.sources:
        if source in draft.paused:
            draft.notes.append(f"The source {source} is paused, and stays so.")
        if draft.layout.is_held(source):
            draft.warnings.append(
                f"The source {source} is held: its models get no rows. A build releases it."
            )
    for source, arrivals in catalog.arrivals.items():
        if arrivals.stalled_by:
            draft.warnings.append(
                f"The source {source} is stalled: {arrivals.stalled_by} throws, "
                "and each retry lands the batch again. "
                f"Rebuild all of its models (--select source:{source}) to count each message once."
            )


def describe_holder(lock: Mark) -> str:
    who = lock.details_as(LockDetails)
    return f"`streambuild {who.command}` by {who.user} on {who.host} (process {who.pid}, run {lock.name})"
