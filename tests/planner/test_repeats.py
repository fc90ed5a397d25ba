"""A row that a source took in twice is no lost history: `verify` fails, and a rebuild cures it."""

import pytest

from streambuild.planner.repeats import WRITERS_SETTING
from tests.harness.waiting import wait_until


@pytest.mark.slow
def test_a_reset_to_a_new_group_on_the_same_topic(project):
    project.with_stream().build()
    project.send(50)
    project.assert_exact()
    project.kafka_source(consumer_group="anew")
    output = project.run("source", "reset", "events", "--auto-approve", "--confirm", "events").output
    assert "count each message that the broker still holds a second time" in output
    wait_until(lambda: project.value("SELECT sum(events) FROM tbl__totals") == 100)
    assert project.json("verify", code=1)["models"][0]["outcome"] == "differs"

    project.build("--select", "source:events")
    project.assert_exact()
    project.run("verify")
    project.execute(f"DROP TABLE {next(name for name in project.tables() if '__before_' in name)}")
    assert project.json("plan")["gates"] == []


@pytest.mark.long
def test_an_insert_that_is_sent_twice_to_a_table_that_deduplicates(project):
    def insert_twice(first, **settings):
        rows = ", ".join(
            f"({n}, {n % 7}, {n % 100}, 0, '2026-01-01 00:00:00')" for n in range(first, first + 10)
        )
        deduplicating = {"insert_deduplicate": 1, "deduplicate_insert": "enable", **settings}
        for _ in range(2):
            project.client.execute(f"INSERT INTO {project.database}.incoming VALUES {rows}", deduplicating)
        project.sent += 10
        assert project.value("SELECT count() FROM incoming") == project.sent

    project.adopted_source(engine="MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 100")
    assert WRITERS_SETTING in project.with_stream(adopted=True).build()
    insert_twice(0, **{WRITERS_SETTING: 1})
    project.assert_exact()
    project.run("verify")

    insert_twice(10, **{WRITERS_SETTING: 0})
    assert project.value("SELECT count() FROM tbl__parsed") == 30
    project.run("verify", code=1)
    plan = project.json("plan")
    assert plan["gates"] == [] and WRITERS_SETTING in plan["warnings"][0]
    project.build()
    project.assert_exact()
    project.run("verify")
