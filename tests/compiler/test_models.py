import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streambuild.catalog import Column, Storage
from streambuild.compiler.audits import AUDIT_KEYS
from streambuild.compiler.builtin_audits import BUILT_INS
from streambuild.compiler.model_header import MODEL_KEYS
from streambuild.compiler.sql_tests import TEST_KEYS
from streambuild.errors import ProjectError
from streambuild.project.settings import ReplayPolicy
from streambuild.sql.aggregates import NAMES_QUERY, aggregate_base, listed_names
from streambuild.sql.lexer import MAX_NESTING, tokenize, words
from streambuild.sql.query import Binding

TESTS = Path(__file__).parents[1]
CORPUS = json.loads((TESTS / "data/sql-corpus.json").read_text())
EVENTS = '__source("events")'
USERS = '__ref("users", ref_type="reference")'
TIMED = (
    f"SELECT 1::Int8 AS id, a::DateTime64(3), b::Nullable(DateTime), 'x'::String AS `my col` FROM {EVENTS}"
)
PIPELINE = """mode = "virtual"
tags = ["shared"]
replay_on_change = { breaking = "bounded-1h", non_breaking = "bounded-2h" }
execution.replay.settings = { max_threads = 1, max_block_size = 9 }
"""


def only(project, body, header="order_by []"):
    return project.model("m", body, header).compile().models["m"]


def test_the_corpus_compiles_to_the_columns_that_the_server_sees(project, engine):
    for statement in CORPUS["setup"]:
        engine(statement)
    bodies = {name: body for name, body in CORPUS["queries"].items() if name != "prewhere"}
    for name, body in bodies.items():
        project.model(name, body)
    models = project.users().compile().models
    tables = {"events": "raw__events", "users": "tbl__users"}
    for name in bodies:
        model = models[name]
        assert (model.driving, model.source) == ("events", "events")
        sql = model.query.render(lambda reference: Binding(tables[reference.name], tables[reference.name]))
        described = [row[0] for row in engine(f"DESCRIBE (\n{sql}\n)")]
        assert described == [column.name for column in model.columns], name
        assert model.aggregates == bool(re.match("agg_|group_by|tumble|unlisted|versioned", name)), name


def test_the_list_of_aggregates_is_the_server_s(engine):
    assert {line for (line,) in engine(NAMES_QUERY)} == listed_names()
    plain = engine("SELECT name FROM system.functions WHERE NOT is_aggregate")
    assert [name for (name,) in plain if aggregate_base(name)] == []


def test_every_header_key(project):
    project.write("pipelines/pl__main/pipeline.toml", PIPELINE)
    header = """relation_name orders, description "d", columns (id (description "key")), tags [own]
        enabled true, engine "ReplacingMergeTree(a)", order_by [id, "my col", "toDate(a)"],
        partition_by "toYYYYMM(a)",
        ttl "a + INTERVAL 1 DAY DELETE WHERE id = 1, a + INTERVAL 2 DAY", settings (index_granularity 64),
        execution_settings (replay (max_threads 2)), replay_anchor never, kind table,
        replay_on_change (breaking full), bounded_replay_fallback bounded_without_history"""
    model = only(project, TIMED, header)
    ttl = "a + INTERVAL 1 DAY DELETE WHERE id = 1, a + INTERVAL 2 DAY"
    keys = ("id", "`my col`", "toDate(a)")
    assert model.storage == Storage(
        "ReplacingMergeTree(a)", keys, "toYYYYMM(a)", ttl, {"index_granularity": 64}
    )
    assert (model.relation, model.description, model.column_descriptions) == ("orders", "d", {"id": "key"})
    assert (model.mode, model.tags, model.replay_anchor) == ("virtual", ("own", "shared"), "never")
    assert model.replay_settings == {"max_threads": 2, "max_block_size": 9}
    assert model.replay_policy == ReplayPolicy(None, 7200, "bounded_without_history")
    assert model.query_line == 7


