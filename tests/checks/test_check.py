import json
import socket

import pytest

from streambuild.checks.compile_check.report import check_project
from streambuild.compiler.lineage import model_lineage

SOURCES = """sources:
  - {name: events, kind: kafka, broker_list: "127.0.0.1:%d", topic: t, replay_boundary: {mode: offsets}}
  - {name: cities, kind: file, path: cities.csv, columns: {id: UInt32, city: String}}
  - name: theirs
    kind: stream_table
    table_name: incoming
    replay_boundary: {mode: timestamp, columns: {_replay_timestamp: at}}
"""
KEYED = 'order_by ["id"]'
BASE = """SELECT kafka_offset::UInt32 AS id, kafka_value::String AS body, kafka_key::String AS name,
    [1]::Array(UInt8) AS tags FROM __source("events")"""


@pytest.fixture
def listener():
    """Stands for the target and the broker, so that a test can tell whether anything called."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture
def shop(project, listener):
    port = listener.getsockname()[1]
    project.edit("streambuild_project.toml", f"port = {project.client.connection.port}", f"port = {port}")
    project.write("sources/all.yml", SOURCES % port)
    project.write("cities.csv", "id,city\n1,Oslo\n")
    project.model("base", BASE, KEYED)
    return project


def test_each_mistake_is_reported_at_its_line(shop):
    shop.write("macros/m.py", "def broken():\n    return 'from_macro'")
    shop.model(
        "names",
        "SELECT b.id::UInt32 AS id,\nb.bdy::String AS a,\nlowr(name)::String AS b,\nnme::String AS c\n"
        'FROM __ref("base") AS b',
        KEYED,
    )
    shop.model(
        "types", 'SELECT id::UInt32 AS id,\nid::Uint33 AS a,\nid::Strng AS b FROM __ref("base")', KEYED
    )
    shop.model(
        "engine", 'SELECT id::UInt32 AS id FROM __ref("base")', f'{KEYED},\nengine "SumingMergeTree()"'
    )
    shop.model("setting", 'SELECT id::UInt32 AS id FROM __ref("base")', f"{KEYED},\nsettings (granule 1)")
    shop.model("macro", 'SELECT id::UInt32 AS id,\n@broken()::String AS a FROM __ref("base")', KEYED)
    shop.model("argument", 'SELECT lower(id)::String AS id FROM __ref("base")', KEYED)
    shop.model("below", 'SELECT id::UInt32 AS id,\nd::String AS e FROM __ref("names")', KEYED)
    shop.model("shown", 'SELECT id::UInt32 AS id FROM __ref("engine") FINAL\nWHERE gone', "kind view")
    shop.model(
        "unstorable", 'SELECT id::UInt32 AS id,\nNULL::Nullable(Nothing) AS a FROM __ref("base")', KEYED
    )
    shop.edit("sources/all.yml", "topic: t,", "topic: t, settings: {kafka_consumers: 2}, ttl: kafka_key,")
    shop.write("audits/rule.sql", 'AUDIT ();\nSELECT id FROM __ref("base")\nWHERE total < 0')
    problems = shop.json("compile", "--check", code=1)["diagnostics"]
    expected = [
        ("rule", 3, "total"), ("argument", 2, "lower"), ("below", 3, "`d`"), ("engine", 2, "SumingMergeTree"),
        ("macro", 3, "from_macro"), ("names", 3, "bdy"), ("names", 4, "lowr"), ("names", 5, "nme"),
        ("setting", 2, "granule"), ("shown", 3, "gone"), ("types", 3, "Uint33"), ("types", 4, "Strng"),
        ("unstorable", 3, "Nothing"), ("all", 2, "TTL"), ("all", 2, "kafka_consumers"),
    ]  # fmt: skip
    errors = [found for found in problems if found["severity"] == "error"]
    assert [(it["file"].rpartition("/")[2][:-4], it["line"]) for it in errors] == [it[:2] for it in expected]
    assert all(name in found["message"] for found, (*_, name) in zip(errors, expected, strict=True))
    assert errors[3]["hint"] == "Did you mean `SummingMergeTree`?"


def test_what_needs_the_real_server_is_named_and_never_contacted(shop, listener):
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    plain = 'SELECT id::UInt32 AS id FROM __ref("base")'
    shop.model("adopted", 'SELECT any_name::UInt32 AS id FROM __source("theirs")', KEYED, "pl__theirs")
    shop.model("after_adopted", 'SELECT id::UInt32 AS id FROM __ref("adopted")', KEYED, "pl__theirs")
    shop.model("fetching", f"SELECT a::String AS a FROM url('http://{address}/x', CSV)", "kind view")
    shop.model("pushing", plain, f"engine \"URL('http://{address}/x', CSV)\"")
    shop.model("outside", f"{plain} WHERE id IN (SELECT id FROM crm.people)", KEYED)
    shop.model("dictionary", f"{plain} WHERE dictGet('people', 'age', id) > 1", KEYED)
    shop.model(
        "replicated", plain, f"{KEYED}, engine \"ReplicatedReplacingMergeTree('/t', '{{replica}}', id)\""
    )
    shop.model("tiered", plain, f'{KEYED}, settings (storage_policy "tiered")')
    shop.model(
        "joined",
        f'{plain} JOIN __source("cities", ref_type="reference") AS c USING id WHERE city > \'\'',
        KEYED,
    )
    shop.model(
        "formatted",
        "SELECT format('{}', id)::String AS id, (1, format('{}', 2)).2::String AS b FROM __ref('base')",
        KEYED,
    )
    result = check_project(shop.workspace())
    assert result.problems == ()
    assert sorted(result.unchecked) == ["adopted", "dictionary", "fetching", "outside", "pushing"]
    assert "adopted table behind `theirs`" in result.unchecked["adopted"]
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_clean_check_writes_the_lineage(shop):
    shop.run("compile", "--check")
    lineage = json.loads((shop.root / "target/column_lineage.json").read_text())
    assert lineage["models"]["base"]["columns"]["body"] == [{"input": "events", "column": "kafka_value"}]


@pytest.mark.parametrize(
    ("query", "inputs"),
    [
        ('SELECT concat(body, name)::String AS x FROM __ref("base")', "base.body base.name"),
        ('SELECT count()::UInt64 AS x FROM __ref("base") WHERE id > 0', ""),
        ('SELECT body::String AS name, upper(name)::String AS x FROM __ref("base")', "base.body"),
        ('SELECT upper(name)::String AS name, name::String AS x FROM __ref("base")', "base.name"),
        ('WITH upper(body) AS loud SELECT loud::String AS x FROM __ref("base")', "base.body"),
        ('WITH c AS (SELECT body AS b FROM __ref("base")) SELECT c.b::String AS x FROM c', "base.body"),
        ('SELECT name::String AS x FROM (SELECT * FROM __ref("base") FINAL)', "base.name"),
        ('SELECT tbl__base.name::String AS x FROM __ref("base")', "base.name"),
        ('SELECT tag::UInt8 AS x FROM __ref("base") ARRAY JOIN tags AS tag', "base.tags"),
        (
            'SELECT arrayMap(name -> name + id, tags)::Array(UInt64) AS x FROM __ref("base")',
            "base.id base.tags",
        ),
        (
            'SELECT (city || name)::String AS x FROM __ref("base") JOIN __source("cities") USING id',
            "base.name cities.city",
        ),
        (
            'SELECT c.id::UInt32 AS x FROM __ref("base") AS b JOIN __source("cities") AS c ON b.id = c.id',
            "cities.id",
        ),
        (
            'SELECT a::String AS x FROM (SELECT body AS a FROM __ref("base") '
            'UNION ALL SELECT city FROM __source("cities"))',
            "base.body cities.city",
        ),
        ('SELECT (SELECT max(city) FROM __source("cities"))::String AS x FROM __ref("base")', "cities.city"),
        ('SELECT (a + b)::UInt64 AS x FROM __source("theirs")', "theirs.a theirs.b"),
        (
            'WITH (k -> concat(body, k)) AS f SELECT f(name)::String AS x FROM __ref("base")',
            "base.body base.name",
        ),
        ('SELECT name::String AS x // it is, isn\'t it\nFROM __ref("base")', "base.name"),
        ("SELECT age::UInt8 AS x FROM crm.people", "crm.people.age"),
    ],
)
def test_lineage_follows_clickhouses_rules_of_scope(shop, query, inputs):
    shop.model("traced", query, "kind view")
    lineage = model_lineage(shop.workspace().compiled, "traced")
    assert lineage.unresolved is None
    assert [f"{found.input}.{found.column}" for found in lineage.columns["x"]] == inputs.split()


def test_a_query_that_sqlglot_cannot_parse_goes_without_lineage(shop):
    shop.model("traced", 'FROM __ref("base") SELECT (name <=> body ? 1 : 0 : 2)::UInt8 AS x', "kind view")
    lineage = model_lineage(shop.workspace().compiled, "traced")
    assert lineage.unresolved and lineage.columns == {"x": ()}
