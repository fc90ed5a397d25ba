"""Finds what a dead run, a change by hand or the broker has left wrong, each with its cure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from streambuild.catalog.problems import Finding
from streambuild.checks.doctor.grants import missing_grants
from streambuild.checks.doctor.offsets import examine_offsets
from streambuild.checks.doctor.schemas import examine_schemas
from streambuild.checks.doctor.skips import read_past_stalls
from streambuild.checks.readings import read_foreign_views_without_target
from streambuild.checks.shards import Shard, read_shard
from streambuild.executor.heal import held_sources, needs_healing
from streambuild.planner.plan import Plan
from streambuild.planner.sinks.breakage import find_faults
from streambuild.planner.sinks.built import built_sinks
from streambuild.planner.upkeep import repair
from streambuild.planner.upkeep.breakage import find_breakage
from streambuild.sql import names
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError, Unreachable
from streambuild.wording import counted, format_time
from streambuild.workspace import Workspace

_FIX = "Run `streambuild doctor --fix`."
_START_IT = "Start it, or correct its entry under the target's `shards`."


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    # What could not be looked at, and why.
    notes: tuple[str, ...]

    @property
    def is_healthy(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {
            "healthy": self.is_healthy,
            "complete": not self.notes,
            "findings": findings,
            "notes": self.notes,
        }


def diagnose(workspace: Workspace) -> Diagnosis:
    """Examines every shard and broker, and writes nothing. Raises only if no shard answers."""
    findings: list[Finding] = []
    notes: list[str] = []
    if workspace.graph.errors:
        notes.append("Models that have lost their view are not examined until the project compiles.")
    shards: list[Shard] = []
    several = len(workspace.connections) > 1
    for index, connection in enumerate(workspace.connections, 1):
        number = index if several else None
        found: list[Finding] = []
        try:
            client = workspace.connect(connection, workspace.database)
            found += _grants(workspace, client, notes)
            shards.append(read_shard(workspace, client, number))
            found += _examine(shards[-1], notes)
        except Unreachable as error:
            if not several:
                raise
            failure = error.diagnostics[0]
            found.append(
                Finding(
                    "error", failure.message, _START_IT, kind="unreachable_shard", subject=connection.address
                )
            )
        except ServerError as error:
            if error.name != "ACCESS_DENIED" or not found:
                raise
            notes.append("Nothing but the grants can be examined until they are given.")
        findings += (replace(finding, shard=number) for finding in found)
    if shards:
        findings += examine_offsets(shards, notes)
        findings += examine_schemas(shards[0], notes)
    return Diagnosis(tuple(findings), tuple(dict.fromkeys(notes)))


def plan_fix(workspace: Workspace) -> Plan:
    """The plan of `doctor --fix`.

    After a dead run it only heals, because that may cure the other findings too, so apply it and then call
    this again.
    """
    catalogs = workspace.catalogs()
    workspace.refuse_other_writers()
    if any(map(needs_healing, catalogs)):
        held = [held_sources(catalog) for catalog in catalogs]
        return repair.plan_healing(workspace.graph, catalogs, held, names.new_run_id())
    return workspace.checked(repair.plan_repair(workspace.graph, catalogs, names.new_run_id()))


def _grants(workspace: Workspace, client: Client, notes: list[str]) -> Iterator[Finding]:
    missing, user = missing_grants(client, workspace.graph), client.connection.username
    if missing is None:
        notes.append("Grants are not examined: that needs ClickHouse 24.12 or later.")
    for grant in missing or ():
        message = f"The user {user} lacks {grant.privilege}, which is needed {grant.purpose}."
        cure = f"Have an administrator run: GRANT {grant.privilege} TO {identifier(user)}"
        yield Finding("error", message, cure, kind="missing_grant", subject=user)


def _examine(shard: Shard, notes: list[str]) -> Iterator[Finding]:
    if shard.is_busy:
        notes.append(f"{shard.holder} is running, so holds, scaffolding and views are not examined.")
        return
    catalog = shard.catalog
    if holder := shard.holder:
        message = f"{holder} has died and still has the lock."
        yield Finding("error", message, _FIX, kind="stale_lock", subject=holder.run_id, fixable=True)
    for source in held_sources(catalog):
        message = f"The source {source} is held, so its models get no rows. None is lost."
        yield Finding("error", message, _FIX, kind="held_source", subject=source, fixable=True)
    if work := catalog.work:
        size = sum(relation.bytes for relation in work)
        message = f"A dead run left {len(work)} work tables and views, with {size:,} bytes."
        yield Finding("error", message, _FIX, kind="leftovers", subject=catalog.database, fixable=True)
        notes.append("Views are examined once the leftovers are gone, since a switch may be half done.")
        return
    yield from find_breakage(shard.layout)
    for sink in built_sinks(catalog, shard.layout.project).values():
        yield from find_faults(shard.layout, sink, is_first=shard.number in (None, 1))
    yield from _past_stalls(shard)
    for view, table, target in read_foreign_views_without_target(shard.client):
        message = (
            f"{view}, which is not StreamBuild's, writes to {target}, which is gone. "
            f"It can fail inserts into {table}."
        )
        yield Finding(
            "error",
            message,
            f"Create {target} again, or drop {view}.",
            kind="view_without_target",
            subject=view,
        )


def _past_stalls(shard: Shard) -> Iterator[Finding]:
    """Warns of models that lived through a stall and were not rebuilt.

    That happens when a stall ends because only the view that threw was rebuilt or dropped, or because the
    batch expired.
    """
    layout = shard.layout
    for stall in read_past_stalls(shard.client):
        doubtful = [
            table.marked
            for table in layout.live.values()
            if table.definition.source == stall.source
            and (feed := layout.feeds.get(table.name))
            # A rebuild always replaces the table, but may leave the view in place.
            and {table.name, feed.name} <= stall.witnesses
        ]
        if doubtful:
            message = (
                f"{stall.view} threw at {format_time(stall.at)}, and {stall.source} has gone on since. "
                f"{counted(len(doubtful), 'model')} may lack the rows of that batch, or have them twice."
            )
            is_virtual = any(mark.deployment for mark in doubtful)
            build = f"streambuild build --select source:{stall.source}" + " --full-refresh" * is_virtual
            cure = f"Correct it if need be, and run `{build}`{', then promote' * is_virtual}."
            yield Finding("warning", message, cure, kind="not_fed", subject=stall.view)
