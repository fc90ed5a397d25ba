"""`--keep-history` recomputes what the input can give, and keeps every other row."""

import pytest

from tests.deployments.shop import Shop
from tests.harness.project import PARSED_FROM_TABLE, SUMMING, TOTALS
from tests.harness.traffic import traffic
from tests.history.ledger import (
    BY_DAY,
    BY_ID,
    DAILY,
    DAILY_SQL,
    EVENTS,
    FIRST_HELD,
    PARSED,
    Ledger,
    hour,
    lines,
)

READS = ("SELECT count() FROM tbl__parsed", "SELECT events FROM view__report")


@pytest.mark.long
@pytest.mark.also_on_older
@pytest.mark.parametrize("virtual", [False, True], ids=["direct", "virtual"])
def test_what_the_source_covers_is_recomputed_while_late_rows_arrive(project, virtual):
    ledger = Ledger(project, virtual).start()
    ledger.scale(10)
    assert lines(project.json("plan", "--keep-history")) == {
        "parsed": "keeps 156 rows, and recomputes _replay_timestamp from 2026-03-07 12:00:00 UTC on "
        "(84 rows now); its input does not reach further back",
        "daily": "keeps no rows, and recomputes the whole table from parsed (10 rows now)",
    }
    with traffic(project, READS, lambda: ledger.send([3, 155, 156, 300]), pause=0.1):
        ledger.apply("--keep-history")
    ledger.assert_whole()
    assert project.rows(f"SELECT min(id), count() FROM tbl__parsed WHERE amount = 10 AND id < {EVENTS}") == [
        (FIRST_HELD, EVENTS - FIRST_HELD)
    ]
    parsed, daily, _ = project.json("verify")["models"]
    assert (parsed["outcome"], daily["outcome"]) == ("matches", "matches")
    assert "Compared only where _replay_timestamp is from 2026-03-07 12:00:00 UTC on" in parsed["notes"][0]


@pytest.mark.slow
def test_the_gate_offers_to_keep_and_a_header_makes_that_the_rule(ledger):
    project = ledger.project
    ledger.scale(10)
    refusal = project.build(code=1)
    assert refusal.index("--keep-history") < refusal.index("--allow-history-loss")
    project.write("pipelines/pl__main/pipeline.toml", 'history = "keep"')
    assert "--allow-history-loss" in project.build("--full-refresh", code=1)
    ledger.apply()
    assert ledger.amounts() == {1: (0, 155), 10: (156, 239)}
    # Rows that a new WHERE drops are no history, and neither are those that the query before it made.
    project.edit(PARSED, '__source("events")', '__source("events") WHERE id != 200')
    ledger.apply("--forward-only")
    ledger.apply()
    ledger.events -= 1
    ledger.assert_whole()
    assert "156 rows of events" in project.build("--full-refresh", code=1)


@pytest.mark.slow
@pytest.mark.parametrize("virtual", [False, True], ids=["direct", "virtual"])
def test_a_range_is_restated_and_children_follow(project, virtual):
    ledger = Ledger(project, virtual)
    project.model("totals", TOTALS, SUMMING)
    project.edit(PARSED, BY_ID, f'{BY_ID}, partition_by "toDate(_replay_timestamp)"')
    ledger.start()
    project.edit(PARSED, "amount::UInt64", "(amount * 10)::UInt64")
    refusal = project.build("--keep-history", "--start-time", hour(100), "--end-time", hour(200), code=1)
    assert "it holds rows there" in refusal
    assert "possible is _replay_timestamp from 2026-03-07 12:00:00 UTC on" in refusal
    assert "Add --keep-history" in project.build("--end-time", hour(200), code=1)

    plan = ledger.apply("--keep-history", "--start-time", hour(180), "--end-time", hour(200))
    assert "day from 2026-03-08 00:00:00 UTC up to 2026-03-10 00:00:00 UTC" in lines(plan)["daily"]
    assert ledger.amounts() == {1: (0, 239), 10: (180, 199)}
    ledger.assert_whole()
    assert project.value("SELECT sum(total) FROM tbl__totals") == 420
    assert {model["outcome"] for model in project.json("verify")["models"][:2]} == {"matches"}


def test_a_loss_that_cannot_be_ruled_out_is_refused_as_a_doubt(ledger):
    # The source lost a row earlier in this hour, and none after this time.
    restating = ("--keep-history", "--start-time", "2026-03-07T11:30:00")
    assert "from 2026-03-07 11:30:00 UTC on" in lines(ledger.project.json("plan", *restating))["parsed"]
    ledger.scale(10)
    ledger.apply("--forward-only")
    refusal = ledger.project.build(*restating, code=1)
    assert "it may hold rows there" in refusal
    assert "--start-time 2026-03-07T12:00:00" in refusal


def test_an_aggregate_keeps_the_bucket_that_its_source_holds_only_in_part(project):
    ledger = Ledger(project)
    from_source = DAILY_SQL.replace('__ref("parsed")', '__source("events")')
    project.model("daily", from_source, BY_DAY)
    # This one has no count that would show a part of a day to be missing.
    floats = from_source.replace("count()::UInt64 AS events,", "").replace("::UInt64", "::Float64")
    project.model("floats", floats, BY_DAY)
    ledger.start()
    for name in ("daily", "floats"):
        project.edit(f"pipelines/pl__main/{name}.sql", "sum(amount)", "(sum(amount) * 10)")
    ledger.apply("--changed", "--keep-history")
    for name in ("daily", "floats"):
        totals = project.rows(f"SELECT sum(total) FROM tbl__{name} GROUP BY day ORDER BY day")
        assert totals == [(24,)] * 7 + [(240,)] * 3
    project.edit(DAILY, "toDate(_replay_timestamp, 'UTC')", "toMonday(_replay_timestamp)")
    assert "`day` is computed in another way" in project.build("--changed", "--keep-history", code=1)


