"""A bounded replay copies older rows and recomputes the window, with no gap or overlap at the cut."""

import pytest

from tests.deployments.shop import PARSED, Shop
from tests.harness.traffic import traffic

REPLACING = 'engine "ReplacingMergeTree()", order_by ["key"]'


@pytest.fixture
def aged(unbuilt):
    """60 events from three days ago, 30 from five hours ago and 10 from now."""
    unbuilt.send_old(60, hours=72)
    unbuilt.send_old(30, hours=5)
    unbuilt.project.send(10)
    unbuilt.policy(non_breaking="bounded-1d")
    unbuilt.first = unbuilt.release()
    return unbuilt


def recomputed(shop, deployment):
    return shop.project.value(f"SELECT countIf(doubled > 0) FROM tbl__parsed__{deployment}")


def test_the_plan_gives_each_model_its_policy_and_the_reason(aged):
    aged.add_column()
    assert aged.replays() == {
        "parsed": "bounded-1d: non-breaking change; older rows are copied from the active table, "
        "and get defaults in doubled",
        "totals": "full: bounded_replay_fallback, because an aggregate cannot be split by time",
    }
    assert "replay bounded-1d: non-breaking change" in aged.project.run("plan").output
    assert set(aged.replays("--full-refresh").values()) == {"full: --full-refresh"}
    assert aged.replays("--start-time", "2020-01-01")["parsed"].startswith("from 2020-01-01 00:00:00 UTC")
    aged.project.edit(PARSED, "key::UInt64", "(key + 0)::UInt64")
    assert aged.replays() == {
        "parsed": "full: breaking change",
        "totals": "full: breaking change upstream, in parsed",
    }


def test_history_outlives_the_source_while_late_and_new_rows_arrive(aged):
    project = aged.project
    project.execute("ALTER TABLE incoming DELETE WHERE id < 60 SETTINGS mutations_sync = 1")
    aged.add_column()

    def write():
        aged.send_old(3, hours=48)
        aged.send_old(3, hours=24)
        project.send(3)

    with traffic(project, write=write, pause=0.1):
        aged.release()
    assert project.rows("SELECT count(), uniqExact(id) FROM tbl__parsed") == [(project.sent, project.sent)]
    assert project.value("SELECT events FROM view__report") == project.sent
    assert project.rows("SELECT count(), min(id) FROM tbl__parsed WHERE id < 100 AND doubled > 0") == [
        (40, 60)
    ]


def test_rows_on_either_side_of_the_very_cut_count_once(unbuilt):
    project = unbuilt.project
    project.execute("""INSERT INTO incoming SELECT number, number % 7, number % 100, 0,
        toDateTime64('2026-01-01 00:00:00', 3, 'UTC') + toIntervalMillisecond(number - 5) FROM numbers(12)""")
    project.sent = 12
    unbuilt.release()
    unbuilt.add_column()
    second = unbuilt.stage("--start-time", "2026-01-01")
    unbuilt.assert_exact(second)
    assert recomputed(unbuilt, second) == 7


@pytest.mark.slow
def test_full_refresh_and_start_time_override_the_policy(aged):
    aged.add_column()
    for arguments, rows in [((), 40), (["--full-refresh"], 100), (["--start-time=-1h"], 10)]:
        deployment = aged.stage(*arguments)
        aged.assert_exact(deployment)
        assert recomputed(aged, deployment) == rows


def test_a_change_to_the_query_alone_applies_to_the_window(aged):
    aged.policy(breaking="bounded-1d")
    aged.project.edit(PARSED, "amount::UInt64", "(amount + 1000)::UInt64")
    aged.release()
    assert aged.project.rows("SELECT count(), countIf(amount >= 1000) FROM tbl__parsed") == [(100, 40)]
    assert aged.project.value("SELECT total FROM view__report") == sum(range(100)) + 40_000


