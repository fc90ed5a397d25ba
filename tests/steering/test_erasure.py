"""`erase` removes a person's rows, and later builds neither bring them back nor mourn them."""

import pytest

from tests.harness.kills import kill_points
from tests.harness.project import KEYS, Project, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.history.ledger import DAILY, EVENTS, Ledger, hour

APPROVED = ("--confirm", "ERASE", "--auto-approve")
BY_AMOUNT = """
    SELECT (amount % 2)::UInt8 AS odd, count()::UInt64 AS events, sum(amount)::UInt64 AS total
    FROM __ref("parsed") GROUP BY odd"""
KEY = {"key": "JSONExtractUInt(kafka_value, 'key')"}


def with_people(project, **options):
    """`key` is the person. `halves` and `amounts` do not have that column."""
    project.with_stream(**options)
    project.model("halves", BY_AMOUNT, 'engine "SummingMergeTree()", order_by ["odd"]')
    project.model("amounts", 'SELECT amount::UInt64 AS amount FROM __ref("parsed")', 'order_by ["amount"]')
    if project.adopted:
        project.edit(
            "sources/events.yml", "kind: stream_table", "kind: stream_table, identifiers: {key: key}"
        )
    else:
        project.kafka_source(identifiers=KEY)
    return project


def assert_rebuilds_quietly(project):
    """No gate closes, and the tables that have the column stay as they are."""
    assert project.json("verify")["passed"]
    before = project.total("SELECT sum(id) FROM tbl__parsed")
    rows = project.total("SELECT count() FROM tbl__parsed")
    assert project.total("SELECT sum(events) FROM tbl__totals") == rows
    assert "warning" not in project.build("--select", "source:events")
    assert project.total("SELECT sum(id) FROM tbl__parsed") == before
    assert project.total("SELECT sum(events) FROM tbl__halves") == rows
    assert {model["outcome"] for model in project.json("verify")["models"]} <= {"matches", "unjudged"}
    project.assert_tidy()


@pytest.mark.slow
def test_a_person_goes_from_landed_live_staged_and_retained_tables(project):
    person = 987654321
    with_people(project, virtual=True)

    def stage():
        return project.json("build", "--select", "source:events", "--auto-approve")["plan"]["deployment_id"]

    def holders():
        tables = project.rows("""SELECT table FROM system.columns WHERE database = currentDatabase()
            AND name = 'key' AND match(table, '^tbl__.*Z_')""")
        return [
            name for (name,) in tables if project.value(f"SELECT count() FROM {name} WHERE key = {person}")
        ]

    project.run("deployment", "promote", stage(), "--auto-approve")
    project.send(20)
    project.produce([{"id": 1000 + n, "key": person, "amount": n} for n in range(3)] + ["{broken:1}"])
    wait_until(lambda: project.value("SELECT count() FROM raw__events") == 24)
    # One message is delivered again.
    project.execute("""INSERT INTO raw__events SELECT * REPLACE (now64(3) AS _replay_landed_at)
        FROM raw__events WHERE JSONExtractUInt(kafka_value, 'id') = 5""")
    project.run("deployment", "promote", stage(), "--auto-approve")
    staged = stage()
    assert len(holders()) == 6

    assert "Did you mean `key`" in project.run("erase", "keys=1", code=1).output
    assert "--confirm ERASE" in project.run("erase", f"key={person}", "--auto-approve", code=1).output
    project.kafka_source(identifiers={"key": "kafka_key"})
    assert "A rebuild would bring 3 rows" in project.run("erase", f"key={person}", *APPROVED, code=1).output
    project.kafka_source(identifiers={"key": "nowhere"})
    assert "sources/events.yml" in project.run("erase", f"key={person}", *APPROVED, code=1).output
    project.kafka_source(identifiers=KEY)
    assert project.json("erase", "key=x' OR 1 --", *APPROVED)["plan"]["empty"]

    done = project.json("erase", f"key={person}", *APPROVED)
    out_of_reach = "\n".join(done["plan"]["warnings"])
    for named in (
        "tbl__halves",
        "tbl__amounts",
        f"the topic {project.topic}",
        "1 message that did not decode",
    ):
        assert named in out_of_reach
    assert holders() == [] and project.value("SELECT count() FROM raw__events") == 22
    traces = ("_streambuild_runs", "system.mutations", "system.tables WHERE database = currentDatabase()")
    assert str(person) not in str([done, *(project.rows(f"SELECT * FROM {table}") for table in traces)])
    assert project.json("verify")["passed"] and project.value("SELECT sum(events) FROM tbl__halves") == 23
    project.run("deployment", "promote", staged, "--auto-approve")
    project.run("deployment", "promote", stage(), "--auto-approve")
    project.assert_exact()
    assert holders() == [] and project.value("SELECT sum(events) FROM tbl__halves") == 20


