import re

import pytest

EVENTS = '__source("events")'
TEXT = "JSONExtractString(kafka_value, 'n')"
SUMMING, AGGREGATING, REPLACING = "SummingMergeTree()", "AggregatingMergeTree()", "ReplacingMergeTree()"


def check(project, body, expected, engine="MergeTree()"):
    warnings = project.model("m", body, f'engine "{engine}", order_by [k]').compile().warnings
    assert [expected in str(warning) and bool(warning.hint) for warning in warnings] == [True] * bool(
        expected
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (f"toInt64({TEXT})::Int64", "toInt64OrNull"),
        (f"parseDateTimeBestEffort(trim({TEXT}))::DateTime", "parseDateTimeBestEffortOrNull"),
        (f"{TEXT}::Decimal(9, 2)", "cast to Decimal"),
        (f"(1 + {TEXT}::Int8)::Int16", "cast to Int8"),
        (f"(1 + CAST({TEXT} AS Int8))::Int16", "cast to Int8"),
        ("CAST(kafka_key AS UUID)", "cast to UUID"),
        ("k::Date", "cast to Date"),
        (f"{TEXT}::Nullable(Enum8('a' = 1))", "cast to Enum8"),
        (f"{TEXT}::Nullable(Int8)", ""),
        (f"{TEXT}::LowCardinality(String)", ""),
        (f"toDecimal64OrZero({TEXT}, 2)::Decimal(18, 2)", ""),
        (f"length({TEXT})::UInt8", ""),
        ("toDate(JSONExtractInt(kafka_value, 'n'))::Date", ""),
        ("now()::DateTime", "_replay_timestamp"),
        ("generateUUIDv4()::UUID", "each replay"),
        ("CAST(sum(_replay_offset) OVER () AS Int64)", "window function"),
    ],
)
def test_outputs(project, output, expected):
    check(project, f"SELECT kafka_key::String AS k, {output} AS x FROM {EVENTS}", expected)


@pytest.mark.parametrize(
    ("engine", "output", "expected"),
    [
        (SUMMING, "count()::UInt64", ""),
        (SUMMING, "(sumIf(a, b) / 100 - toInt64(sum(c)))::Float64", ""),
        (SUMMING, "any(a)::String", ""),
        (SUMMING, "max(a)::SimpleAggregateFunction(max, Int8)", ""),
        (SUMMING, "uniqState(a)::AggregateFunction(uniq, Int8)", ""),
        (SUMMING, "max(a)::Int8", "SimpleAggregateFunction(max, Int8)"),
        (SUMMING, "avg(a)::Float64", "AggregatingMergeTree"),
        (SUMMING, "count(DISTINCT a)::UInt64", "cannot merge"),
        (SUMMING, "(sum(a) / count())::Float64", "cannot merge"),
        (SUMMING, "sum(a)::Int64 AS s, count()::Int64 AS n, (s / n)::Float64", "cannot merge `x`"),
        ("SummingMergeTree(s)", "sum(a)::Int64 AS s, count()::Int64", "cannot merge `x`"),
        (AGGREGATING, "quantilesState(0.5)(a)::AggregateFunction(quantiles(0.5), Int8)", ""),
        (AGGREGATING, "count()::SimpleAggregateFunction(sum, UInt64)", ""),
        (AGGREGATING, "groupUniqArray(a)::SimpleAggregateFunction(groupUniqArrayArray, Array(Int8))", ""),
        (AGGREGATING, "uniq(a)::SimpleAggregateFunction(sum, UInt64)", "cannot merge"),
        (AGGREGATING, "count()::UInt64", "SimpleAggregateFunction(sum, UInt64)"),
        ("ReplacingMergeTree(x)", "argMax(a, t)::Int8 AS v, max(t)::DateTime", ""),
        (REPLACING, "count()::UInt64", "SummingMergeTree"),
        ("MergeTree()", "sum(a)::Int64 AS s, count()::UInt64", "SummingMergeTree"),
        ("MergeTree()", "1::Int8", "removes repeats only"),
        (REPLACING, "1::Int8", ""),
        (SUMMING, "count()::UInt64 AS n, upper(k)::String", ""),
        (SUMMING, "count()::UInt64 AS n, country::String", 'Add "x" to `order_by`'),
        (SUMMING, "[sum(a)]::Array(UInt64)", "sumForEachState"),
        (SUMMING, "[s]::Array(UInt64) AS y, sum(a)::UInt64 AS s, count()::UInt64", "cannot merge `y`"),
        (SUMMING, "(sum(a), count())::Tuple(UInt64, UInt64)", "a number column of its own"),
        (SUMMING, "any(a)::Array(UInt64)", ""),
        (SUMMING, "sumMap(a)::SimpleAggregateFunction(sumMap, Map(String, UInt64))", ""),
        (SUMMING, "sumMap(a, b).2::Array(UInt64) AS `nMap.total`, count()::UInt64", ""),
        (SUMMING, "sum(a)::String", "as a number"),
        ("SummingMergeTree(s)", "sum(a)::Int64 AS s, sumState(a)::AggregateFunction(sum, Int8)", "Add `x`"),
        ("MergeTree()", "[sum(a)]::Array(UInt64)", 'with engine "AggregatingMergeTree()"'),
    ],
)
def test_aggregates(project, engine, output, expected):
    check(
        project, f"SELECT kafka_key::String AS k, {output} AS x FROM {EVENTS} GROUP BY ALL", expected, engine
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"SELECT DISTINCT k::String FROM {EVENTS}", "DISTINCT"),
        (f"SELECT k::String FROM (SELECT k FROM {EVENTS} LIMIT 1 BY k)", "LIMIT"),
        (f"WITH c AS (SELECT {TEXT} AS t FROM {EVENTS}) SELECT t::Int8 AS k FROM c", "cast to Int8"),
        (f"SELECT k::String FROM {EVENTS} WHERE toInt8({TEXT}) > 0", "toInt8OrNull"),
        (f"WITH c AS (SELECT k FROM {EVENTS}) SELECT k::String FROM c JOIN c AS d USING k", "second read"),
        (f"SELECT k::String FROM (SELECT k FROM {EVENTS} UNION ALL SELECT 'x')", "every insert repeats"),
        (f'SELECT k::String FROM {EVENTS}, __ref("users", ref_type="mutable")', "state of today"),
        (f'SELECT k::String FROM {EVENTS}, __ref("sibling", ref_type="reference")', "own source"),
        (f'SELECT k::String FROM {EVENTS}, __source("rates", ref_type="reference")', ""),
        (
            f"SELECT k::String FROM {EVENTS} WHERE k IN "
            '(SELECT DISTINCT max(tier) FROM __ref("users", ref_type="reference") LIMIT 1)',
            "",
        ),
    ],
)
def test_queries(project, body, expected):
    check(project.users().table("sibling"), body, expected)


