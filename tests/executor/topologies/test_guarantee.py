"""What a plan promises on each topology, and rebuilds where no hold is possible."""

import threading
import time
from dataclasses import replace

import pytest

from streambuild.executor.operations import snapshots
from streambuild.executor.replicas import await_inserts_on_replicas
from streambuild.executor.run import Run, Session
from streambuild.sandbox.engine import CLUSTER
from tests.deployments.shop import Shop
from tests.harness.kills import Doomed
from tests.harness.project import Project, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

AT_LEAST_ONCE = 'delivery.require = "at_least_once"'
# The setting by which Cloud is recognised. Any server takes it.
AS_CLOUD = "connection.settings = { cloud_mode = 1 }"
# Overlap makes counts fall at the next rebuild, so these ask only for the history.
READS = ["SELECT count() >= 200 FROM tbl__parsed", "SELECT sum(events) >= 200 FROM tbl__totals"]


def assert_no_gap(project):
    wait_until(lambda: project.value("SELECT uniqExact(id) FROM tbl__parsed") == project.sent, 20)
    wait_until(lambda: project.value("SELECT sum(events) FROM tbl__totals") >= project.sent, 20)
    project.assert_tidy()


def assert_refused_until_allowed(project, why, target=""):
    before = project.tables()
    project.configure(target=target)
    output = project.build(code=1)
    assert why in output and AT_LEAST_ONCE in output
    assert project.tables() == before
    project.configure(AT_LEAST_ONCE, target)
    plan = project.json("plan")
    (replay,) = plan["replays"]
    assert replay["guarantee"] == "at_least_once" and why in replay["reason"]
    return plan


def test_each_input_has_its_own_guarantee(project):
    project.with_stream(adopted=True).configure(AT_LEAST_ONCE)
    project.adopted_source("loose", table="in_memory", engine="Memory")
    project.model("other", 'SELECT id::UInt64 AS id FROM __source("loose")', 'order_by ["id"]', "pl__other")
    output = project.run("plan").output
    assert "exactly_once: each row passes through one server" in output
    assert "at_least_once: in_memory is a Memory table" in output


@pytest.mark.parametrize(
    ("facts", "why"),
    [
        ({"database_engine": "Replicated", "replicas": 2}, "has 2 replicas"),
        ({"database_engine": "Shared"}, "ClickHouse Cloud"),
        ({"incoming": {"engine": "ReplicatedMergeTree", "replicas": 3}}, "incoming has 3 replicas"),
        ({"incoming": {"engine": "SharedMergeTree"}}, "incoming is a SharedMergeTree"),
    ],
)
def test_replicas_are_refused_by_default(project, pretend, facts, why):
    project.with_stream(adopted=True)
    pretend(**facts)
    plan = assert_refused_until_allowed(project, why)
    assert ("on another replica" in str(plan["warnings"])) == ("incoming" in facts)


def test_a_replicated_database_with_one_replica_is_exact_and_gets_replicated_engines(project, pretend):
    project.with_stream(adopted=True)
    pretend(database_engine="Replicated")
    output = project.run("plan", "--verbose").output
    assert "exactly_once" in output and "ReplicatedSummingMergeTree" in output


def test_replication_that_a_swap_would_break_is_refused(project, pretend):
    project.with_stream(adopted=True).configure(AT_LEAST_ONCE)
    model = "pipelines/pl__main/totals.sql"
    project.edit(model, "SummingMergeTree()", "ReplicatedSummingMergeTree('/totals', '{replica}')")
    assert "fixed Keeper path" in project.build(code=1)
    project.edit(model, "/totals", "/{table}")
    assert "on this server only" in project.run("plan").output
    pretend(database_engine="Replicated", replicas=2, clusters={project.database: 2})
    assert "spans several shards" in project.build(code=1)


@pytest.mark.slow
@pytest.mark.parametrize("adopted", [False, True])
def test_without_a_hold_a_rebuild_under_traffic_leaves_no_gap(project, adopted):
    project.with_stream(adopted)
    assert_refused_until_allowed(project, "ClickHouse Cloud", AS_CLOUD)
    project.build()
    project.send(200)
    assert_no_gap(project)
    script = project.run("plan", "--verbose").output
    assert "Without a hold" in script and "__snapshot__" not in script
    with traffic(project, READS, pause=0.005):
        # A later rebuild would fill in what an earlier one had missed.
        for selector in ("parsed", "totals"):
            assert "source_released" not in project.build("--select", selector, "--events")
            sent = project.sent
            seen = f"SELECT uniqExact(id) FROM tbl__parsed WHERE id < {sent}"
            wait_until(lambda: project.value(seen) == sent, 20)  # noqa: B023
    assert_no_gap(project)