@pytest.mark.slow
def test_a_replacing_table_keeps_each_key_s_last_row_wherever_its_time_lies(project):
    ledger = Ledger(project)
    project.model("latest", PARSED_FROM_TABLE, 'engine "ReplacingMergeTree()", order_by ["key"]')
    ledger.start()
    # The last row of key 2 is older than the range, and that of key 3 is newer.
    ledger.send([170, 400])
    winners = "SELECT key, id FROM tbl__latest FINAL ORDER BY key"
    before = project.rows(winners)
    project.edit("pipelines/pl__main/latest.sql", "amount::UInt64", "(amount * 10)::UInt64")
    ledger.apply("--changed", "--keep-history", "--start-time", hour(200), "--end-time", hour(300))
    assert project.rows(winners) == before
    assert project.rows("SELECT key FROM tbl__latest FINAL WHERE amount = 1 ORDER BY key") == [(2,), (3,)]
    ledger.expire(237)
    ledger.apply("--select", "latest", "--keep-history")
    assert project.rows(winners) == before


def test_a_time_column_is_named_where_there_are_several_or_none(ledger):
    project = ledger.project
    project.edit(PARSED, "SELECT ", "SELECT toDate(at)::Date AS day, ")
    project.edit(PARSED, BY_ID, f'{BY_ID}, columns (day (backfill "toDate(_replay_timestamp)"))')
    assert "several times to split its rows by: `day`, `_replay_timestamp`" in project.build(
        "--keep-history", code=1
    )
    project.edit(PARSED, BY_ID, f"{BY_ID}, time_column day")
    assert "recomputes day from 2026-03-08" in lines(ledger.apply("--keep-history"))["parsed"]
    ledger.assert_whole()

    project.model("timeless", 'SELECT id::UInt64 AS id FROM __source("events")', BY_ID)
    ledger.apply("--changed")
    ledger.expire(200)
    assert "only --forward-only can keep them" in project.build("-s", "timeless", "--keep-history", code=1)
    assert "has no time" in project.build("-s", "timeless", "--keep-history", "--start-time=-1d", code=1)


@pytest.mark.slow
def test_verify_prints_the_range_that_repairs_a_difference(ledger):
    project = ledger.project
    project.execute("DELETE FROM tbl__parsed WHERE id = 200")
    repair = project.json("verify", "--select", "parsed", code=1)["models"][0]["repair"]
    assert repair[3:] == ["--keep-history", "--start-time", hour(200), "--end-time", "2026-03-09T08:00:01"]
    assert " ".join(repair) in project.run("verify", code=1).output
    ledger.apply(*repair[1:])
    ledger.assert_whole()

    project.execute("INSERT INTO tbl__parsed SELECT * FROM tbl__parsed WHERE id = 210")
    repair = project.json("verify", "--select", "parsed", code=1)["models"][0]["repair"]
    assert "holds 1 row" in project.build(*repair[1:], code=1)
    ledger.apply(*repair[1:], "--allow-history-loss")
    ledger.assert_whole()
    project.run("verify")


def test_a_table_written_by_hand_is_taken_over_with_its_history(project):
    ledger = Ledger(project)
    ledger.send(range(FIRST_HELD, EVENTS))
    project.execute(f"""CREATE TABLE tbl__parsed ENGINE = MergeTree ORDER BY tuple() AS
        SELECT 1000 + number AS id, 0::UInt8 AS key, 1::UInt32 AS amount,
            parseDateTime64BestEffort('{hour(0)}Z') + INTERVAL number HOUR AS _replay_timestamp
        FROM numbers(200)""")
    assert "--keep-history" in project.build("--take-over", code=1)
    ledger.apply("--take-over", "--keep-history")
    ledger.events = EVENTS
    ledger.assert_whole()


@pytest.mark.slow
def test_a_bounded_replay_covers_an_aggregate(project):
    ledger = Ledger(project, virtual=True).start()
    ledger.scale(10)
    plan = ledger.apply("--start-time", hour(180))
    assert "recomputes day from 2026-03-08 00:00:00 UTC on" in lines(plan)["daily"]
    assert ledger.amounts() == {1: (0, 179), 10: (180, 239)}
    ledger.assert_whole()


@pytest.mark.slow
def test_a_deployment_that_would_lose_history_is_staged_again_to_keep_it(staged_ledger):
    shop = Shop(staged_ledger.project)
    staged_ledger.scale(10)
    lossy, kept = shop.stage(), shop.stage("--keep-history")
    assert "would lose the history" in shop.promote(lossy, code=1)
    active = shop.project.json("status")["models"][0]["deployment"]
    shop.project.execute(f"INSERT INTO tbl__parsed__{active} VALUES (999, 0, 1, '2020-01-01')")
    assert "holds 1 row that its next table lacks" in shop.promote(kept, code=1)