@pytest.mark.parametrize(
    ("output", "row"),
    [
        ("sum(a)::UInt32", "50"),
        ("sum(a)::Decimal(18, 2)", "50"),
        ("sum(a)::Nullable(Float64)", "50"),
        ("sum(a)::SimpleAggregateFunction(max, UInt8)", "50"),
        ("sumForEach(a)::Array(UInt32)", "[50]"),
        ("[sum(a), count()]::Array(Decimal(18, 2))", "[50]"),
        ("sumMap(a)::Map(String, UInt16)", "map('a', 50)"),
    ],
)
def test_the_type_that_a_hint_gives_adds_up_two_inserts(project, engine, output, row):
    body = f"SELECT kafka_key::String AS k, {output} AS x FROM {EVENTS} GROUP BY k"
    (warning,) = project.model("m", body, f'engine "{AGGREGATING}", order_by [k]').compile().warnings
    cure = re.search(r"`(.*?)(?:::)?((?:Simple)?AggregateFunction.*?)`", warning.hint)
    engine(f"CREATE OR REPLACE TABLE cured (k UInt8, x {cure[2]}) ENGINE = {AGGREGATING} ORDER BY k")
    for _ in range(2):
        engine(f"INSERT INTO cured SELECT 1, {cure[1].replace('x::', f'{row}::') or row}")
    ((total,),) = engine(f"SELECT toString({'finalizeAggregation(x)' if cure[1] else 'x'}) FROM cured FINAL")
    assert total.strip("[]{}'a:") == "100"


@pytest.mark.parametrize(
    ("engine", "output", "expected"),
    [
        (SUMMING, "[amount]::Array(UInt64)", "does not add up the numbers inside `x`"),
        (SUMMING, "totals::Map(String, Float64)", "sumMapState"),
        (SUMMING, "tags::Array(String)", ""),
        ("SummingMergeTree(n)", "1::UInt8 AS n, ids::Array(UInt64)", ""),
    ],
)
def test_collections_that_the_engine_alone_should_add_up(project, engine, output, expected):
    check(project, f"SELECT kafka_key::String AS k, {output} AS x FROM {EVENTS}", expected, engine)


@pytest.mark.parametrize(
    ("keys", "output"),
    [
        ("order_by [x, k]", "toDate(min(t))::Date"),
        ('order_by ["toDate(x)", k]', "min(t)::SimpleAggregateFunction(min, DateTime)"),
        ('order_by [k], partition_by "toYYYYMM(x)"', "max(t)::SimpleAggregateFunction(max, DateTime)"),
    ],
)
def test_a_key_made_from_an_aggregate(project, keys, output):
    body = f"SELECT kafka_key::String AS k, {output} AS x FROM {EVENTS} GROUP BY k"
    (warning,) = project.model("m", body, f'engine "{AGGREGATING}", {keys}').compile().warnings
    assert warning.message.startswith("`x` is in the table's key") and "GROUP BY keys" in warning.hint


