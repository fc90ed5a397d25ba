"""What the model format has for imported tables: declared columns, shared tables and other databases."""

import pytest
from click.testing import CliRunner

from streambuild.cli.main import program
from tests.harness.project import PARSED_FROM_TABLE, SUMMING
from tests.harness.traffic import traffic

DECLARED = """order_by ["id"], columns (
    twice (type "UInt64", materialized "amount * 2", position 2),
    stamp (type "DateTime64(9)", materialized "now64(9)"),
    note (type "String", default "concat('n', toString(id))"), blank (type "Array(UInt8)"),
    ratio (type "UInt64", alias "intDiv(100, amount)"))"""
COUNTED = "SELECT key::UInt64 AS key, count()::UInt64 AS {} FROM {} GROUP BY key"


@pytest.mark.also_on_older
def test_declared_columns_are_computed_by_the_table_and_kept(project):
    project.adopted = True
    project.adopted_source()
    project.model("parsed", PARSED_FROM_TABLE, DECLARED)
    project.model(
        "sums",
        'SELECT sum(twice)::UInt64 AS total FROM __ref("parsed")',
        'engine "SummingMergeTree()", order_by []',
    )
    project.send(5)
    project.build()
    # The first event's amount is 0, on which the alias would throw if an insert computed it.
    project.send(100)
    described = project.rows(f"""SELECT name, default_kind FROM system.columns
        WHERE database = '{project.database}' AND table = 'tbl__parsed' ORDER BY position""")
    assert described[:2] + described[-4:] == [
        ("id", ""), ("twice", "MATERIALIZED"),
        ("stamp", "MATERIALIZED"), ("note", "DEFAULT"), ("blank", ""), ("ratio", "ALIAS"),
    ]  # fmt: skip
    assert project.rows("SELECT twice, note, blank, ratio FROM tbl__parsed WHERE id = 4") == [
        (8, "n4", [], 25)
    ]
    assert project.value("SELECT sum(total) FROM tbl__sums") == 2 * project.value(
        "SELECT sum(amount) FROM incoming"
    )
    assert project.json("plan", "--changed")["empty"]
    assert {found["outcome"] for found in project.json("verify")["models"]} == {"matches"}

    stamps = "SELECT sum(cityHash64(stamp)) FROM tbl__parsed"
    before = project.value(stamps)
    project.edit(
        "pipelines/pl__main/parsed.sql", "blank (", 'more (type "UInt64", materialized "id + 1"), blank ('
    )
    assert "by hand" not in project.build("--changed", "--forward-only")
    assert (project.value(stamps), project.value("SELECT countIf(more = id + 1) FROM tbl__parsed")) == (
        before,
        105,
    )


def test_a_published_model_shows_its_computed_columns(project):
    project.with_stream(adopted=True, virtual=True).model("parsed", PARSED_FROM_TABLE, DECLARED)
    project.send(5)
    staged = project.json("build", "--auto-approve")["plan"]["deployment_id"]
    project.run("deployment", "promote", staged, "--auto-approve")
    assert project.rows("SELECT twice, note, ratio FROM tbl__parsed WHERE id = 4") == [(8, "n4", 25)]


@pytest.mark.slow
def test_models_of_two_sources_fill_one_table_through_rebuilds(handwritten):
    project, other = handwritten.project, handwritten.other
    project.configure()
    project.adopted = True
    project.adopted_source()
    project.execute(f"CREATE TABLE {other}.refunds (key UInt64) ENGINE = MergeTree ORDER BY key")
    keys = f"kind: stream_table, database: {other}, table_name: refunds, replay_boundary: {{mode: none}}"
    project.write("sources/refunds.yml", f"sources: [{{name: refunds, {keys}}}]")
    header = f'{SUMMING}, history forward_only, columns (refunded (type "UInt64"))'
    project.model("ledger", COUNTED.format("sold", '__source("events")'), header)
    project.model("refunded", COUNTED.format("refunded", '__source("refunds")'), "into ledger", "pl__refunds")
    both = 'SELECT sum(sold + refunded)::UInt64 AS n FROM __ref("ledger")'
    project.model("both", both, 'engine "SummingMergeTree()", order_by []')

    def write():
        project.send(10)
        project.execute(f"INSERT INTO {other}.refunds SELECT number FROM numbers({project.sent}, 10)")

    def assert_exact():
        assert project.rows("SELECT sum(sold), sum(refunded) FROM tbl__ledger") == [
            (project.sent, project.sent)
        ]
        assert project.value("SELECT sum(n) FROM tbl__both") == 2 * project.sent
        assert project.json("plan", "--changed")["empty"]

    with traffic(project, (), write):
        project.build()
        project.edit("pipelines/pl__main/ledger.sql", "count()", "sum(1)")
        project.edit("pipelines/pl__refunds/refunded.sql", "count()", "sum(1)")
        assert "refunded is not replayed" in project.build("--changed")
        project.build("--select", "both")
    assert_exact()
    assert "--allow-history-loss" in project.build("--select", "ledger", "--full-refresh", code=1)
    assert "no part of it" in project.build("--select", "ledger", "--keep-history", code=1)
    with traffic(project, (), write):
        project.build("--select", "ledger", "--full-refresh", "--allow-history-loss")
    assert_exact()
    assert "several models fill tbl__ledger" in project.run("verify").output
    assert all(source["health"] == "ok" for source in project.json("status")["sources"])
    project.run("destroy", "--select", "ledger+", "--auto-approve")
    write()
    project.assert_tidy()


@pytest.mark.parametrize(
    ("header", "other", "message"),
    [
        ('columns (x (default "1"))', None, "give it a type"),
        ('columns (id (alias "1"))', None, "`id` is an output, so it takes no `alias`"),
        ('columns (x (type "UInt8", alias "1", default "2"))', None, "exclude each other"),
        ('columns (x (type "UInt8", alias "1", codec "LZ4"))', None, "An alias is not stored"),
        ("", "into parsed", "history forward_only"),
        ("history forward_only", "into parse", "Did you mean `parsed`"),
        ("history forward_only", 'into parsed, ttl "now()"', "`ttl` does not go with `into`"),
        ("history forward_only", "into other", "one of them must have no `into`"),
    ],
)
def test_mistakes_are_named(tmp_path, header, other, message):
    CliRunner().invoke(program, ["init", str(tmp_path)])
    (folder,) = (tmp_path / "pipelines").iterdir()
    select = 'SELECT kafka_offset::Int64 AS id FROM __source("events")'
    (folder / "parsed.sql").write_text(f'MODEL (order_by ["id"], {header}); {select}')
    if other:
        (folder / "other.sql").write_text(f"MODEL ({other}); {select}")
    result = CliRunner().invoke(program, ["compile", "--project-dir", str(tmp_path)])
    assert result.exit_code == 1 and message in result.output, result.output