@pytest.mark.long
@pytest.mark.parametrize("adopted", [pytest.param(False, marks=pytest.mark.long), True])
def test_without_a_hold_a_bounded_deployment_is_staged_promoted_and_rolled_back_with_no_gap(project, adopted):
    def send_old(count, hours):
        if adopted:
            shop.send_old(count, hours)
        else:
            events = map(event, range(project.sent, project.sent + count))
            project.produce(events, timestamp=int(time.time() - hours * 3600) * 1000)
            project.sent += count

    def write():
        """Late rows for the copy, rows at the cut, and new ones."""
        for hours in (48, 24, 0):
            send_old(3, hours)

    shop = Shop(project.with_stream(adopted, virtual=True))
    project.configure(AT_LEAST_ONCE, AS_CLOUD)
    shop.policy(non_breaking="bounded-1d")
    send_old(200, hours=72)
    # A first build's consumer starts only as the build ends.
    first = shop.stage()
    wait_until(lambda: project.value(f"SELECT sum(events) FROM tbl__totals__{first}") == 200)
    shop.promote(first)
    shop.add_column()
    with traffic(project, READS, write, pause=0.005):
        plan = project.json("build", "--auto-approve")["plan"]
        shop.promote(plan["deployment_id"])
    assert [replay["guarantee"] for replay in plan["replays"]] == ["at_least_once"]
    assert_no_gap(project)
    assert project.value("SELECT min(id) FROM tbl__parsed WHERE doubled > 0") >= 200
    with traffic(project, READS, write, pause=0.005):
        shop.rollback("--previous")
    assert shop.statuses() == {first: "active", plan["deployment_id"]: "retained"}
    assert_no_gap(project)


@pytest.mark.long
@pytest.mark.parametrize("at", ["EXCHANGE", ["EXCHANGE", "INSERT INTO"]], ids=["swap", "spool"])
def test_without_a_hold_a_kill_in_the_switch_leaves_no_gap(project, at):
    project.adopted_source(engine="Memory")
    project.with_stream(adopted=True).configure(AT_LEAST_ONCE)
    project.build()
    with traffic(project, reads=()):
        assert Doomed(project, ["build", "--auto-approve"], at).wait() < 0
        assert "Nothing to do" in project.build("--changed")
    assert_no_gap(project)


def test_without_a_hold_an_adopted_table_that_is_dropped_meanwhile_gives_a_message(project, monkeypatch):
    project.adopted_source(engine="Memory")
    project.with_stream(adopted=True).configure(AT_LEAST_ONCE)
    monkeypatch.setattr(
        snapshots, "await_older_inserts", lambda *_: project.execute("DROP TABLE incoming SYNC")
    )
    assert "incoming was dropped during this build" in project.build(code=1)
    project.assert_tidy()


def test_an_adopted_distributed_table_loses_no_row_that_is_still_queued(two_servers, tmp_path):
    with Project(tmp_path / "project", two_servers) as project:
        project.adopted_source(table="stored")
        project.adopted_source(engine=f"Distributed({CLUSTER}, {project.database}, stored, id)")
        project.with_stream(adopted=True)
        project.servers = replace(two_servers, connections=two_servers.connections[:1])
        plan = assert_refused_until_allowed(project, "incoming is a Distributed table")
        assert "the tables behind incoming" in plan["warnings"][0]
        project.execute("SYSTEM STOP DISTRIBUTED SENDS incoming")
        project.send(100)
        assert project.value("SELECT count() FROM incoming") == 50
        project.build()
        assert_no_gap(project)


def test_inserts_that_run_on_another_server_are_awaited(sharded):
    """The sandbox's second shard stands in for a replica: only the list of servers is asked for."""
    sharded.adopted_source()
    other, table = sharded.clients[1], f"{sharded.database}.incoming"
    slow = threading.Thread(target=other.execute, args=[f"INSERT INTO {table} (id) SELECT sleep(1)"])
    slow.start()
    wait_until(lambda: other.value("SELECT count() FROM system.processes WHERE query_kind = 'Insert'"))
    session = Session(Run("20260101T000000Z_a", "build"), sharded.client)
    await_inserts_on_replicas(session, CLUSTER)
    assert other.value(f"SELECT count() FROM {table}") == 1
    slow.join()