@pytest.mark.long
def test_a_model_below_a_shared_or_a_staged_parent_is_bounded_too(aged):
    project = aged.project
    child = (
        'SELECT id::UInt64 AS id, _replay_timestamp::DateTime64(3) AS _replay_timestamp FROM __ref("parsed")'
    )
    project.model("child", child)
    aged.release()
    for column in ("alone", "with_parent"):
        project.edit("pipelines/pl__main/child.sql", "SELECT ", f"SELECT 1::UInt8 AS {column}, ")
        if column == "with_parent":
            aged.add_column()
        with traffic(project, pause=0.2):
            aged.release()
        counts = project.rows(f"SELECT count(), uniqExact(id), countIf({column} = 0) FROM tbl__child")
        assert counts == [(project.sent, project.sent, 60)]


def test_without_history_the_fallback_replays_only_the_window_and_is_not_ready(aged):
    aged.policy(non_breaking="bounded-1d", fallback="bounded_without_history")
    aged.add_column()
    assert "without older rows" in aged.replays()["totals"]
    second = aged.stage()
    assert aged.project.value(f"SELECT count() FROM tbl__parsed__{second}") == 100
    assert aged.project.value(f"SELECT events FROM view__report__{second}") == 40
    assert "totals would lose the history of 60 source rows" in aged.promote(second, code=1)


def test_history_that_cannot_be_copied_is_replayed_in_full(aged):
    project = aged.project
    aged.policy("bounded-1d", "bounded-1d")
    original = (project.root / PARSED).read_text()
    expiring = ', ttl "day + INTERVAL 9 DAY");\nSELECT at::Date AS day, '
    for old, new, obstacle in [
        ("key::UInt64", "key::UInt32", "a column changed type"),
        ("_replay_timestamp::Date", "toStartOfHour(at)::Date", "does not carry the source's"),
        ('order_by ["id"]', REPLACING, "with the engine MergeTree and ReplacingMergeTree"),
        (");\n\nSELECT ", expiring, "TTL reads the new column day"),
    ]:
        project.write(PARSED, original.replace(old, new))
        replay = aged.replays()["parsed"]
        assert replay.startswith("full: bounded_replay_fallback") and obstacle in replay


def test_a_replacing_table_keeps_its_latest_rows_unless_its_key_changes(unbuilt):
    project = unbuilt.project
    project.edit(PARSED, 'order_by ["id"]', REPLACING)
    unbuilt.policy("bounded-1d", "bounded-1d")
    unbuilt.send_old(7, hours=72)
    unbuilt.release()
    project.send(3)
    unbuilt.add_column()
    unbuilt.release()
    latest = project.rows("SELECT id, doubled > 0 FROM tbl__parsed ORDER BY id")
    assert latest == [(number, number >= 7) for number in range(3, 10)]
    project.edit(PARSED, '["key"]', '["id"]')
    assert "merged its rows by another key" in unbuilt.replays()["parsed"]


def test_the_cut_moves_past_rows_that_the_source_has_lost(aged):
    project = aged.project
    project.execute("ALTER TABLE incoming DELETE WHERE id < 75 SETTINGS mutations_sync = 1")
    aged.add_column()
    assert "the cut is moved to" in aged.replays()["parsed"]
    assert [replay["rows"] for replay in project.json("plan")["replays"]] == [10]
    second = aged.release()
    assert project.value("SELECT events FROM view__report") == 100
    assert recomputed(aged, second) == 10
    asked = aged.stage("--start-time=-1d")
    assert "parsed would lose the history of 15 source rows" in aged.command("audit", asked, code=1)


def test_the_cut_keeps_clear_of_the_ttl_of_the_source(project):
    project.adopted_source(engine="MergeTree ORDER BY id TTL toDateTime(at) + INTERVAL 1 DAY")
    shop = Shop(project.with_stream(adopted=True, virtual=True))
    shop.policy(non_breaking="bounded-1d")
    shop.send_old(5, hours=23)
    project.send(4)
    shop.release()
    shop.add_column()
    second = shop.stage()
    shop.assert_exact(second)
    assert recomputed(shop, second) == 4
