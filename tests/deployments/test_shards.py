"""A deployment is one thing on all shards."""

import signal

import pytest

from tests.deployments.shop import Shop
from tests.harness.kills import Doomed
from tests.harness.project import Project
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until


@pytest.fixture
def project(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        yield project


def on_second_shard(project, sql):
    project.clients[1].execute(sql, {"database": project.database})


@pytest.mark.long
def test_the_whole_cycle_is_exact_on_two_shards_under_kafka_traffic(project):
    project.configure(target='cluster = "sandbox"')
    shop = Shop(project.with_stream(virtual=True))
    project.producer.list_topics(project.topic)
    first = shop.release()
    # Kafka itself may deliver twice while the group forms.
    assigned = """SELECT sum(length(assignments.topic)) FROM system.kafka_consumers
        WHERE database = currentDatabase()"""
    wait_until(lambda: [project.value(assigned, shard) for shard in (0, 1)] == [2, 2])
    with traffic(
        project, reads=["SELECT count() FROM dist__parsed", "SELECT sum(events) FROM dist__totals"], pause=0.1
    ):
        wait_until(lambda: all(project.value("SELECT count() FROM tbl__parsed", shard) for shard in (0, 1)))
        shop.add_column()
        project.write("audits/positive.sql", 'AUDIT (); SELECT * FROM __ref("parsed") WHERE doubled = 0')
        second = shop.release()
        assert project.value("SELECT min(doubled) FROM dist__parsed") == 1
        shop.rollback("--previous")
        shop.rollback("--previous")
    for deployment in (first, second):
        shop.assert_exact(deployment)
    assert project.value("SELECT sum(events) FROM dist__totals") == project.sent
    parsed = project.json("deployment", "diff", second)["models"][0]
    assert (parsed["rows_before"], parsed["rows_after"], parsed["data_differs"]) == (
        project.sent,
        project.sent,
        False,
    )
    shop.clean()
    assert project.rows("SELECT events FROM dist__report") == [(project.sent,)]
    assert not any(first in name for shard in (0, 1) for name in project.tables(shard))
    project.assert_tidy()


@pytest.mark.slow
def test_a_fault_on_one_shard_counts_for_all(shop):
    project = shop.project
    second = shop.stage("--select", "totals")
    on_second_shard(project, "INSERT INTO incoming (id, amount) VALUES (100, 9000)")
    project.write("audits/small.sql", 'AUDIT (); SELECT * FROM __ref("totals") WHERE total > 5000')
    readiness = project.json("deployment", "audit", second, code=1)
    assert readiness["objections"] == ["the audit small found 1 failing row"]
    assert readiness["tables"][0]["staged_rows"] == 8
    assert project.json("deployment", "diff", second)["models"][1]["columns"][2]["after"]["total"] == "13950"
    on_second_shard(project, f"DROP TABLE mv__totals__{second}")
    assert "is missing on shard 2" in shop.command("list")
    assert "is incomplete" in shop.promote(second, "--force", code=1)
    on_second_shard(project, f"DROP TABLE _streambuild_deployment__{second}")
    assert "not on shard 2" in shop.promote(second, "--force", code=1)
    shop.clean()
    assert not any(second in name for shard in (0, 1) for name in project.tables(shard))


@pytest.mark.long
def test_a_rollback_restores_the_distributed_table_of_a_model_that_has_left_the_project(project):
    project.configure(target='cluster = "sandbox"')
    shop = Shop(project.with_stream(adopted=True, virtual=True))
    project.send(100)
    shop.release()
    on_second_shard(project, "INSERT INTO incoming (id, amount) VALUES (100, 1)")
    (project.root / "pipelines/pl__main/report.sql").unlink()
    shop.add_column()
    shop.release("--prune")
    assert "dist__report" not in project.tables()
    project.write("pipelines/pl__main/totals.sql", "MODEL (")
    shop.rollback("--previous")
    assert project.rows("SELECT events FROM dist__report") == [(101,)]
    assert "doubled" not in project.value("SHOW CREATE dist__parsed")


@pytest.mark.long
def test_a_promote_killed_between_the_shards_is_finished_on_both(shop):
    shop.add_column()
    second = shop.stage()
    command = ["deployment", "promote", second, "--auto-approve"]
    # Two journals quote the statement; then one shard runs it.
    assert Doomed(shop.project, command, ["MODIFY COMMENT"] * 4).wait() == -signal.SIGKILL
    assert "active already" in shop.promote(second)
    assert shop.project.total("SELECT countIf(doubled > 0) FROM tbl__parsed") == 100
    shop.rollback("--previous")
    assert all(
        member["published"] for member in shop.project.json("deployment", "show", shop.first)["members"]
    )
    shop.project.assert_tidy()
