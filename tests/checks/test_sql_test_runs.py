import shutil

import pytest

from tests.harness.servers import REPOSITORY

ORDERS = """
    SELECT JSONExtractUInt(kafka_value, 'id')::UInt8 AS id,
        nullIf(JSONExtractString(kafka_value, 'note'), '')::Nullable(String) AS note,
        JSONExtractString(kafka_value, 'price')::Decimal(18, 2) AS price,
        toDate('2026-03-02')::Date AS day,
        'x'::LowCardinality(String) AS kind,
        [id]::Array(UInt8) AS ids, toDateTime(3600, 'Asia/Tokyo')::DateTime AS at
    FROM __source("events")"""
MOCK = """__source__events AS (SELECT arrayJoin([
    '{"id": 0, "price": "0.29"}', '{"id": 0, "price": "0.29"}', '{"id": 2, "price": "5", "note": "NULL"}'
]) AS kafka_value)"""


@pytest.fixture
def shop(project):
    project.kafka_source()
    project.model("orders", ORDERS, 'order_by ["id"]')
    return project


def write_test(project, *ctes, name="orders"):
    project.write(f"tests/{name}.sql", "TEST ();\nWITH " + ",\n".join([*ctes, MOCK]) + "\nSELECT 1")


def outcome_of(project, expected, model="orders"):
    write_test(project, f"__expected__{model} AS ({expected})")
    return project.json("test", code=None)["tests"][0]["cases"][0]


@pytest.mark.parametrize(
    ("expected", "outcome"),
    [
        ("SELECT arrayJoin([2, 0, 0]) AS id", "passed"),
        ("SELECT arrayJoin([2, 0]) AS id", "failed"),
        ("SELECT arrayJoin([2, 0, 0, 0]) AS id", "failed"),
        ("SELECT arrayJoin([2, 256, 0]) AS id", "failed"),
        ("SELECT arrayJoin([2, 0.5, 0]) AS id", "failed"),
        ("SELECT arrayJoin(['2', '0', '0']) AS id", "passed"),
        ("SELECT arrayJoin([NULL, NULL, 'NULL']) AS note", "passed"),
        ("SELECT arrayJoin([NULL, NULL, NULL]) AS note", "failed"),
        ("SELECT arrayJoin(['', '', 'NULL']) AS note", "failed"),
        ("SELECT arrayJoin([0.29, 0.29, 5]) AS price, '2026-03-02' AS day", "passed"),
        ("SELECT arrayJoin(['x', 'x', NULL]) AS kind", "failed"),
        ("SELECT arrayJoin([[0], [0], [2]]) AS ids", "passed"),
        ("SELECT toString(toDateTime(3600)) AS at FROM numbers(3)", "passed"),
        ("SELECT 1 AS id WHERE 0", "failed"),
        ("SELECT 'soon' AS day", "error"),
        ("SELECT * FROM (SELECT 1 AS idd)", "error"),
    ],
)
def test_rows_are_compared_as_multisets_in_the_models_types(shop, expected, outcome):
    assert outcome_of(shop, expected)["outcome"] == outcome


def test_a_failure_pairs_like_rows_and_marks_the_cell_that_differs(shop):
    rows = "SELECT 2 AS id, '5.01' AS price, 'NULL' AS note UNION ALL SELECT 0, '0.29', NULL"
    diff = outcome_of(shop, rows)["diff"]
    assert diff["missing"] == [{"values": ["2", "5.01", "NULL"], "copies": 1}]
    assert (diff["missing_count"], diff["unexpected_count"]) == (1, 2)
    assert [line.strip() for line in shop.run("test", code=1).stdout.splitlines()[:7]] == [
        "FAIL   orders  tests/orders.sql:1",
        "orders: 1 row missing (-), 2 rows not expected (+)",
        "id  price  note",
        '-  2   5.01   "NULL"',
        '+  2   5.00   "NULL"',
        "^",
        "+  0   0.29   NULL",
    ]