@pytest.mark.slow
def test_an_adopted_table_keeps_its_rows_and_builds_leave_them_out(project):
    with_people(project, adopted=True).build()
    project.send(10 * KEYS)
    plan = project.run("erase", "key=3", "key=4", *APPROVED).output
    assert "incoming is adopted" in plan and "leave 20 rows out of every build" in plan
    assert project.value("SELECT count() FROM incoming") == 70
    assert project.value("SELECT countIf(key IN (3, 4)) FROM tbl__parsed") == 0
    # Rows beyond what the erasure explains are still history.
    project.execute("INSERT INTO tbl__amounts SETTINGS async_insert = 0 VALUES (1)")
    assert "1 row that" in project.build("--select", "amounts", code=1)
    assert not project.json("verify", code=1)["passed"]
    project.build("--select", "amounts", "--allow-history-loss")
    # The person's later rows count, and the owner's deletion loses nothing.
    project.send(KEYS)
    project.execute("ALTER TABLE incoming DELETE WHERE key = 4 AND id < 70 SETTINGS mutations_sync = 2")
    assert_rebuilds_quietly(project)
    assert project.value("SELECT countIf(key IN (3, 4)) FROM tbl__parsed") == 2


@pytest.mark.slow
def test_tables_that_outlast_their_source_are_erased_and_can_still_keep_their_rows(project):
    ledger = Ledger(project)
    project.edit("sources/events.yml", "kind: stream_table", "kind: stream_table, identifiers: {key: key}")
    ledger.start()
    project.run("erase", "key=3", *APPROVED)
    others = sum(number % KEYS != 3 for number in range(EVENTS))
    counts = "SELECT (SELECT count() FROM tbl__parsed), (SELECT sum(events) FROM tbl__daily)"
    assert project.rows(counts) == [(others, EVENTS)] and project.json("verify")["passed"]
    project.edit(DAILY, "sum(amount)", "sum(amount + 0)")
    project.build("--select", "daily", "--forward-only")
    project.build("--select", "parsed", "--keep-history", "--start-time", hour(216))
    assert project.rows(counts) == [(others, EVENTS - 3)] and project.json("verify")["passed"]
    project.build("--select", "daily")
    assert project.rows(counts) == [(others, others)] and project.json("verify")["passed"]
    # The history that the source had lost before is still guarded.
    assert "--allow-history-loss" in project.build("--select", "parsed", code=1)


@pytest.mark.long
def test_an_erasure_on_shards_is_whole_after_kills_under_traffic(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        with_people(project).build()
        project.wait_for_group()
        project.send(50)
        project.assert_exact()
        with traffic(project, reads=(), pause=0.2):
            kills = list(kill_points(project, "erase", "key=3", *APPROVED, step=17, first=32))
        project.wait_for_commits()
        assert (
            len(kills) > 1 and project.total("SELECT count() FROM tbl__parsed WHERE key = 3 AND id < 50") == 0
        )
        others = sum(event(number)["key"] != 3 for number in range(project.sent))
        assert project.total("SELECT countIf(key != 3) FROM tbl__parsed") == others
        assert_rebuilds_quietly(project)


@pytest.mark.only_on_kafka
def test_a_table_that_a_reset_set_aside_is_erased_and_a_seek_back_brings_nothing_back(project):
    with_people(project).build()
    project.send(5 * KEYS)
    project.assert_exact()
    project.kafka_source(identifiers=KEY, consumer_group="anew")
    project.run("source", "reset", "events", "--confirm", "events", "--auto-approve")
    wait_until(lambda: project.value("SELECT count() FROM tbl__parsed") == 70)
    project.run("erase", "key=3", *APPROVED)
    landed = f"SELECT countIf({KEY['key']} = 3), count() FROM merge(currentDatabase(), '^raw__')"
    assert project.rows(landed) == [(0, 60)]
    project.run("source", "seek", "events", "--to", "earliest", "--confirm", "events", "--auto-approve")
    project.wait_for_commits()
    assert project.rows(landed) == [(0, 60)]
    project.build("--select", "source:events")
    assert project.rows("SELECT countIf(key = 3), count() FROM tbl__parsed") == [(0, 30)]
    assert_rebuilds_quietly(project)
