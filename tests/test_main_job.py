"""The main job from end to end, on Apache Kafka and on every ClickHouse that StreamBuild supports."""

import pytest

from tests.deployments.shop import Shop
from tests.harness.traffic import traffic

# Other tests cover each step on the sandbox's own version.
pytestmark = [pytest.mark.also_on_older, pytest.mark.also_on_kafka, pytest.mark.slow]
COUNT = 'SELECT sum(events) FROM __ref("totals")'


def assert_healthy(project):
    project.assert_exact()
    project.assert_tidy()
    if not project.adopted:
        project.wait_for_commits()
    assert project.json("query", COUNT)["rows"] == [[project.sent]]
    assert project.json("status")["problems"] == []
    assert project.json("doctor")["findings"] == []
    outcomes = {model["model"]: model["outcome"] for model in project.json("verify")["models"]}
    assert outcomes == {"parsed": "matches", "totals": "matches", "report": "unjudged"}


def test_the_engine_is_the_one_that_was_asked_for(client, pytestconfig):
    assert client.value("SELECT version()").startswith(f"{pytestconfig.getoption('clickhouse') or 26.11}.")


@pytest.mark.parametrize("adopted", [False, True], ids=["kafka", "adopted"])
def test_build_rebuild_under_traffic_destroy_and_build_again(project, adopted):
    project.with_stream(adopted).send(200)
    project.run("compile")
    assert "tbl__totals" in project.run("plan").stdout
    project.build()
    project.assert_exact()
    project.edit("pipelines/pl__main/parsed.sql", "SELECT ", "SELECT (id * 2)::UInt64 AS twice, ")
    with traffic(project) as seen:
        project.build("--changed")
        project.build("--select", "totals")
    assert seen.reads and project.sent > 220
    assert_healthy(project)
    assert project.value("SELECT countIf(twice != id * 2) FROM tbl__parsed") == 0
    assert project.json("plan", "--changed")["changes"] == []

    project.run("destroy", "--select", "pipeline:pl__main", "--auto-approve")
    assert "tbl__parsed" not in project.tables()
    project.build()
    project.send(20)
    project.assert_exact()


@pytest.mark.parametrize("adopted", [False, True], ids=["kafka", "adopted"])
def test_stage_promote_and_roll_back_under_traffic(project, adopted):
    shop = Shop(project.with_stream(adopted, virtual=True))
    project.send(200)
    first = shop.release()
    shop.add_column()
    with traffic(project) as seen:
        second = shop.release()
        shop.rollback(first)
    assert seen.reads
    shop.assert_exact(second)
    assert shop.statuses()[first] == "active"
    assert_healthy(project)