def test_a_long_diff_is_cut_but_counted(shop):
    diff = outcome_of(shop, "SELECT number + 10 AS id FROM numbers(100)")["diff"]
    assert (len(diff["missing"]), diff["missing_count"]) == (20, 100)
    assert "and 80 more" in shop.run("test", code=1).stdout


def test_states_are_compared_by_their_results_through_a_chain_of_models(shop):
    select = "SELECT day::Date AS day, uniqState(id)::AggregateFunction(uniq, UInt8) AS buyers"
    header = 'engine "AggregatingMergeTree()", order_by ["day"]'
    shop.model("daily", f'{select} FROM __ref("orders") GROUP BY day', header)
    assert outcome_of(shop, "SELECT 2 AS buyers", "daily")["outcome"] == "passed"
    assert outcome_of(shop, "SELECT 3 AS buyers", "daily")["diff"]["unexpected"][0]["values"] == ["2"]


def test_a_column_that_throws_fails_the_test_though_it_is_not_expected(shop):
    shop.edit("pipelines/pl__main/orders.sql", "toDate('2026-03-02')", "toDate(kafka_value)")
    assert outcome_of(shop, "SELECT arrayJoin([2, 0, 0]) AS id")["outcome"] == "error"


def test_an_unknown_name_is_shown_in_the_file_that_holds_it(shop):
    assert outcome_of(shop, "SELECT nonsense(1) AS id")["error"]["file"] == "tests/orders.sql"
    shop.edit("pipelines/pl__main/orders.sql", "[id]", "[idd]")
    error = outcome_of(shop, "SELECT 1 AS id")["error"]
    assert (error["file"], error["line"]) == ("pipelines/pl__main/orders.sql", 8)


def test_an_assertion_shows_its_rows_and_nothing_is_created(shop):
    write_test(shop, '__assert__cheap AS (SELECT id, price FROM __ref("orders") WHERE price > 1)')
    assert "The assertion cheap returned 1 row" in shop.run("test", code=1).stdout
    assert shop.client.value(f"EXISTS DATABASE {shop.database}") == 0


def test_macro_tests_compare_two_queries(shop):
    shop.write("macros/m.py", "def twice(x):\n    return f'2 * {x}'")
    body = "WITH __macro_actual__ AS (SELECT @twice(3) AS n), __macro_expected__ AS (SELECT {} AS n) SELECT 1"
    blocks = (f'TEST (name "is {n}", mode macro);\n{body.format(n)}' for n in (6, 7))
    shop.write("tests/m.sql", "\n".join(blocks))
    assert [test["outcome"] for test in shop.json("test", code=1)["tests"]] == ["passed", "failed"]


def test_paths_and_selectors_choose_tests(shop):
    shop.model("other", 'SELECT id::UInt8 AS id FROM __ref("orders")', 'order_by ["id"]')
    write_test(shop, "__expected__orders AS (SELECT 9 AS id)", name="a/failing")
    write_test(shop, "__expected__other AS (SELECT arrayJoin([0, 0, 2]) AS id)", name="b/passing")
    for arguments in (["tests/b"], [shop.root / "tests/b/passing.sql"], ["--select", "other"]):
        assert [test["name"] for test in shop.json("test", *arguments)["tests"]] == ["passing"]
    assert "Did you mean `tests/b/passing.sql`?" in shop.run("test", "tests/b/pasing.sql", code=1).stderr


def test_the_example_passes_with_no_server_and_leaves_none_running(project):
    ignored = shutil.ignore_patterns(".streambuild", "target", "streambuild_local.toml")
    shutil.copytree(REPOSITORY / "example_project", project.root, dirs_exist_ok=True, ignore=ignored)
    report = project.json("test", "--sandbox")
    assert report["passed"] and len(report["tests"]) >= 3
    assert not (project.root / ".streambuild").exists()
