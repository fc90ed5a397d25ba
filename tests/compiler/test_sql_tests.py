import pytest

from streambuild.catalog import Column

EVENTS = """__source__events AS (SELECT 'u1' AS kafka_key, '{"n": 2}' AS kafka_value)"""
USERS = "__ref__users AS (SELECT 'u1' AS user_id, 'pro' AS tier)"


@pytest.fixture
def shop(project):
    project.users().model(
        "orders",
        "WITH base AS (SELECT * FROM __source('events'))\n"
        "SELECT kafka_key::String, JSONExtractInt(kafka_value, 'n')::UInt8 AS n,\n"
        "toUnixTimestamp(_replay_timestamp)::UInt32 AS at, _replay_offset::Int32 FROM base -- the end",
    )
    return project.model(
        "tiers",
        "SELECT u.tier::String AS tier, sum(tbl__orders.n)::UInt32 AS n FROM __ref('orders')\n"
        "LEFT JOIN __ref('users', ref_type='reference') u FINAL ON kafka_key = u.user_id\n"
        "GROUP BY tier SETTINGS max_threads = 1;",
    )


def written(project, ctes, header=""):
    return project.write("tests/deep/check.sql", f"TEST ({header});\nWITH {ctes}\nSELECT 1")


def test_a_chain_of_real_models_runs_on_mocks(shop, engine):
    (test,) = written(shop, f"{EVENTS}, {USERS}, __expected__tiers AS (SELECT 2 AS n)").compile().tests
    (case,) = test.cases
    assert (test.name, test.file, test.line, test.models) == ("check", "tests/deep/check.sql", 1, ("tiers",))
    assert case.columns == (Column("tier", "String"), Column("n", "UInt32"))
    assert (engine(case.actual), engine(case.expected)) == ([["pro", 2]], [[2]])


def test_a_source_may_be_read_and_mocked_as_a_ref(shop, engine):
    shop.table("keys", '__ref("events")')
    ctes = f"{EVENTS.replace('__source__', '__ref__')}, __expected__keys AS (SELECT 'u1' AS kafka_key)"
    (test,) = written(shop, ctes).compile().tests
    assert engine(test.cases[0].actual) == [["u1"]]


@pytest.mark.parametrize(
    ("mock", "rows"),
    [
        ("SELECT 'k' AS kafka_key", [["k", 0, 0, 0]]),
        ("SELECT 7 AS kafka_offset, toDateTime(9) AS kafka_timestamp", [["", 0, 9, 7]]),
        (
            "SELECT * FROM values('kafka_key String, kafka_error String', ('a', ''), ('b', 'x'))",
            [["a", 0, 0, 0]],
        ),
        ("SELECT * FROM base", [["helped", 0, 0, 0]]),
    ],
)
def test_a_kafka_mock_gets_the_columns_that_it_omits(shop, engine, mock, rows):
    helpers = "'helped' AS word, base AS (SELECT word AS kafka_key)"
    written(shop, f"{helpers}, __source__events AS ({mock}), __expected__orders AS (SELECT 0 AS n)")
    assert engine(shop.compile().tests[0].cases[0].actual) == rows


def test_a_model_mock_takes_the_model_s_types(shop, engine):
    ctes = f"__ref__orders AS (SELECT '3' AS n), {USERS}, __expected__tiers AS (SELECT 3 AS n)"
    assert engine(written(shop, ctes).compile().tests[0].cases[0].actual) == [["", 3]]


def test_an_adopted_mock_offers_its_roles(project, engine):
    project.model("old", "SELECT toYear(_replay_timestamp)::UInt16 AS y FROM __source('legacy')")
    ctes = "__source__legacy AS (SELECT toDate('2020-05-05') AS created_at), __expected__old AS (SELECT 1 y)"
    assert engine(written(project, ctes).compile().tests[0].cases[0].actual) == [[2020]]


def test_assertions_read_real_models_and_mocks(shop, engine):
    ctes = (
        f"{EVENTS}, small AS (SELECT n FROM __ref('orders') FINAL WHERE n < 5),"
        "__assert__big AS (SELECT * FROM small), __assert__keyed AS (SELECT 1 FROM __source__events WHERE 0)"
    )
    (test,) = written(shop, ctes).compile().tests
    assert test.models == ("orders",)
    assert {case.name: engine(case.sql) for case in test.cases} == {"big": [[2]], "keyed": []}


def test_macro_tests_and_several_blocks(shop, engine):
    shop.write("macros/m.py", "def twice(x):\n    return f'{x} * 2'\n")
    block = "WITH __macro_actual__ AS (SELECT @twice(2) AS x), __macro_expected__ AS (SELECT 4 AS x) SELECT 1"
    shop.write("tests/m.sql", f'TEST (name "a", mode macro); {block}\ntest (name b mode macro) {block};')
    first, second = shop.compile().tests
    assert (first.name, second.name, second.line) == ("a", "b", 2)
    assert engine(second.cases[0].actual) == engine(second.cases[0].expected) == [[4]]


def test_a_test_of_a_disabled_model_is_left_out(shop):
    shop.table("off", header="enabled false")
    assert written(shop, f"{EVENTS}, __expected__off AS (SELECT 1 AS x)").compile().tests == ()


@pytest.mark.parametrize(
    ("header", "ctes", "expected"),
    [
        ("", EVENTS, "checks nothing"),
        ("", f"{EVENTS}, __expected__tiers AS (SELECT 1 AS n)", "`signups`, which has no mock"),
        ("", f"{EVENTS}, __expected__order AS (SELECT 1 AS n)", "Did you mean `orders`?"),
        ("", f"{EVENTS}, __expect__orders AS (SELECT 1 AS n)", "Did you mean `__expected__orders`?"),
        ("", f"{EVENTS}, __expected__orders AS (SELECT 1 AS kafkakey)", "Did you mean `kafka_key`?"),
        ("", f"{USERS}, __expected__users AS (SELECT 1 AS tier)", "both mocked and expected"),
        ("", f"{USERS}, {USERS}", "Two CTEs"),
        ("", "__expected__events AS (SELECT 1 AS n)", "is a source"),
        ("", f"{EVENTS}, {EVENTS.replace('__source__', '__ref__')}", "mocked twice"),
        (
            "",
            "__ref__users AS (FROM __ref('users') SELECT *), __assert__a AS (SELECT __ref('users'))",
            "itself",
        ),
        ("", "__macro_actual__ AS (SELECT 1)", "mode macro"),
        ("mode macro", "__macro_actual__ AS (SELECT 1)", "needs a CTE named `__macro_expected__`"),
        ("", f"{EVENTS} SELECT 2 UNION ALL", "closing `SELECT 1`"),
    ],
)
def test_mistakes(shop, header, ctes, expected):
    assert expected in str(written(shop, ctes, header).error())
