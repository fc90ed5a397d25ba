"""Tables as people define them can be adopted, snapshotted and rebuilt from under traffic."""

import pytest

from tests.harness.traffic import traffic

PLAIN = "ENGINE = MergeTree ORDER BY id"
SHAPES = {
    "partitioned and sampled": (
        "",
        "ENGINE = MergeTree PARTITION BY key ORDER BY (key, intHash32(id)) SAMPLE BY intHash32(id)",
    ),
    "short primary key": (
        "",
        "ENGINE = MergeTree PRIMARY KEY key ORDER BY (key, id) SETTINGS index_granularity = 64",
    ),
    "descending key": (
        "",
        "ENGINE = MergeTree ORDER BY (key, id DESC) SETTINGS allow_experimental_reverse_key = 1",
    ),
    "fixed granularity": ("", "ENGINE = MergeTree ORDER BY tuple() SETTINGS index_granularity_bytes = 0"),
    "index and projection": (
        "INDEX i key TYPE minmax, PROJECTION p (SELECT key, count() GROUP BY key)",
        PLAIN,
    ),
    "computed": (
        "twice UInt64 MATERIALIZED id * 2, next UInt64 ALIAS id + 1, unused String EPHEMERAL",
        PLAIN,
    ),
    "random default": ("token UUID DEFAULT generateUUIDv4(), CONSTRAINT small CHECK key < 7", PLAIN),
    "time to live": (
        "note String TTL toDateTime(at) + 86400",
        f"{PLAIN} TTL toDateTime(at) + INTERVAL 9 DAY",
    ),
    "rich types": (
        "body JSON, items Nested(sku String), tags Map(String, Nullable(Int8)), "
        "u AggregateFunction(uniq, Int8)",
        PLAIN,
    ),
    "names of ours": ("`rows` UInt8, hour String, passage String, `odd `` name` String", PLAIN),
    "replacing": ("", "ENGINE = ReplacingMergeTree(at) ORDER BY id"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.long
def test_a_rebuild_is_exact_and_leaves_the_table_alone(project, shape):
    extra, storage = SHAPES[shape]
    columns = "id UInt64, key UInt64, amount UInt64, part Int32, at DateTime64(3) DEFAULT now64(3)"
    project.execute(f"CREATE TABLE incoming ({columns}, {extra}) {storage}")
    project.with_stream(adopted=True).send(50)
    # A star makes the gate carry every column.
    project.model("all", 'SELECT id::UInt64 AS id FROM (SELECT * FROM __source("events"))', "order_by []")
    before = project.value("SHOW CREATE incoming")
    with traffic(project, reads=()):
        project.build()
    project.assert_exact()
    assert project.value("SELECT count() FROM tbl__all") == project.sent
    assert project.value("SHOW CREATE incoming") == before


@pytest.mark.slow
def test_an_unapplied_lightweight_update_is_refused_before_any_hold(project):
    tracked = "SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1"
    project.adopted_source(engine=f"MergeTree ORDER BY id {tracked}")
    project.with_stream(adopted=True).build()
    project.send(20)
    project.execute("UPDATE incoming SET amount = 1000 WHERE id = 0")
    assert "APPLY PATCHES" in project.build(code=1)
    project.execute("ALTER TABLE incoming APPLY PATCHES SETTINGS mutations_sync = 1")
    project.build()
    assert project.value("SELECT max(amount) FROM tbl__parsed") == 1000
