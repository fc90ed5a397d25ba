"""The plan for `source retry`."""

from streambuild.actions.sources import managed_source
from streambuild.errors import StreamBuildError
from streambuild.planner.plan import Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources import retry
from streambuild.sql import names, set_aside
from streambuild.warehouse.arrivals import read_stalls
from streambuild.workspace import Workspace


def plan_source_retry(workspace: Workspace, name: str, *, writing: bool = False) -> Plan:
    source = managed_source(workspace, name)
    if not source.decoding.columns:
        raise StreamBuildError(
            f"`{name}` has the format {source.format}, so a second try would read its messages no better.",
            "`source retry` is for sources with `columns`.",
        )
    catalogs = workspace.catalogs(writing=writing)
    found = []
    for client, catalog in zip(workspace.clients, catalogs, strict=True):
        table = catalog.relations.get(source.relation)
        counts = client.rows(set_aside.counts(client.ddl.name(table.name)))[0] if table and table.mark else {}
        found.append(retry.SetAside(**counts, stalled_by=read_stalls(client).get(name)))
    outside = Outside(secret_digests=workspace.read_secrets([name]))
    return retry.plan_source_retry(workspace.graph, catalogs, source, outside, found, names.new_run_id())
