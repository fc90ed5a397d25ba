"""PostgreSQL sources, on a real PostgreSQL."""

import json
import shutil

import pytest

from tests.harness.postgres import PASSWORD, running_postgres
from tests.harness.project import KEYS
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

COPY = 'SELECT key::UInt64 AS key, label::String AS label FROM __source("crm")'
LABELLED = """
    SELECT p.id::UInt64 AS id, c.label::String AS label FROM __ref("parsed") AS p
    LEFT JOIN __ref("customers", ref_type="reference") AS c {} ON p.key = c.key"""


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


class Crm:
    """A table in PostgreSQL, with a user of its own, and the model `customers` that copies it."""

    def __init__(self, project, postgres):
        self.project, self.postgres, self.name = project, postgres, project.database
        self.sql(f"""CREATE TABLE {{0}} AS SELECT key, 'old' AS label FROM generate_series(0, {KEYS - 1}) key;
            CREATE USER {{0}}; GRANT SELECT ON {{0}} TO {{0}}""")
        postgres.set_password(self.name, PASSWORD)
        self.declare()
        project.model("customers", COPY, 'order_by ["key"]', pipeline="pl__crm")

    def sql(self, text):
        self.postgres.execute(text.format(self.name))

    def declare(self, **keys):
        source = {"name": "crm", "kind": "postgres", "host": self.postgres.host, "port": self.postgres.port}
        source |= {"database": "postgres", "table": self.name, "user": self.name}
        source |= {"password_env": "CRM_PASSWORD", "refresh": "1 YEAR", "append": False, **keys}
        self.project.write("sources/crm.yml", json.dumps({"sources": [source]}))

    def refresh(self):
        for command in ("REFRESH", "WAIT"):
            self.project.execute(f"SYSTEM {command} VIEW mv__customers")

    def labels(self, table="tbl__customers"):
        return dict(self.project.rows(f"SELECT label, count() FROM {table} GROUP BY label"))


@pytest.fixture
def crm(project, postgres, monkeypatch):
    monkeypatch.setenv("CRM_PASSWORD", PASSWORD)
    return Crm(project, postgres)


@pytest.mark.also_on_older(since="25.8")
def test_the_model_is_filled_by_the_build_and_then_refreshed(project, crm):
    crm.declare(refresh="1 SECOND")
    project.build()
    assert crm.labels() == {"old": KEYS}
    crm.sql("UPDATE {0} SET label = 'new'; DELETE FROM {0} WHERE key = 0")
    wait_until(lambda: crm.labels() == {"new": KEYS - 1})
    assert project.json("plan", "--changed")["empty"]
    project.assert_tidy()


def test_a_refresh_under_way_is_no_part_of_a_plan(project, crm):
    crm.sql("""CREATE VIEW {0}_slow AS SELECT * FROM {0}; GRANT SELECT ON {0}_slow TO {0}""")
    crm.declare(table=f"{crm.name}_slow")
    project.build()
    crm.sql("CREATE OR REPLACE VIEW {0}_slow AS SELECT {0}.* FROM {0}, pg_sleep(2)")
    project.execute("SYSTEM REFRESH VIEW mv__customers")
    wait_until(lambda: any(name.startswith(".tmp") for name in project.tables()))
    assert project.json("plan", "--changed", "--prune")["changes"] == []


def test_append_keeps_each_refresh_and_only_a_full_refresh_loses_them(project, crm):
    crm.declare(append=True)
    project.build()
    assert crm.labels() == {"old": KEYS}
    crm.sql("UPDATE {0} SET label = 'new'")
    crm.refresh()
    assert crm.labels() == {"old": KEYS, "new": KEYS}
    assert "keeps all 14 rows" in project.build()
    assert "--allow-history-loss" in project.build("--full-refresh", code=1)
    project.build("--full-refresh", "--allow-history-loss")
    assert crm.labels() == {"new": KEYS}


@pytest.mark.slow
def test_a_stream_joins_it_through_refreshes_and_rebuilds(project, crm):
    project.with_stream(adopted=True).model("labelled", LABELLED.format(""), 'order_by ["id"]')
    project.send(20)
    project.build()
    with traffic(project, reads=["SELECT count() FROM tbl__customers"], pause=0.05):
        crm.sql("UPDATE {0} SET label = 'new'")
        for _ in range(4):
            crm.refresh()
        project.build("--select", "customers")
        crm.refresh()
    assert crm.labels("tbl__labelled") == {"new": project.sent}


def test_what_would_count_rows_twice_is_refused(project, crm):
    crm.declare(append=True)
    project.with_stream(adopted=True).model("labelled", LABELLED.format(""), 'order_by ["id"]')
    assert "would count rows twice" in project.build(code=1)

    project.edit("pipelines/pl__crm/customers.sql", "MODEL (", 'MODEL (engine "ReplacingMergeTree()", ')
    project.model("labelled", LABELLED.format("FINAL"), 'order_by ["id"]')
    project.build()
    crm.refresh()
    project.send(10)
    assert crm.labels("tbl__labelled") == {"old": 10}

    project.model("child", COPY.replace('__source("crm")', '__ref("customers")'), 'order_by ["key"]')
    assert "cannot drive a table model" in project.build(code=1)