def test_defaults(project):
    model = only(project, f"SELECT _replay_timestamp::DateTime64(3) FROM {EVENTS}", "")
    assert (model.relation, model.storage) == ("tbl__m", Storage("MergeTree()", ("_replay_timestamp",)))
    assert model.query.text == f"SELECT _replay_timestamp::DateTime64(3) AS _replay_timestamp FROM {EVENTS}"


@pytest.mark.parametrize(
    ("output", "name", "type_text"),
    [
        ("e.x::Decimal( 18,2 /* cents */ )", "x", "Decimal(18, 2)"),
        ("cast(x as Array(Int8)) y", "y", "Array(Int8)"),
        ("""CAST(x, 'DateTime(\\'UTC\\')') AS "a b\"""", "a b", "DateTime('UTC')"),
        ("CAST(x AS Int8)", "x", "Int8"),
        ("(x::Int8) AS `from`,", "from", "Int8"),
        ("-1::Int8 AS in", "in", "Int8"),
        ("x::String::DOUBLE PRECISION AS y", "y", "DOUBLE PRECISION"),
        ("not(x)::UInt8 AS y", "y", "UInt8"),
        ("limit::Enum8('a'=-1)", "limit", "Enum8('a' = -1)"),
        ("DISTINCT ON (x) x::Int8", "x", "Int8"),
    ],
)
def test_outputs(project, output, name, type_text):
    assert only(project, f"SELECT {output} FROM {EVENTS} e").columns == (Column(name, type_text),)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"SELECT a / 2::UInt8 AS x FROM {EVENTS}", "`(a / 2)::UInt8`"),
        (f"SELECT -a::Int8 AS x FROM {EVENTS}", "casts only"),
        (f"SELECT a AND b::Bool AS x FROM {EVENTS}", "casts only"),
        (f"SELECT a::Int8 + 1 AS x FROM {EVENTS}", "`x` has no type"),
        (f"SELECT CAST(a, 'Int8) ENGINE = Log --') AS x FROM {EVENTS}", "`x` has no type"),
        (f"SELECT f(a)::Int8 FROM {EVENTS}", "no name"),
        (f"SELECT a::Int8, b::Int8 AS a FROM {EVENTS}", "Two outputs"),
        (f"SELECT * FROM {EVENTS}", "star"),
        (f"SELECT a::Int8, e.* EXCEPT (a) FROM {EVENTS} e", "star"),
        (f"SELECT a::Int8 FROM {EVENTS} UNION ALL SELECT 1", "top-level UNION"),
        (f"SELECT a::Int8 FROM {EVENTS}; SELECT 1", "one statement"),
        (f"SELECT a::Int8 FROM {EVENTS} FORMAT JSON", "FORMAT"),
        (f"INSERT INTO t SELECT a::Int8 FROM {EVENTS}", "one SELECT"),
        ("-- nothing", "A SELECT must follow"),
        (CORPUS["queries"]["prewhere"], "Use WHERE"),
        (f"SELECT a::Int8 FROM (SELECT a FROM {EVENTS} AS e FINAL)", "FINAL cannot"),
        (f"SELECT a::Int8 FROM {EVENTS} SAMPLE 0.1", "SAMPLE cannot"),
        (f"SELECT a::Int8 FROM {USERS}", "needs a driving input"),
        (f"SELECT a::Int8 FROM {USERS} JOIN {EVENTS} USING a", "leftmost"),
        (f"WITH c AS (SELECT a FROM {EVENTS}) SELECT a::Int8 FROM t, c", "leftmost"),
        (f"SELECT a::Int8 FROM (SELECT 1 AS a UNION ALL SELECT a FROM {EVENTS})", "leftmost"),
        (f'SELECT a::Int8 FROM {EVENTS} JOIN __ref("users") USING a', 'ref_type="reference"'),
        (f"SELECT a::Int8 FROM {EVENTS} JOIN {EVENTS} USING a", "needs a ref_type"),
        (f"SELECT {'(' * 5000}1{')' * 5000}::Int8 AS a FROM {EVENTS}", "nest more than"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_in_a_body(project, body, expected):
    error = project.users().model("m", body).error()
    assert expected in str(error)
    assert (error.file, error.line) == ("pipelines/pl__main/m.sql", 2)


@pytest.mark.parametrize(
    "tables",
    [
        f"(SELECT a FROM {EVENTS} UNION ALL (SELECT a FROM {EVENTS}))",
        f"(WITH b AS (SELECT a FROM c), c AS (SELECT a FROM {EVENTS}) SELECT a FROM b)",
        f"(WITH c AS (SELECT a FROM {EVENTS}) SELECT a FROM c UNION ALL SELECT a FROM c)",
        "(SELECT a FROM " * (MAX_NESTING - 1) + EVENTS + ")" * (MAX_NESTING - 1),
        f"(WITH c0 AS (SELECT a FROM {EVENTS})"
        + "".join(f", c{n + 1} AS (SELECT a FROM c{n})" for n in range(1500))
        + " SELECT a FROM c1500)",
    ],
    ids=["union", "ctes", "cte in branches", "deepest subquery", "long chain"],
)
def test_the_driving_input_is_found_through_ctes_and_subqueries(project, tables):
    assert only(project, f"SELECT a::Int8 FROM {tables}").driving == "events"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", 'Write order_by ["id"]'),
        ("order_by [], engin Log", "Did you mean `engine`?"),
        ("kind veiw", "Did you mean `view`?"),
        ("kind view, ttl a", "does not apply to a view"),
        ("order_by [idd]", "Did you mean `id`?"),
        ("order_by [b]", "Nullable"),
        ('order_by ["id, a"]', "one expression"),
        ('order_by ["id) SETTINGS x = (1"]', "closes nothing"),
        ('order_by [], partition_by "id -- x"', "comment"),
        ('order_by [], partition_by "id SETTINGS x = 1"', "one expression"),
        ('order_by [], ttl "a; DROP TABLE t"', "`;`"),
        ('order_by [], ttl "c + INTERVAL 1 DAY"', "`c`, which is not an output"),
        ('order_by [], engine "ReplacingMergeTree(v)"', "`v`, which is not an output"),
        ('order_by [], engine "Log POPULATE"', "a name and its arguments"),
        ('order_by [], settings ("a = 1, b" 1)', "not a valid name"),
        ("order_by [], columns (ids (description d))", "Did you mean `id`?"),
        ("order_by [], ttl a, retention (duration 1d, timestamp_column a)", "exclude each other"),
        ("order_by [], retention (duration 1d, timestamp_column id)", "Use a Date"),
        ("order_by [], retention (duration 1d, timestamp_column c)", "not an output"),
        ("order_by [], history kep", "Did you mean `keep`?"),
        ("order_by [], time_column id", "`id` cannot be the time column"),
        ("order_by [], time_column c", "`c`, which is not an output"),
        ('order_by [id], engine "SummingMergeTree()", time_column a', "Add `a` to `order_by`"),
        ("order_by [id], primary_key [a]", "must be the start of `order_by`"),
        ("order_by [day]", "`day`, which is not an output"),
        ('order_by [], indexes (i "id")', "must give the index's TYPE"),
        ('order_by [], indexes (i "c TYPE minmax")', "`c`, which is not an output"),
        ('order_by [], projections (p "SELECT id) ENGINE = (Log")', "must be one SELECT"),
        ('order_by [], columns (id (renamed_from x, backfill "1"))', "exclude each other"),
        ("order_by [], renamed_from m", "is still a model of this project"),
        ("kind view, columns (id (codec ZSTD))", "does not apply to a view"),
        ("order_by [], replay_on_change (breaking full)", "invalid in direct mode"),
        ("order_by [], bounded_replay_fallback full", "invalid in direct mode"),
        *(
            (f"order_by [], relation_name {prefix}x", f"starts with `{prefix}`")
            for prefix in ("kafka__", "raw__", "mv__", "stream__", "dist__", "_streambuild")
        ),
    ],
)
def test_mistakes_in_a_header(project, header, expected):
    error = project.model("m", TIMED, header).error()
    assert expected in str(error)
    assert error.line == 1


