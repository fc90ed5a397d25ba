"""A Replicated database on two servers. It needs Keeper, and so containers."""

from dataclasses import replace

import pytest

from streambuild.warehouse.client import Client
from tests.harness.project import Project
from tests.harness.servers import USE_CONTAINERS, in_containers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not USE_CONTAINERS, reason="Replication needs Docker: set STREAMBUILD_TEST_SERVERS=containers."
)
LOGIN = "collection_name = 'replicas'"
AT_LEAST_ONCE = 'delivery.require = "at_least_once"'


@pytest.fixture(scope="module")
def replicas():
    with in_containers(replicated=True) as servers:
        yield servers


@pytest.fixture
def project(replicas, tmp_path):
    """Its target is the first replica. Rows for an adopted table are sent to the second."""
    with Project(tmp_path / "project", replace(replicas, connections=replicas.connections[:1])) as project:
        project.both = [Client(connection, project.database) for connection in replicas.connections]
        engine = f"Replicated('/databases/{project.database}', '{{shard}}', '{{replica}}')"
        for client in project.both:
            client.execute(f"CREATE DATABASE {project.database} ENGINE = {engine} SETTINGS {LOGIN}")
        counted = f"SELECT count() FROM system.clusters WHERE cluster = '{project.database}'"
        wait_until(lambda: project.client.value(counted) == 2)
        project.client = project.both[1]
        project.adopted_source(engine="ReplicatedMergeTree ORDER BY id")
        yield project
        project.both[1].execute(f"DROP DATABASE {project.database} SYNC")


def on_both(project, sql):
    return [client.value(sql, {"database": project.database}) for client in project.both]


def assert_no_gap(project):
    sent = project.sent
    wait_until(
        lambda: on_both(project, f"SELECT uniqExactIf(id, id < {sent}) FROM tbl__parsed") == [sent] * 2
    )
    wait_until(lambda: min(on_both(project, "SELECT sum(events) FROM tbl__totals")) >= sent)


def test_the_build_is_refused_until_overlap_is_allowed(project):
    output = project.with_stream().build(code=1)
    assert "has 2 replicas" in output and AT_LEAST_ONCE in output
    project.configure(AT_LEAST_ONCE)
    assert [replay["guarantee"] for replay in project.json("plan")["replays"]] == ["at_least_once"]


def test_every_replica_has_the_new_tables_when_the_build_ends(project):
    project.with_stream(adopted=True).configure(AT_LEAST_ONCE)
    project.build()
    project.edit("pipelines/pl__main/parsed.sql", "SELECT ", "SELECT (id * 2)::UInt64 AS twice, ")
    project.build("--changed")
    here = "FROM system.tables WHERE database = currentDatabase()"
    first, second = on_both(project, f"SELECT arraySort(groupArray((name, uuid))) {here}")
    assert first == second
    assert on_both(project, "SELECT count(twice) FROM tbl__parsed") == [0, 0]
    assert on_both(project, f"SELECT engine {here} AND name = 'tbl__parsed'") == ["ReplicatedMergeTree"] * 2


@pytest.mark.parametrize("adopted", [False, True])
def test_a_rebuild_under_traffic_leaves_no_gap_on_either_replica(project, adopted):
    project.with_stream(adopted).configure(AT_LEAST_ONCE)
    project.build()
    project.send(200)
    assert_no_gap(project)
    with traffic(project, reads=["SELECT count() > 0 FROM tbl__parsed"], pause=0.1):
        project.build()
        assert_no_gap(project)
        project.build("--select", "totals")
    assert_no_gap(project)
    project.assert_tidy()
