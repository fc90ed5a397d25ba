"""Changes that replay nothing: every row stays, under its new columns, keys, name or mode."""

import pytest

from tests.deployments.shop import Shop
from tests.harness.interference import before
from tests.harness.project import PARSED_FROM_TABLE
from tests.harness.traffic import traffic
from tests.history.ledger import BY_ID, DAILY, EVENTS, PARSED, Ledger, lines

READS = ("SELECT count() FROM tbl__parsed", "SELECT events FROM view__report")


def under_traffic(ledger, reads=READS):
    return traffic(ledger.project, reads, lambda: ledger.send([3, 300]), pause=0.1)


def definition(project, table="tbl__parsed"):
    return project.value(f"SHOW CREATE TABLE {table}")


@pytest.mark.long
@pytest.mark.also_on_older
@pytest.mark.parametrize("virtual", [False, True], ids=["direct", "virtual"])
def test_a_column_is_added_forward_only(project, virtual):
    ledger = Ledger(project, virtual).start()
    child = project.tables()["tbl__daily"]
    project.edit(PARSED, "SELECT ", "SELECT (id + 1)::UInt64 AS next, ")
    with under_traffic(ledger):
        plan = ledger.apply("--forward-only")
    assert lines(plan)["parsed"].endswith("recomputes none; the new SQL applies from this build on")
    assert plan["replays"] == [] and "get their type's default in next" in plan["notes"][0]
    assert virtual or project.tables()["tbl__daily"] == child
    ledger.send([10**5])
    ledger.assert_whole()
    assert project.rows(f"SELECT max(next) FROM tbl__parsed WHERE id < {EVENTS}") == [(0,)]
    assert project.value("SELECT max(next) FROM tbl__parsed") == ledger.events
    parsed, daily, _ = project.json("verify")["models"]
    assert (parsed["outcome"], parsed["rows"], daily["outcome"]) == ("matches", 1, "matches")
    assert "The others were kept" in project.run("status").output


@pytest.mark.slow
def test_kept_rows_are_renamed_backfilled_and_converted_once(ledger):
    project = ledger.project
    sql = PARSED_FROM_TABLE.replace("key::UInt64 AS key", "key::UInt8 AS bucket, (id * 2)::UInt64 AS key")
    columns = 'bucket (renamed_from "key"), key (backfill "id * 2"), amount (backfill "amount + 4")'
    project.model("parsed", sql, f"{BY_ID}, history forward_only, columns ({columns})")
    assert "parsed.bucket narrows from UInt64 to UInt8" in ledger.apply("--changed")["warnings"][0]
    project.edit(PARSED, "SELECT ", "SELECT 0::UInt8 AS later, ")
    ledger.apply("--changed")
    assert project.rows("SELECT bucket, key, amount FROM tbl__parsed WHERE id = 10") == [(3, 20, 5)]

    tables, text = project.tables(), (project.root / PARSED).read_text()
    for old, new, message in [
        ("(id * 2)::UInt64", "(id * 2)::UInt8", "cannot be safely converted"),
        ("::DateTime64(3)", "::Date", "A kept value of _replay_timestamp does not fit Date"),
        ('"id * 2"', '"idd * 2"', "idd"),
    ]:
        project.write(PARSED, text.replace(old, new))
        assert message in project.build("--changed", code=1)
    assert project.tables() == tables


@pytest.mark.parametrize(
    ("header", "sql", "said"),
    [
        ('columns (bucket (renamed_from "kye"))', ("AS key", "AS bucket"), "which tbl__parsed does not have"),
        (
            'ttl "day + INTERVAL 1 DAY"',
            ("SELECT ", "SELECT at::Date AS day, "),
            "default would expire the kept",
        ),
        (
            "",
            ("AS _replay_timestamp", "AS seen"),
            "lose their values in _replay_timestamp. If one has only a new name",
        ),
        ('engine "ReplacingMergeTree()"', ("", ""), "will merge the kept rows of parsed that share (id)"),
    ],
)
def test_what_a_change_would_cost_is_said_first(built, header, sql, said):
    built.model("parsed", PARSED_FROM_TABLE.replace(*sql), f"{BY_ID}, {header}")
    assert said in built.run("plan", "--forward-only", code=None).output


@pytest.mark.long
@pytest.mark.also_on_older
def test_physical_design_changes_with_no_replay_and_no_gate(ledger):
    project = ledger.project
    child = project.tables()["tbl__daily"]
    design = """indexes (by_key "key TYPE bloom_filter GRANULARITY 1"),
        projections (by_amount "SELECT * ORDER BY amount"), settings (merge_with_ttl_timeout 60),
        columns (amount (codec "ZSTD(3)", description "It's in cents"))"""
    for header in (
        design,
        'primary_key ["id"], sample_by "id", columns (key (ttl "_replay_timestamp::Date + INTERVAL '
        '50 YEAR"))',
    ):
        project.model("parsed", PARSED_FROM_TABLE, f"{BY_ID}, {header}")
        with under_traffic(ledger):
            plan = ledger.apply("--changed")
        assert (plan["replays"], plan["warnings"], list(lines(plan))) == ([], [], ["parsed"])
        ledger.assert_whole()
        if header is design:
            assert "COMMENT 'It\\'s in cents' CODEC(ZSTD(3))" in definition(project)
            here = "database = currentDatabase() AND table = 'tbl__parsed'"
            assert (
                project.value(f"SELECT sum(rows) FROM system.projection_parts WHERE {here} AND active")
                == ledger.events
            )
            assert (
                project.value(f"SELECT data_compressed_bytes FROM system.data_skipping_indices WHERE {here}")
                > 0
            )
    assert "SAMPLE BY id" in definition(project) and "INDEX" not in definition(project).partition("ENGINE")[0]
    assert project.tables()["tbl__daily"] == child


