"""`import` writes models that give the same rows as the views that they stand for."""

import shutil
from collections import Counter

import pytest
from click.testing import CliRunner

from streambuild.api import Workspace
from streambuild.cli.main import program
from streambuild.project.settings import Overrides
from streambuild.warehouse.client import Client
from tests.harness.servers import REPOSITORY

# Each table, with the rows that three messages give it.
ROWS = {"archive": 3, "`Flow-Tags`": 6, "rounded": 3, "by_kind": 3, "both_ways": 6, "keyed": 3, "filtered": 2}


@pytest.mark.slow
def test_odd_queries_give_the_same_rows_after_the_take_over(handwritten, monkeypatch):
    project = handwritten.create("knowledge_base").project

    def send(times):
        messages = [{"id": id, "tags": ["x", "y"], "bytes": id - 0.25} for id in (1, 2, 3)]
        project.produce(messages, key="k", headers={"origin": "edge"}, partition=0)
        handwritten.assert_counts(
            {f"SELECT count() FROM {name}": times * rows for name, rows in ROWS.items()}
        )
        return {name: Counter(map(repr, project.rows(f"SELECT * FROM {name}"))) for name in ROWS}

    before, sent = send(1), []
    with monkeypatch.context() as patch:
        patch.setattr(Client, "execute", lambda _, sql, *__: sent.append(sql))
        report = handwritten.imported()
    assert sent == []
    assert report["left_alone"] == {
        "flows": "a model cannot have the engine Distributed",
        "flows_mv": "its table flows stays",
        "from_tsv": "the view tsv_mv, which stays, fills it",
        "trace": "a Log table takes one writer at a time, and a take-over needs two",
        "trace_mv": "its table trace stays",
        "tsv_mv": "its Kafka table tsv_queue stays",
        "tsv_queue": "a source cannot read the format TSV",
    }
    assert {"AVRO_REGISTRY_USERNAME", "AVRO_REGISTRY_PASSWORD"} <= set(report["environment"])
    assert "hunter2" not in (project.root / "sources/avro.yml").read_text()
    project.build("--take-over")
    assert send(2) == {name: rows + rows for name, rows in before.items()}
    handwritten.assert_counts({"SELECT count() FROM flows_local": 6})
    assert project.json("plan")["empty"]


@pytest.mark.slow
def test_dictionaries_refreshable_views_and_views_on_views_are_taken_over(handwritten):
    project = handwritten.create("reporting").project
    reads = (
        "SELECT * FROM visits FINAL ORDER BY ALL",
        "SELECT views, twice FROM totals",
        "SELECT * FROM snapshots WHERE taken < '2020-01-01'",
        "SELECT * FROM top_sites ORDER BY ALL",
        "SELECT * FROM all_pageviews ORDER BY ALL",
        "SELECT * FROM both_counts",
        "SELECT * FROM of_site(site = 1)",
        "SELECT dictGet('site_ids', 'id', 'b.example')",
    )
    for view in ("totals_mv", "top_sites"):
        project.execute(f"SYSTEM WAIT VIEW {view}")
    before, report = list(map(project.rows, reads)), handwritten.imported()
    assert all(before) and report["left_alone"].keys() == {"with_default", "nightly"}
    assert 'dictGet(__ref("site_names")' in (project.root / "pipelines/pl__pageviews/visits.sql").read_text()
    project.build("--take-over")
    assert list(map(project.rows, reads)) == before
    assert {"visits_mv", "totals_mv", "snapshots_mv"}.isdisjoint(project.tables())
    assert project.json("plan", "--changed")["empty"]
    project.execute("INSERT INTO pageviews (site_id) VALUES (1)")
    project.run("refresh")
    assert (
        project.rows("SELECT views FROM totals") == project.rows("SELECT max(views) FROM snapshots") == [(4,)]
    )
    handwritten.go_back()
    project.execute("INSERT INTO pageviews (site_id) VALUES (1)")
    assert project.rows("SELECT sum(views) FROM visits_mv WHERE domain = 'a.example'") == [(4,)]


def test_what_does_not_fit_is_refused_before_anything_changes(handwritten):
    project = handwritten.project
    handwritten.run_script("""
        CREATE TABLE hits (n UInt64, at DateTime) ENGINE = MergeTree ORDER BY at;
        CREATE TABLE copy (n UInt64) ENGINE = MergeTree ORDER BY n;
        CREATE MATERIALIZED VIEW copy_mv TO copy AS SELECT n FROM hits;
    """)
    handwritten.imported()
    path, tables = "pipelines/pl__hits/copy.sql", project.tables()
    project.edit(path, 'order_by ["n"]', 'order_by ["n"], partition_by "n % 2"')
    assert "only the model has `PARTITION BY n % 2`" in project.build("--take-over", code=1)
    project.edit(path, ', partition_by "n % 2"', "")
    assert "copy_mv fills copy too" in project.build("--take-over", "--full-refresh", code=1)
    for view, message in (
        ("MATERIALIZED VIEW late TO copy AS SELECT n + 1 AS n FROM hits", "no model takes its place"),
        ("VIEW late AS SELECT n FROM copy_mv", "would strand"),
    ):
        project.execute(f"CREATE {view}")
        assert message in project.build("--take-over", code=1)
        project.execute("DROP VIEW late")
    assert project.tables() == tables
    again = CliRunner().invoke(program, ["import", str(project.root), "--database", project.database])
    assert "is not empty" in again.output


def test_the_example_survives_a_round_trip(handwritten, tmp_path):
    project = handwritten.project
    shutil.copytree(
        REPOSITORY / "example_project",
        project.root,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "target"),
    )
    project.configure(
        f'[vars]\nlarge_order_amount = 100\n[defaults]\nkafka_broker_list = "{project.servers.broker}"'
    )
    project.edit("sources/shop.yml", "shop.order_events", project.topic)
    project.edit("sinks/sales.yml", "shop.sales", f"{project.topic}_sales")
    project.create_topic(f"{project.topic}_sales")
    staged = project.json("build", "--auto-approve", "--confirm", "DEPLOY_ORDERS")["plan"]["deployment_id"]
    project.run("deployment", "promote", staged, "--auto-approve", "--force")
    assert handwritten.imported(tmp_path / "again")["left_alone"].keys() == {"sales_feed"}

    def described(root):
        graph = Workspace(root, Overrides()).graph
        return {
            name: (m.pipeline, m.mode, m.fingerprint, m.column_descriptions)
            for name, m in graph.models.items()
        }

    assert described(tmp_path / "again") == described(project.root)
    project.root = tmp_path / "again"
    plan = project.json("plan", "--changed")
    # The lookup's rows are the same, but its file is another.
    assert [change["name"] for change in plan["changes"] if change["action"] != "keep"] == ["products"]
    assert not [text for text in plan["warnings"] if "source update" in text]
