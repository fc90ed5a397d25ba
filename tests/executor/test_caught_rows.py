"""The rows that an adopted table gets during a hold reach every model, or the run says that they have not."""

import pytest

from tests.harness.interference import before

# About 40 kB for each row of a block.
HUNGRY = """SELECT id::UInt64 AS id, length(arrayMap(x -> x + id, range(5000 + id % 2)))::UInt64 AS n
    FROM __source("events")"""
FRAGILE = (
    """SELECT id::UInt64 AS id, throwIf(id = 105, 'not that one')::UInt8 AS bad FROM __source("events")"""
)


def during_the_last_hold(project, rows):
    return before("EXCHANGE", lambda: project.send(rows))


@pytest.mark.slow
def test_caught_rows_are_passed_on_in_batches_that_fit_the_memory_limit(built):
    built.model("hungry", HUNGRY, "order_by []")
    built.build()
    built.connect_with(max_memory_usage=100_000_000)
    with during_the_last_hold(built, 5_000):
        built.build()
    assert built.rows("SELECT count(), uniqExact(id) FROM tbl__hungry") == [(5_100, 5_100)]
    built.assert_exact()
    built.assert_tidy()


@pytest.mark.slow
def test_caught_rows_are_kept_until_they_can_be_passed_on(built):
    greedy = HUNGRY.replace("5000 + id % 2", "if(id < 100, 1, 20000000)")
    built.model("greedy", greedy, "order_by []")
    built.build()
    built.connect_with(max_memory_usage=100_000_000)
    with during_the_last_hold(built, 1):
        output = built.build(code=1)
    assert "have not reached its models" in output and "They are kept" in output
    built.connect_with()
    built.run("doctor", "--fix")
    assert built.value("SELECT count() FROM tbl__greedy") == 101
    built.assert_exact()
    built.assert_tidy()


@pytest.mark.long
@pytest.mark.parametrize("at", ["ATTACH PARTITION", "EXCHANGE"])
def test_a_model_that_throws_on_caught_rows_is_reported_and_costs_the_others_none(built, at):
    built.model("fragile", FRAGILE, "order_by []")
    built.build()
    with before(at, lambda: built.send(10)):
        output = built.build("--select", "parsed", code=1)
    assert "`fragile` lacks rows" in output and "not that one" in output
    built.assert_exact()
    built.assert_tidy()
    assert "could not be passed to it" in built.run("status", code=1).output
    assert "it lacks rows" in built.run("plan", "--changed").output
    built.edit("pipelines/pl__main/fragile.sql", "105", "1000000")
    built.build("--changed")
    assert built.value("SELECT count() FROM tbl__fragile") == 110
    built.run("status")
