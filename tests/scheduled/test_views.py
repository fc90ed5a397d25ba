import pytest

from tests.harness.project import Project
from tests.harness.reconfigured import restart
from tests.harness.servers import Servers

OF_KEY = 'SELECT * FROM __ref("everything") WHERE key = {key:UInt64} AND toYear(toDate({day:String})) > 0'
TOTAL = """SELECT count() AS events, max(id) FROM __ref("of_key")(key = {k:UInt8}, day = '2026-01-01') AS p"""


def with_views(project):
    project.model(
        "everything", 'SELECT * FROM __ref("parsed")', 'kind view, columns (id (description "An id"))'
    )
    project.model("of_key", OF_KEY, "kind view")
    project.model("of_next", TOTAL, "kind view")
    project.model("of_two", 'SELECT events FROM __ref("of_next")(k = 2)', "kind view")
    return project


@pytest.mark.also_on_older
@pytest.mark.parametrize("virtual", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_views_read_views_take_parameters_and_need_no_casts(project, virtual):
    plan = with_views(project.with_stream(adopted=True, virtual=virtual)).json("build", "--auto-approve")[
        "plan"
    ]
    if virtual:
        project.run("deployment", "promote", plan["deployment_id"], "--auto-approve")
    project.send(100)
    assert project.rows("SELECT * FROM view__of_next(k = 1)") == [(15, 99)]
    assert project.rows("SELECT * FROM view__of_two") == [(14,)]
    assert "99" in project.run("query", 'SELECT * FROM __ref("of_next")(k = 1)').output
    assert project.json("plan", "--changed")["changes"] == []
    project.write(
        "tests/views.sql",
        """TEST (); WITH __ref__parsed AS (SELECT 2 AS key), __expected__of_two AS (SELECT 1 AS events),
        __assert__empty AS (SELECT * FROM __ref("of_next")(k = 3) WHERE events > 0) SELECT 1""",
    )
    project.run("test")
    project.edit("pipelines/pl__main/of_key.sql", "WHERE key", "WHERE kye")
    assert "pipelines/pl__main/of_key.sql" in project.run("plan", code=1).output


@pytest.mark.slow
def test_views_over_views_see_all_shards_also_after_a_restart(own_sandbox, tmp_path):
    sandbox = own_sandbox(2)
    with Project(tmp_path / "project", Servers.of(sandbox)) as project:
        with_views(project.with_stream()).configure(target='cluster = "sandbox"')
        project.model(
            "names", 'SELECT 1::UInt8 AS id, events::UInt64 FROM __ref("of_two")', 'kind dictionary, key "id"'
        )
        project.run("compile", "--check")
        project.build()
        project.wait_for_group()
        project.send(100)
        project.assert_exact()
        restart(sandbox)
        assert project.rows("SELECT * FROM dist__of_next(k = 1)") == [(15, 99)]
        assert project.rows("SELECT * FROM dist__of_two") == [(14,)]
        assert project.total("SELECT * FROM view__of_two") == 14
        assert project.value("SELECT dictGet('dict__names', 'events', 1)") == 14
