"""Plans for `source update` and `source reset`."""

from contextlib import suppress

from streambuild.actions.builds import used_groups
from streambuild.actions.schemas import with_schema_warnings
from streambuild.errors import StreamBuildError
from streambuild.planner.plan import Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources import changes
from streambuild.planner.sources.changes import find_source
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.sql import names
from streambuild.sql.engines import expiry_condition
from streambuild.warehouse.failures import ServerError
from streambuild.workspace import Workspace


def plan_source_update(workspace: Workspace, name: str, *, writing: bool = False) -> Plan:
    source = managed_source(workspace, name)
    catalogs = workspace.catalogs(writing=writing)
    expiring = 0
    for client in workspace.clients:
        # A TTL that the server rejects is reported by the plan's checks.
        with suppress(ServerError):
            if source.ttl:
                expiring += client.value(
                    f"SELECT count() FROM {client.ddl.name(names.raw(name))} "
                    f"WHERE {expiry_condition(source.ttl)}"
                )
    outside = Outside(secret_digests=workspace.read_secrets([name]))
    plan = changes.plan_source_update(
        workspace.graph, catalogs, source, outside, expiring, names.new_run_id()
    )
    return with_schema_warnings(workspace.checked(plan), workspace, [name])


def plan_source_reset(workspace: Workspace, name: str, *, writing: bool = False) -> Plan:
    source = find_source(workspace.graph, name)
    if not isinstance(source, StreamSource):
        raise StreamBuildError(
            f"`{name}` is a {source.kind} source, which keeps no position.", "`streambuild build` reloads it."
        )
    catalogs = workspace.catalogs(writing=writing)
    outside = Outside(
        secret_digests=workspace.read_secrets([name]), used_groups=used_groups(workspace, [name])
    )
    return workspace.checked(
        changes.plan_source_reset(workspace.graph, catalogs, source, outside, names.new_run_id())
    )


def managed_source(workspace: Workspace, name: str) -> KafkaSource:
    source = find_source(workspace.graph, name)
    if not isinstance(source, KafkaSource):
        raise StreamBuildError(f"`{name}` is a {source.kind} source; this works only on Kafka sources.")
    return source