@pytest.fixture
def parents(project):
    rows = f"SELECT kafka_key::String AS k, 1::Int8 AS a, 1::Int8 AS sign FROM {EVENTS}"
    project.model("latest", rows, f'engine "{REPLACING}", order_by [k]')
    project.model("signed", rows, 'engine "CollapsingMergeTree(sign)", order_by [k]')
    project.model("between", 'SELECT k::String, a::Int8 FROM __ref("latest")')
    totals = f"SELECT kafka_key::String AS k, count()::UInt64 AS a FROM {EVENTS} GROUP BY k"
    project.model("totals", totals, f'engine "{SUMMING}", order_by [k]')
    users = 'SELECT kafka_key::String AS k FROM __source("signups")'
    return project.model("users", users, f'engine "{REPLACING}", order_by [k]', "pl__users")


@pytest.mark.parametrize(
    ("parent", "output", "expected"),
    [
        ("latest", "sum(a)::Int64", "every version of a row of `latest`"),
        ("latest", "countIf(a > 0)::UInt64", "FINAL"),
        ("between", "count()::UInt64", "every version of a row of `latest`"),
        ("latest", "uniqState(a)::AggregateFunction(uniq, Int8)", ""),
        ("signed", "sum(a)::Int64", "cancelled"),
        ("signed", "sum(a * sign)::Int64", ""),
        ("totals", "count()::UInt64", "one partial row for each insert"),
        ("totals", "sum(a)::UInt64", ""),
    ],
)
def test_totals_over_a_parent_whose_rows_merge(parents, parent, output, expected):
    check(parents, f'SELECT k::String, {output} AS x FROM __ref("{parent}") GROUP BY k', expected, SUMMING)


@pytest.mark.parametrize(
    ("header", "rest", "warns"),
    [
        ("kind view", 'count()::UInt64 AS n FROM __ref("latest")', True),
        ("kind view", 'count()::UInt64 AS n FROM __ref("latest") FINAL', False),
        ("kind view", 'count()::UInt64 AS n FROM __ref("latest") SETTINGS final = 1', False),
        ("kind view", 'count(DISTINCT k)::UInt64 AS n FROM __ref("latest")', False),
        ("kind view", 'sum(a)::Int64 AS n FROM (SELECT max(a) AS a FROM __ref("latest") GROUP BY k)', False),
        (
            "order_by []",
            f'k::String FROM {EVENTS} LEFT JOIN __ref("users", ref_type="reference") USING k',
            True,
        ),
        (
            "order_by []",
            f'k::String FROM {EVENTS} ANY LEFT JOIN __ref("users", ref_type="reference") USING k',
            False,
        ),
    ],
)
def test_a_replacing_table_that_is_counted_or_joined_needs_final(parents, header, rest, warns):
    warnings = parents.model("m", f"SELECT {rest}", header).compile().warnings
    assert ["Write FINAL" in warning.hint for warning in warnings] == [True] * warns


@pytest.mark.parametrize("driver", ['__ref("sibling"', '__source("events"'])
def test_a_second_read_of_the_driving_input_sees_only_the_batch_and_no_hint_recommends_it(project, driver):
    body = f'SELECT k::String FROM {driver}) JOIN {driver}, ref_type="reference") AS b USING k'
    check(project.table("sibling"), body, "sees only the batch that is being inserted")
    error = project.model("m", body.replace(', ref_type="reference"', "")).error()
    assert "ref_type" not in error.hint and "kind view" in error.hint


def test_having_filters_partial_rows(project):
    body = f"SELECT k::String, count()::UInt64 AS n FROM {EVENTS} GROUP BY k HAVING n > 1"
    check(project, body, "HAVING", SUMMING)


def test_views_may_do_anything(project):
    body = f"SELECT DISTINCT avg({TEXT}::Int8)::Float64 AS a, now()::Date AS b FROM {EVENTS} LIMIT 1"
    assert project.model("m", body, "kind view").compile().warnings == ()


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("toInt32(message.n)::Int32", "toInt32OrNull"),
        ("message.n::Int32", "cast to Int32"),
        ("(1 + message.who.born::Date)::Date", "cast to Date"),
        ("message.who.age::UInt16", ""),
        ("toInt32OrZero(message.n)::Int32", ""),
    ],
)
def test_text_is_followed_through_a_parsed_message(project, output, expected):
    parsed = "JSONExtract(kafka_value, 'Tuple(n String, who Tuple(born String, age UInt8))')"
    check(project, f"WITH {parsed} AS message SELECT {output} AS k FROM {EVENTS}", expected)
