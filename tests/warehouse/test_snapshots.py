"""A snapshot takes the parts of any table that people may have defined."""

import pytest

from streambuild.sql.snapshots import why_no_snapshot
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_relations

pytestmark = pytest.mark.also_on_older
BY_ID = "ORDER BY id SETTINGS"


def since(version, *values):
    return pytest.param(*values, marks=pytest.mark.also_on_older(since=version))


SHAPES = [
    ("", "ORDER BY id"),
    ("", "ORDER BY (id)"),
    ("", "ORDER BY tuple()"),
    ("", "PRIMARY KEY id"),
    ("", "PRIMARY KEY (id) ORDER BY (id)"),
    ("", "PRIMARY KEY tuple() ORDER BY id"),
    ("", "PRIMARY KEY key ORDER BY (key, id)"),
    ("own UInt8 PRIMARY KEY", ""),
    ("", "PARTITION BY (key) ORDER BY (key, intHash32(id)) SAMPLE BY intHash32(id)"),
    ("", "PARTITION BY (key, id % 2) ORDER BY id"),
    ("ttl DateTime DEFAULT now(), `SETTINGS` UInt8", "ORDER BY (ttl, id) TTL ttl + 86400"),
    ("", f"{BY_ID} index_granularity = 64, index_granularity_bytes = 0"),
    ("", f"{BY_ID} index_granularity_bytes = 10, min_index_granularity_bytes = 1"),
    ("", f"{BY_ID} enable_mixed_granularity_parts = 0"),
    ("", f"{BY_ID} disk = 'default'"),
    (
        "",
        f"{BY_ID} min_bytes_for_wide_part = 0, max_file_name_length = 1, replace_long_file_name_to_hash = 1",
    ),
    ("", f"PARTITION BY key {BY_ID} max_partitions_to_read = 1, always_use_copy_instead_of_hardlinks = 1"),
    ("", f"PARTITION BY toFloat32(key) {BY_ID} allow_floating_point_partition_key = 1"),
    ("maybe Nullable(UInt8)", "ORDER BY maybe SETTINGS allow_nullable_key = 1"),
    ("INDEX i key TYPE minmax, PROJECTION p (SELECT key, count() GROUP BY key)", "ORDER BY id"),
    since("25.8", "", "ORDER BY (key, id DESC) SETTINGS allow_experimental_reverse_key = 1"),
    since("25.8", "", f"{BY_ID} add_minmax_index_for_numeric_columns = 1"),
    since(
        "25.8",
        "INDEX i key TYPE minmax",
        f"{BY_ID} enforce_index_structure_match_on_partition_manipulation = 1",
    ),
    since("26.7", "`n.a` Array(UInt8), `n.b` Array(UInt8)", f"{BY_ID} share_nested_offsets = 0"),
    since(
        "26.7",
        "PROJECTION p (SELECT *, _block_number, _block_offset ORDER BY _block_number, _block_offset)",
        f"{BY_ID} allow_commit_order_projection = 1, "
        "enable_block_number_column = 1, enable_block_offset_column = 1",
    ),
]


def create(client, definition, rows=1000, **settings):
    client.execute(f"CREATE DATABASE {client.database}")
    client.enter_database("Atomic")
    client.execute(f"CREATE TABLE original {definition}", settings)
    if rows:
        client.execute(f"INSERT INTO original (id, key) SELECT number, number % 3 FROM numbers({rows})")


def assert_snapshot_is_whole(client, total=499500):
    table = read_relations(client)["original"]
    assert why_no_snapshot(table) is None
    client.execute(client.ddl.create_snapshot("snapshot", table))
    for partition in client.value(
        "SELECT groupUniqArray(partition_id) FROM system.parts "
        "WHERE database = currentDatabase() AND table = 'original'"
    ):
        client.execute(f"ALTER TABLE snapshot ATTACH PARTITION ID '{partition}' FROM original")
    assert client.value("SELECT sum(id) FROM snapshot") == total
    assert "TTL" not in read_relations(client)["snapshot"].engine_full


@pytest.mark.parametrize(("extra", "clauses"), SHAPES)
def test_every_row_is_in_the_snapshot(client, extra, clauses):
    create(client, f"(id UInt64, key UInt64, {extra}) ENGINE = MergeTree {clauses}")
    assert_snapshot_is_whole(client)


def test_a_table_that_was_altered_and_deleted_from(client):
    create(client, "(id UInt64, key UInt64) ENGINE = ReplacingMergeTree(key) ORDER BY id")
    client.execute("ALTER TABLE original ADD COLUMN later UInt8, MODIFY ORDER BY (id, later)")
    client.execute("DELETE FROM original WHERE id = 500")
    assert_snapshot_is_whole(client, 499000)


@pytest.mark.also_on_older(since="26.11")
def test_a_table_that_is_frozen_and_capped(client):
    create(
        client, f"(id UInt64, key UInt64) ENGINE = MergeTree PARTITION BY key {BY_ID} index_granularity = 8"
    )
    client.execute("ALTER TABLE original MODIFY SETTING max_table_size_rows = 10")
    client.execute("ALTER TABLE original MODIFY SETTING table_readonly = 1")
    assert_snapshot_is_whole(client)


@pytest.mark.parametrize(
    ("engine", "setting", "kind"),
    [
        ("MergeTree(day, id, 8192)", "allow_deprecated_syntax_for_merge_tree", "deprecated MergeTree syntax"),
        since("26.11", "MergeTree ORDER BY id UNIQUE KEY id", "allow_experimental_unique_key", "UNIQUE KEY"),
    ],
)
def test_a_table_that_shares_no_parts_is_known_beforehand(client, engine, setting, kind):
    create(client, f"(id UInt64, key UInt64, day Date) ENGINE = {engine}", rows=0, **{setting: 1})
    assert kind in why_no_snapshot(read_relations(client)["original"])
    client.execute("CREATE TABLE snapshot AS original ENGINE = MergeTree ORDER BY id")
    with pytest.raises(ServerError, match=r"UNIQUE KEY|different"):
        client.execute("ALTER TABLE snapshot ATTACH PARTITION ID 'all' FROM original")


def test_a_build_snapshots_an_adopted_table_and_a_planned_one_of_fixed_granularity(project):
    project.adopted_source(engine=f"MergeTree {BY_ID} index_granularity = 64, index_granularity_bytes = 0")
    project.with_stream(adopted=True).send(20)
    storage = 'order_by ["id"], partition_by "key", settings (index_granularity_bytes 0)'
    project.edit("pipelines/pl__main/parsed.sql", 'order_by ["id"]', storage)
    # With settings of its own, the child is replayed from a snapshot of its parent.
    project.edit(
        "pipelines/pl__main/totals.sql", "engine", "execution_settings (replay (max_threads 1)), engine"
    )
    project.build()
    project.assert_exact()