def test_a_comment_is_written_in_place(built):
    tables = built.tables()
    built.edit(PARSED, BY_ID, f'{BY_ID}, columns (id (description "One event"))')
    built.edit(
        "pipelines/pl__main/report.sql", "kind view", 'kind view, columns (events (description "All"))'
    )
    built.build("--changed")
    assert built.tables() == tables and built.json("plan", "--changed")["empty"]
    assert "COMMENT 'One event'" in definition(built) and "COMMENT 'All'" in definition(built, "view__report")


def test_a_shorter_ttl_says_what_it_expires_and_a_longer_one_is_replayed(ledger):
    project = ledger.project
    days = project.value("SELECT dateDiff('day', toDate('2026-03-03'), toDate(now(), 'UTC'))")
    ttl = "ttl \"toDate(_replay_timestamp, 'UTC') + INTERVAL {} DAY\"".format
    project.model("parsed", PARSED_FROM_TABLE, f"{BY_ID}, {ttl(days)}")
    assert lines(ledger.apply("--changed")) == {
        "parsed": "keeps all 240 rows, and recomputes none; its new TTL expires 72 kept rows"
    }
    assert (
        project.value("SELECT count() FROM tbl__parsed"),
        project.value("SELECT * FROM view__report"),
    ) == (168, 240)
    assert "--allow-history-loss" in project.build("--select", "daily", code=1)
    project.edit(PARSED, ttl(days), ttl(days + 9))
    assert "--allow-history-loss" in project.build("--changed", code=1)


def test_new_keys_are_filled_from_the_table_itself(ledger):
    ledger.project.edit(PARSED, BY_ID, 'order_by ["key", "id"], partition_by "toDate(_replay_timestamp)"')
    with under_traffic(ledger):
        assert ledger.apply("--changed", "--forward-only")["replays"] == []
    ledger.assert_whole()
    assert "ORDER BY (key, id)" in definition(ledger.project)


def test_a_row_added_by_hand_meanwhile_is_not_dropped(built):
    built.edit(PARSED, BY_ID, f'{BY_ID}, columns (amount (codec "ZSTD"))')
    with before("__catcher__", lambda: built.execute("INSERT INTO tbl__parsed (id) VALUES (999)"), skip=2):
        assert "tbl__parsed holds 1 row" in built.build("--changed", code=1)


@pytest.mark.slow
@pytest.mark.parametrize("virtual", [False, True], ids=["direct", "virtual"])
def test_a_renamed_model_takes_over_its_table(project, virtual):
    ledger = Ledger(project, virtual).start()
    (project.root / PARSED).unlink()
    project.model("orders", PARSED_FROM_TABLE, BY_ID)
    project.edit(DAILY, '"parsed"', '"orders"')
    assert virtual or 'renamed_from "parsed"' in project.build("--prune", code=1)
    project.edit("pipelines/pl__main/orders.sql", BY_ID, f'{BY_ID}, renamed_from "parsed"')
    with under_traffic(ledger, READS[1:]):
        assert ledger.apply()["replays"] == []
    ledger.assert_whole("tbl__orders")
    assert {"tbl__parsed", "mv__parsed"}.isdisjoint(project.tables())
    assert [model["state"] for model in project.json("status")["models"]] == ["current"] * 3


@pytest.mark.long
@pytest.mark.also_on_older
def test_a_pipeline_moves_to_virtual_and_back_under_its_readers(ledger):
    project = ledger.project
    tables = set(project.tables())
    for mode in ("virtual", "direct"):
        ledger.set_mode(mode)
        assert "--select +daily" in project.build("--select", "daily", code=1)
        with under_traffic(ledger):
            assert ledger.apply()["replays"] == []
        ledger.assert_whole()
        assert ("mv__parsed" in project.tables()) == (mode == "direct")
        project.run("doctor")
    assert set(project.tables()) == tables


def test_a_move_drops_protected_tables_only_with_their_token(built):
    built.write("pipelines/pl__main/pipeline.toml", '[protection]\nconfirmation = "GO"')
    built.build("--changed")
    (built.root / "pipelines/pl__main").rename(built.root / "pipelines/pl__staged")
    built.write("pipelines/pl__staged/pipeline.toml", 'mode = "virtual"')
    promote = ("deployment", "promote", Shop(built).stage(), "--auto-approve")
    assert "--confirm GO" in built.run(*promote, code=1).output
    built.run(*promote, "--confirm", "GO")
    built.assert_exact()