def test_retention_expires_rows_by_the_earlier_time(project, engine):
    header = "order_by [id], retention (duration 1d, timestamp_column a, cap_at_column b)"
    ttl = only(project, TIMED, header).storage.ttl
    engine(f"CREATE TABLE kept (id Int8, a DateTime64(3), b Nullable(DateTime)) ORDER BY id TTL {ttl}")
    old, new = "now() - 90000", "now() - 80000"
    engine(
        f"INSERT INTO kept VALUES (1, {new}, {new}), (2, {new}, NULL), (3, {old}, NULL), (4, {new}, {old})"
    )
    engine("OPTIMIZE TABLE kept FINAL")
    assert engine("SELECT id FROM kept ORDER BY id") == [[1], [2]]


def test_retention_is_inherited_skipped_or_turned_off(project):
    project.configure('models.retention = { duration = "1s", timestamp_column = "a", when_missing = "skip" }')
    project.model("on", TIMED).model("off", TIMED, "order_by [], retention false").table("without")
    ttls = {name: model.storage.ttl for name, model in project.compile().models.items()}
    assert ttls == {"on": "toDateTime(`a`) + INTERVAL 1 SECOND", "off": None, "without": None}
    assert "`retention false`" in project.configure('model_ttl = "a + INTERVAL 1 DAY"').error().hint


