"""Kept history in tables of other engines, types and time zones."""

import pytest

from streambuild.sql.conversions import converted
from streambuild.warehouse.failures import ServerError
from tests.harness.project import PARSED_FROM_TABLE
from tests.history.ledger import BY_DAY, BY_ID, EVENTS, Ledger, hour, lines

HOURLY = """SELECT toStartOfHour(at)::DateTime('Asia/Tokyo') AS hour, count()::UInt64 AS events,
    sum(amount * 1)::UInt64 AS total FROM __source("events") GROUP BY hour"""
LOCAL_DAYS = """SELECT toDate(hour)::Date AS day, sum(events)::UInt64 AS events, sum(total)::UInt64 AS total
    FROM __ref("hourly") GROUP BY day"""
STATES = """SELECT toMonday(at)::Date AS week,
    uniqExactState(id)::AggregateFunction(uniqExact, UInt64) AS ids,
    max(amount * 1)::SimpleAggregateFunction(max, UInt64) AS most FROM __source("events") GROUP BY week"""
ODD = """SELECT id::UInt64 AS id, if(id % 10 = 0, NULL, at)::Nullable(DateTime) AS `seen at`,
    (amount * 1)::UInt64 AS `a'b` FROM __source("events")"""


@pytest.mark.slow
def test_aggregates_of_aggregates_states_and_null_times(project):
    ledger = Ledger(project)
    project.model("hourly", HOURLY, 'engine "SummingMergeTree()", order_by ["hour"]')
    project.model("local_days", LOCAL_DAYS, BY_DAY)
    project.model("states", STATES, 'engine "AggregatingMergeTree()", order_by ["week"]')
    project.model("odd", ODD, BY_ID)
    ledger.start()
    for name in ("hourly", "states", "odd"):
        project.edit(f"pipelines/pl__main/{name}.sql", "* 1", "* 10")

    def days(table, day):
        return project.rows(f"SELECT {day} AS d, sum(events), sum(total) FROM {table} GROUP BY d ORDER BY d")

    ledger.apply("--select", "hourly", "--keep-history", "--start-time", hour(180), "--end-time", hour(184))
    assert days("tbl__local_days", "day") == days("tbl__hourly", "toDate(hour)")
    assert project.value("SELECT sum(total) FROM tbl__local_days") == EVENTS + 4 * 9
    ledger.apply("--keep-history")
    assert days("tbl__local_days", "day") == days("tbl__hourly", "toDate(hour)")
    assert project.value("SELECT sum(total) FROM tbl__local_days") == 156 + 840
    weeks = project.rows("SELECT uniqExactMerge(ids), max(most) FROM tbl__states GROUP BY week ORDER BY week")
    assert weeks == [(24, 1), (168, 1), (48, 10)]
    assert project.rows("SELECT count(), countIf(`a'b` = 10) FROM tbl__odd") == [(EVENTS, 76)]
    project.run("verify")

    project.model("weekly", LOCAL_DAYS.replace("toDate(", "toMonday("), BY_DAY)
    ledger.apply("--changed")
    assert project.value("SELECT sum(events) FROM tbl__weekly") == EVENTS
    project.run("verify")


def test_the_range_keeps_clear_of_the_source_s_ttl(project):
    project.adopted_source(engine="MergeTree ORDER BY id TTL toDateTime(at) + INTERVAL 2 DAY")
    project.with_stream(adopted=True).build()
    ages = "SELECT number, 0, 1, 0, now64(3) - INTERVAL number HOUR - INTERVAL 30 MINUTE FROM numbers(100)"
    project.execute(f"INSERT INTO incoming {ages}")
    project.execute("OPTIMIZE TABLE incoming FINAL")
    project.model("parsed", PARSED_FROM_TABLE.replace("amount::", "(amount * 10)::"), BY_ID)
    assert lines(project.json("build", "--auto-approve", "--keep-history")["plan"])["parsed"].startswith(
        "keeps 58"
    )
    assert project.rows("SELECT events, total FROM view__report") == [(100, 58 + 420)]


@pytest.mark.parametrize(
    ("old", "new", "value", "kept"),
    [
        ("UInt8", "Nullable(Int16)", "200", 200),
        ("Int8", "UInt64", "-1", None),
        ("Nullable(UInt8)", "UInt8", "NULL", None),
        ("Nullable(String)", "String", "NULL", None),
        ("String", "LowCardinality(String)", "'a'", "a"),
        ("String", "Date", "'never'", None),
        ("Float64", "Float32", "0.5", 0.5),
        ("Float64", "UInt8", "0.5", None),
        ("Decimal(9, 2)", "Decimal(9, 1)", "1.25", None),
        ("Array(UInt16)", "Array(UInt8)", "[300]", None),
        ("DateTime('UTC')", "DateTime('Asia/Tokyo')", "'2026-01-01 00:00:00'", "2026-01-01 09:00:00"),
        ("DateTime", "DateTime64(3)", "'2026-01-01 00:00:00'", "2026-01-01 00:00:00.000"),
    ],
)
def test_a_kept_value_converts_exactly_or_not_at_all(client, old, new, value, kept):
    select = f"SELECT {converted('x', new, old, 'x')} FROM (SELECT materialize(CAST({value} AS {old})) AS x)"
    if kept is None:
        with pytest.raises(ServerError):
            client.value(select)
    else:
        assert client.value(select) == kept


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ((BY_ID, 'engine "Memory"'), "no snapshot can be taken of a Memory table"),
        (('"events"', '"others"'), "they came from events, and it now reads others"),
    ],
)
def test_rows_that_cannot_be_kept_refuse_the_build(built, edit, said):
    built.adopted_source("others", table="others")
    built.edit("pipelines/pl__main/parsed.sql", *edit)
    assert said in built.build("--forward-only", code=1)
