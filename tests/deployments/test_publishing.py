"""Promotion and rollback switch the stable names, and refuse what would be wrong."""

import pytest

from tests.deployments.shop import PARSED
from tests.harness.project import PARSED_FROM_TABLE
from tests.harness.traffic import traffic

CHILD = 'SELECT id::UInt64 AS id FROM __ref("parsed")'


def test_promote_shows_the_plan_and_asks(shop):
    project = shop.project
    shop.scale_totals(2)
    second = shop.stage()
    declined = shop.command("promote", second, input="n\n", code=1)
    assert f"now reads tbl__totals__{second}" in declined and "Not approved" in declined
    assert project.value("SELECT total FROM view__report") == 4950
    shop.command("promote", second, input="y\n")
    assert project.value("SELECT total FROM view__report") == 9900
    assert shop.statuses() == {shop.first: "retained", second: "active"}
    assert "active already" in shop.promote(second)
    assert "deployment rollback" in shop.promote(shop.first, code=1)


def test_rollback_returns_to_a_deployment_that_has_kept_streaming(shop):
    project = shop.project
    assert "No earlier deployment" in shop.rollback("--previous", code=1)
    shop.add_column()
    second = shop.stage()
    assert "never been published" in shop.rollback(second, code=1)
    shop.promote(second)
    project.send(20)
    assert "- doubled UInt64" in shop.rollback("--previous")
    assert shop.statuses() == {shop.first: "active", second: "retained"}
    project.assert_exact()


def test_readers_see_no_error_and_no_falling_count_while_it_switches(shop):
    shop.add_column()
    shop.release()
    with traffic(shop.project, pause=0.01) as seen:
        for _ in range(4):
            shop.rollback("--previous")
    assert seen.reads > 4
    shop.project.assert_exact()


def test_the_stable_view_merges_a_replacing_table(unbuilt):
    project = unbuilt.project
    project.edit(PARSED, 'order_by ["id"]', 'engine "ReplacingMergeTree(id)", order_by ["key"]')
    deployment = unbuilt.release()
    project.execute(f"SYSTEM STOP MERGES tbl__parsed__{deployment}")
    project.send(7)
    project.send(7)
    assert project.value(f"SELECT count() FROM tbl__parsed__{deployment}") == 14
    for table in ("tbl__parsed", "tbl__parsed FINAL"):
        assert project.rows(f"SELECT count(), min(id) FROM {table}") == [(7, 7)]
    # A filter must not bring back a row that has been replaced.
    assert project.value("SELECT count() FROM tbl__parsed WHERE id < 7") == 0


@pytest.mark.slow
def test_an_incomplete_deployment_is_never_published(shop):
    project = shop.project
    shop.scale_totals(2)
    second = shop.stage()
    project.execute(f"DROP TABLE mv__totals__{second}")
    assert shop.statuses()[second] == "incomplete"
    assert f"mv__totals__{second} is missing" in shop.command("audit", second, code=1)
    assert "stopped" in shop.command("show", second)
    assert "is incomplete" in shop.promote(second, "--force", code=1)
    shop.release()
    project.execute(f"DROP TABLE view__report__{shop.first}")
    assert "is incomplete" in shop.rollback("--previous", code=1)
    assert "cannot be compared" in shop.command("diff", shop.first, code=1)


@pytest.mark.slow
def test_a_rival_change_to_the_same_model_outdates_a_deployment(shop):
    shop.scale_totals(2)
    slower = shop.stage()
    shop.scale_totals(3)
    shop.release()
    assert shop.statuses()[slower] == "outdated"
    assert "another version of totals has been published" in shop.promote(slower, "--force", code=1)
    shop.rollback("--previous")
    shop.promote(slower)
    assert shop.project.value("SELECT total FROM view__report") == 9900


@pytest.mark.long
def test_a_change_to_an_input_or_a_new_reader_outdates_a_deployment(shop):
    project = shop.project
    project.model("child", CHILD, 'order_by ["id"]')
    with_child = shop.stage()
    (project.root / "pipelines/pl__main/child.sql").unlink()
    shop.add_column()
    with_column, spare = shop.stage(), shop.stage("--select", "parsed")
    shop.promote(with_column)
    assert "child reads another version of parsed" in shop.promote(with_child, code=1)
    shop.rollback("--previous")
    shop.promote(with_child)
    assert "child reads another version of parsed" in shop.promote(spare, code=1)


def test_independent_changes_are_promoted_in_any_order(shop):
    project = shop.project
    project.model("child", CHILD, 'order_by ["id"]')
    shop.scale_totals(2)
    with_child, with_totals = shop.stage("--select", "child"), shop.stage("--select", "totals")
    shop.promote(with_totals)
    shop.promote(with_child)
    shop.clean()
    assert project.value("SELECT count() FROM tbl__child") == 100
    assert project.value("SELECT total FROM view__report") == 9900
    assert "no deployment is made" in project.build()


def test_a_foreign_table_under_a_stable_name_needs_take_over(unbuilt):
    project = unbuilt.project
    project.execute("CREATE TABLE tbl__parsed ENGINE = MergeTree ORDER BY () AS SELECT 1 AS precious")
    assert "Promoting will need --take-over" in project.run("plan").output
    deployment = unbuilt.stage()
    assert "--take-over" in unbuilt.promote(deployment, "--force", code=1)
    assert project.value("SELECT precious FROM tbl__parsed") == 1
    assert "tbl__parsed holds 1 row" in unbuilt.promote(deployment, "--take-over", code=1)
    unbuilt.promote(deployment, "--take-over", "--force")
    project.send(5)
    project.assert_exact()


def test_a_switch_that_would_break_a_foreign_view_is_refused(shop):
    shop.add_column()
    shop.release()
    shop.project.execute("CREATE VIEW dashboard AS SELECT doubled FROM tbl__parsed")
    assert "would break the view" in shop.rollback("--previous", code=1)
    assert shop.project.value("SELECT count() FROM dashboard") == 100


def test_promoting_the_active_deployment_restores_a_dropped_stable_view(shop):
    shop.project.execute("DROP VIEW tbl__totals")
    assert "tbl__totals does not read" in shop.command("list")
    shop.promote(shop.first)
    shop.project.assert_exact()


def test_bad_arguments_are_explained(project):
    project.adopted_source()
    project.model("parsed", PARSED_FROM_TABLE)
    assert "There are no deployments" in project.run("deployment", "list").output
    for command in ("show", "diff", "audit", "promote", "rollback"):
        assert (
            "There is no deployment `x'; --`" in project.run("deployment", command, "x'; --", code=1).output
        )
    usages = [["rollback"], ["rollback", "x", "--previous"], ["diff", "a:"], ["diff", "a:b:c"]]
    for arguments in [*usages, ["promote", "x", "--json"]]:
        project.run("deployment", *arguments, code=2)
    project.run("janitor", "--retention-days", "-1", code=2)
    assert list(project.tables()) == ["incoming"]


def test_status_does_not_call_a_model_staged_that_was_rolled_back(shop):
    project = shop.project
    project.model("extra", 'SELECT id::UInt64 AS id FROM __ref("parsed")', 'order_by ["id"]')

    def state():
        return {model["name"]: model["state"] for model in project.json("status")["models"]}["extra"]

    second = shop.stage()
    assert state() == "staged"
    shop.promote(second)
    shop.rollback("--previous")
    assert state() == "not_built"