T, LANDED = "_replay_timestamp", "_replay_landed_at"


@pytest.mark.parametrize(
    ("body", "passed"),
    [
        (f"SELECT {T}::DateTime FROM {EVENTS}", True),
        (f"SELECT assumeNotNull(e.{T})::DateTime64(3) AS {T} FROM {EVENTS} e", True),
        (f"SELECT coalesce({T}, _replay_landed_at)::DateTime64(3) AS {T} FROM {EVENTS}", True),
        (f"WITH c AS (SELECT *, 1 AS x FROM {EVENTS}) SELECT c.{T}::DateTime FROM c", True),
        (f"SELECT {T}::DateTime FROM (SELECT {T} FROM {EVENTS})", True),
        (f"SELECT {T}::Date FROM {EVENTS}", False),
        (f"SELECT max({T})::DateTime AS {T} FROM {EVENTS}", False),
        (f"SELECT ifNull({T}, now())::DateTime AS {T} FROM {EVENTS}", False),
        (f"SELECT _replay_landed_at::DateTime AS {T} FROM {EVENTS}", False),
        (f"SELECT u.{T}::DateTime FROM {EVENTS} e JOIN {USERS} u USING x", False),
        (f"SELECT {T}::DateTime FROM (SELECT now() AS {T} FROM {EVENTS})", False),
        (f"SELECT {T}::DateTime FROM (SELECT * REPLACE (now() AS {T}) FROM {EVENTS})", False),
        (f"SELECT {T}::DateTime FROM (SELECT * REPLACE (now() AS `\\x5f{T[1:]}`) FROM {EVENTS})", False),
        (f"SELECT {T}::DateTime /* AS {T} */ FROM {EVENTS} WHERE kafka_key != 'AS {T}'", True),
        (f"SELECT {T}::DateTime FROM (SELECT x FROM {EVENTS}) e JOIN {USERS} USING x", False),
        (f"SELECT {T}::DateTime FROM __ref('users') JOIN t USING x", False),
        (
            f"SELECT ifNull({T}, {LANDED})::DateTime AS {T}, f()::Date {LANDED} FROM {EVENTS}",
            False,
        ),
    ],
)
def test_passed_times(project, body, passed):
    assert only(project.users(), body).passed_times == ((T,) if passed else ())


