"""Plans `source retry`, which decodes the messages that were set aside again."""

from collections.abc import Sequence
from functools import partial

from streambuild.catalog import Catalog, Storage
from streambuild.compiler.graph import Graph
from streambuild.frozen import frozen
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.retries import DecodeAgain, ForgetDecoded, PassOn
from streambuild.planner.plan import Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources.changes import protect_consumers
from streambuild.planner.sources.managed import ManagedSource, built_source
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import KafkaSource
from streambuild.sql import set_aside
from streambuild.sql.ddl import column_list, settings_clause
from streambuild.sql.landing import LANDING_COLUMNS
from streambuild.sql.secrets import Reveal
from streambuild.wording import counted


@frozen
class SetAside:
    """What one shard's landing table holds."""

    # The messages that have never landed decoded.
    waiting: int = 0
    # All set-aside rows, with the repeats, and with those that a killed retry has passed on already.
    set_aside: int = 0
    # The view that has thrown, if the source is stalled.
    stalled_by: str | None = None


def plan_source_retry(
    graph: Graph,
    catalogs: Sequence[Catalog],
    source: KafkaSource,
    outside: Outside,
    found: Sequence[SetAside],
    run_id: str,
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    total = sum(shard.waiting for shard in found)
    reason = (
        f"decode {counted(total, 'set-aside message')} again, and pass on each that decodes"
        if total
        else "delete the set-aside copies of messages that have been passed on"
    )
    for draft, shard in zip(drafts, found, strict=True):
        step, managed = draft.step(f"Retry {source.name}"), built_source(draft, source, outside)
        _refuse_if_unready(managed, shard)
        if shard.set_aside:
            _write_step(managed, step)
        if any(each.set_aside for each in found):
            managed.record("update", reason)
            protect_consumers(draft, source)
    return assemble("source retry", drafts)


def _refuse_if_unready(managed: ManagedSource, shard: SetAside) -> None:
    name = managed.source.name
    managed.refuse_unless_current()
    if shard.stalled_by:
        managed.draft.refuse(
            f"{shard.stalled_by} stalls the source `{name}`, so its last messages will come again.",
            f"Correct that model and run `streambuild build --select source:{name}` first.",
        )


def _write_step(managed: ManagedSource, step: StepDraft) -> None:
    draft, source = managed.draft, managed.source
    ddl, typed, number = draft.ddl, source.decoding.columns, set_aside.NUMBER
    waiting, decoded = draft.work("waiting", source.name), draft.work("decoded", source.name)
    landing = ddl.name(source.relation)

    def keep_decoded(select: str, reveal: Reveal) -> str:
        revealed = managed.revealed_settings(reveal)
        settings = {key: value for key, value in revealed.items() if not key.startswith("kafka_")}
        listed = column_list(column.name for column in (number, *typed))
        return f"INSERT INTO {ddl.name(decoded)} ({listed})\n{select}\n{settings_clause(settings)}"

    numbered = [*LANDING_COLUMNS, number]
    # Small granules, since each batch reads a few messages that may be large.
    in_order = Storage(order_by=(number.name,), settings={"index_granularity": 256})
    gather = ddl.insert(waiting, (column.name for column in numbered), set_aside.waiting_messages(landing))
    rows = set_aside.decoded_rows(landing, ddl.name(waiting), ddl.name(decoded), typed)
    superseded = set_aside.is_superseded(landing)
    step.prepare += [
        Statement(ddl.create_table(waiting, numbered, in_order)),
        Statement(ddl.create_table(decoded, [number, *typed], Storage())),
        Statement(gather, slow=True),
        DecodeAgain(
            source=source.name,
            waiting=waiting,
            select=partial(set_aside.decode, source.decoding),
            insert=keep_decoded,
        ),
        PassOn(
            source=source.name,
            landing=source.relation,
            decoded=decoded,
            rows=rows,
            insert=Statement(ddl.insert(source.relation, (c.name for c in source.known_columns), rows)),
        ),
        ForgetDecoded(
            count=f"SELECT count() FROM {landing} WHERE {superseded}",
            # It reads no work table, which a later run might drop while the mutation still needs it.
            delete=Statement(
                ddl.alter(
                    source.relation,
                    f"DELETE WHERE {superseded}\n"
                    "SETTINGS mutations_sync = 2, allow_nondeterministic_mutations = 1",
                )
            ),
        ),
    ]