def test_append_cannot_be_turned_on_under_a_live_join(project, crm):
    project.with_stream(adopted=True).model("labelled", LABELLED.format(""), 'order_by ["id"]')
    project.build()
    crm.declare(append=True)
    project.edit("pipelines/pl__main/labelled.sql", "MODEL (", "MODEL (enabled false, ")
    output = project.build("--changed", code=1)
    assert "labelled" in output and "twice" in output


def test_the_plan_warns_of_appended_sums_and_refuses_an_old_server(project, crm, monkeypatch):
    crm.declare(append=True, table=f"public.{crm.name}")
    project.edit("pipelines/pl__crm/customers.sql", "MODEL (", 'MODEL (engine "SummingMergeTree()", ')
    assert "to the totals of customers again" in project.json("plan")["warnings"][0]
    monkeypatch.setattr("streambuild.planner.rebuild.schedules.FIRST_VERSION_WITH_REFRESH", (99, 1))
    assert "ClickHouse 99.1 or later" in project.build(code=1)


def test_a_view_reads_postgres_itself(project, crm):
    project.model("direct", COPY, "kind view", pipeline="pl__crm")
    project.build()
    crm.sql("UPDATE {0} SET label = 'new'")
    assert crm.labels("view__direct") == {"new": KEYS}
    assert project.json("query", 'SELECT count() FROM __source("crm")')["rows"] == [[KEYS]]


def test_a_new_column_can_be_read(project, crm):
    project.build()
    crm.sql("ALTER TABLE {0} ADD COLUMN tier int DEFAULT 3")
    project.edit("pipelines/pl__crm/customers.sql", "SELECT ", "SELECT tier::UInt8 AS tier, ")
    project.build("--changed")
    crm.refresh()
    assert project.value("SELECT sum(tier) FROM tbl__customers") == 3 * KEYS


def test_a_new_password_is_taken_up_without_a_rebuild(project, crm, monkeypatch):
    crm.declare(append=True)
    project.build()
    crm.postgres.set_password(crm.name, "rotated-secret")
    monkeypatch.setenv("CRM_PASSWORD", "rotated-secret")
    assert "password changed" in project.build("--changed")
    crm.refresh()
    assert crm.labels() == {"old": 2 * KEYS}
    assert project.json("plan", "--changed")["empty"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"table": "absent"}, "absent"), ({"password_env": "CRM_UNSET"}, "CRM_UNSET, which is not set")],
)
def test_a_source_that_cannot_be_read_changes_nothing(project, crm, keys, cause):
    project.build()
    before = project.tables()
    crm.declare(**keys)
    output = project.build(code=1)
    assert "sources/crm.yml" in output and cause in output
    assert project.tables() == before


def test_other_pipelines_build_without_the_password(project, crm, monkeypatch):
    project.with_stream(adopted=True)
    monkeypatch.delenv("CRM_PASSWORD")
    assert "customers" not in project.build("--select", "pipeline:pl__main")


def test_the_password_appears_nowhere(project, crm, monkeypatch):
    commands = ["compile", "discover --json", "plan --verbose", "build --auto-approve --events", "status"]
    commands += ["status --json", "plan --json", "doctor"]
    seen = [project.run(*command.split(), code=None).output for command in commands]
    seen += [path.read_text() for path in project.root.rglob("*") if path.is_file()]
    seen.append(str(project.rows("SELECT * FROM _streambuild_runs")))
    seen.append(str(project.rows("SELECT * FROM system.tables WHERE database = currentDatabase()")))
    monkeypatch.setenv("CRM_PASSWORD", f"wrong {PASSWORD}")
    seen.append(project.build(code=1))
    assert "authentication failed" in seen[-1]
    assert not [text for text in seen if PASSWORD[:8] in text or PASSWORD[-8:] in text]


def test_status_shows_the_last_refresh_and_its_error(project, crm):
    project.build()
    crm.refresh()
    refresh = project.json("status")["models"][0]["refresh"]
    assert refresh["last_success"] and not refresh["error"]
    assert "Last refresh" in project.run("status").output
    crm.sql("REVOKE SELECT ON {0} FROM {0}")
    project.execute("SYSTEM REFRESH VIEW mv__customers")
    wait_until(lambda: "permission denied" in project.run("status", code=None).output, 20)
    assert crm.labels() == {"old": KEYS}


def test_pruning_drops_the_view_and_the_link(project, crm):
    project.with_stream(adopted=True).build()
    (project.root / "sources/crm.yml").unlink()
    shutil.rmtree(project.root / "pipelines/pl__crm")
    project.build("--changed", "--prune")
    assert not {"raw__crm", "tbl__customers", "mv__customers"} & project.tables().keys()