CLEAN = (
    'MODEL (order_by ["k"], description "Zoë", settings (index_granularity 64));\n'
    "SELECT kafka_key::String AS k, count()::Decimal(9, 2) AS n\n"
    """FROM __source("events") AS e WHERE k != 'é' GROUP BY k\n"""
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        "-- Zoë's; model\n/* MODEL (x) */\n" + CLEAN.replace("MODEL (", "model ( # why\n").replace(");", ")"),
        re.sub("SELECT|FROM|WHERE|GROUP BY|AS", lambda word: word[0].lower(), CLEAN).replace(
            "count", "COUNT"
        ),
        CLEAN.replace('"', "'").replace(" AS e", " e").replace("64", "'64'") + ";\n-- done",
        CLEAN.replace(", ", "\t,").replace(" ", "\u00a0"),
    ],
    ids=["bom crlf", "cr", "utf-16", "cp1252", "comments", "lower case", "quotes", "spacing"],
)
def test_files_as_people_save_them(project, saved):
    clean = project.write("pipelines/pl__main/m.sql", CLEAN).compile().models["m"]
    for litter in (".DS_Store", "._m.sql", ".m.sql.swp", "m.sql~"):
        project.write(f"pipelines/pl__main/{litter}", b"\0\xff")
    (model,) = project.write("pipelines/pl__main/m.sql", saved).compile().models.values()
    assert (model.fingerprint, model.columns, model.description) == (clean.fingerprint, clean.columns, "Zoë")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'é'", "'É'"),
        ("9, 2", "9, 3"),
        ("kafka_key", "Kafka_key"),
        ("events", "signups"),
        ("64", "32"),
        ('"k"', "n"),
    ],
)
def test_the_fingerprint_sees_real_changes(project, old, new):
    files = [CLEAN, CLEAN.replace(old, new)]
    assert (
        len({project.write("pipelines/pl__main/m.sql", f).compile().models["m"].fingerprint for f in files})
        == 2
    )


BODIES = [[token.text for token in tokenize(body)] for body in CORPUS["queries"].values()]
HEADERS = [
    'MODEL ( order_by [ ] , engine "SummingMergeTree()" , audits [ unique ( columns [ k ] ) ] ) ;',
    "MODEL ( kind view , columns ( k ( audits [ between ( min 1 ) ] ) ) , tags [ a ] ) ;",
]
NOISE = sorted(words("( ) () [] , ; :: . * -> @ @m() '' AS WITH SELECT FROM UNION ALL BY CAST null 1 x"))


@settings(
    derandomize=True,
    deadline=None,
    max_examples=300,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(HEADERS),
    st.sampled_from(BODIES),
    st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 3), st.sampled_from(NOISE) | st.text()), max_size=3
    ),
)
def test_any_model_gives_a_graph_or_diagnostics(project, header, body, edits):
    pieces = [*header.split(), *body]
    for position, length, replacement in edits:
        start = position % len(pieces)
        pieces[start : start + length] = [replacement]
    try:
        assert project.write("pipelines/pl__main/m.sql", " ".join(pieces)).compile().models["m"].columns
    except ProjectError as error:
        assert all(found.file and found.line for found in error.diagnostics)


@pytest.mark.parametrize("key", sorted({*MODEL_KEYS, *AUDIT_KEYS, *TEST_KEYS, *BUILT_INS}))
def test_the_reference_names_every_key(key):
    assert f"`{key}`" in (TESTS.parent / "docs/reference/models.md").read_text()


@pytest.mark.parametrize("key", ["table", "sort_by", "sharding"])
def test_an_unknown_key_that_resembles_none_gets_the_list(project, key):
    assert project.table("m", header=f"order_by [], {key} x").error().hint.startswith("The keys here are")


def test_the_header_that_a_hint_suggests_compiles(project):
    body = f"SELECT NULL::Nullable(Int8) AS n, kafka_key::String AS k FROM {EVENTS}"
    assert "MODEL ();" not in project.write("pipelines/pl__main/m.sql", body).error().hint
    header = project.model("m", body, "").error().hint.split("`")[1]
    assert project.write("pipelines/pl__main/m.sql", header + body).compile().models[
        "m"
    ].storage.order_by == ("k",)


def test_a_missing_comma_explains_an_output_that_seems_absent(project):
    body = f"SELECT kafka_key::String AS k\nkafka_value::String AS v FROM {EVENTS}"
    last = project.model("m", body, "order_by [k]").errors()[-1]
    assert (last.line, last.message) == (3, "A comma seems to be missing after `k`.")


def test_a_misspelt_from_is_named(project):
    errors = project.model("m", f"SELECT kafka_key::String AS k\nFORM {EVENTS}").errors()
    assert (3, "Did you mean `FROM`?") in [(error.line, error.hint) for error in errors]
