"""The janitor drops only what is neither active, shared, young nor kept for rollback."""

import shutil

import pytest


def verdicts(project, *arguments):
    changes = project.json("janitor", *arguments)["changes"]
    return {change["name"]: (change["action"], change["reason"].partition(";")[0]) for change in changes}


@pytest.mark.slow
def test_it_previews_a_reason_for_each_deployment_and_drops_only_with_apply(shop):
    project = shop.project
    spare, previous, active = (shop.release("--select", "totals") for _ in range(3))
    abandoned, young = (shop.stage("--select", "totals") for _ in range(2))
    for deployment in (shop.first, spare, previous, active, abandoned):
        shop.age(deployment, days=8)
    before, limit = project.tables(), ("--minimum-rollback-deployments", 1)
    unwanted = ("drop", "not needed for rollback, and not active within the last 7 days")
    assert verdicts(project, *limit) == {
        shop.first: unwanted,
        spare: unwanted,
        previous: ("keep", "kept for rollback"),
        active: ("keep", "active"),
        abandoned: ("drop", "never published, and not staged within the last 7 days"),
        young: ("keep", "staged within the last 7 days"),
    }
    assert verdicts(project)[spare] == ("keep", "kept for rollback")
    assert f"keeps the shared tbl__parsed__{shop.first}" in project.run("janitor", *limit).output
    project.run("janitor", *limit, "--apply", input="n\n", code=1)
    assert project.tables() == before
    project.run("janitor", *limit, "--apply", input="y\n")
    assert shop.statuses() == {previous: "retained", active: "active", young: "staged"}
    stems = ("tbl__totals", "mv__totals", "view__report", "_streambuild_deployment")
    gone = {f"{stem}__{key}" for stem in stems for key in (shop.first, spare, abandoned)}
    assert before.keys() - project.tables().keys() == gone
    project.send(5)
    shop.rollback("--previous")
    project.assert_exact()


def test_age_counts_from_when_a_deployment_stopped_being_active(shop):
    shop.age(shop.first, days=30)
    shop.release("--full-refresh")
    found = verdicts(shop.project, "--minimum-rollback-deployments", 0)
    assert found[shop.first] == ("keep", "active within the last 7 days")


@pytest.mark.long
def test_a_shared_table_goes_with_its_last_user(shop):
    shop.release("--select", "totals")
    shop.clean()
    assert shop.clean()[shop.first] == ("keep", f"shared: a kept deployment uses tbl__parsed__{shop.first}")
    shop.release("--full-refresh")
    assert shop.clean()[shop.first][1].startswith("no longer shared")
    assert not any(shop.first in name for name in shop.project.tables())


@pytest.mark.long
def test_a_broken_deployment_does_not_count_for_rollback_and_stops_failing_inserts(shop):
    project = shop.project
    broken, _ = shop.release("--full-refresh"), shop.release("--full-refresh")
    project.execute(f"DROP TABLE tbl__parsed__{broken}")
    found = shop.clean(rollbacks=1)
    assert (found[shop.first][0], found[broken][0]) == ("keep", "drop")
    assert not any(broken in name for name in project.tables())
    project.send(5)
    project.assert_exact()


def test_it_refuses_to_strand_a_foreign_view(shop):
    shop.release("--full-refresh")
    shop.project.execute(f"CREATE VIEW pinned AS SELECT * FROM tbl__parsed__{shop.first}")
    limits = ("--retention-days", 0, "--minimum-rollback-deployments", 0)
    assert "would strand" in shop.project.run("janitor", *limits, "--apply", "--auto-approve", code=1).output


def test_it_cleans_up_after_a_pipeline_and_a_source_that_are_gone(shop):
    project = shop.project
    project.adopted_source("other", table="elsewhere")
    project.model("kept", 'SELECT id::UInt64 AS id FROM __source("other")', 'order_by ["id"]', "pl__other")
    shutil.rmtree(project.root / "pipelines/pl__main")
    (project.root / "sources/events.yml").unlink()
    assert "is ready" in shop.command("audit", shop.first)
    shop.release("--prune")
    shop.clean()
    assert not any("parsed" in name or "totals" in name for name in project.tables())
    project.send(5)
    project.assert_tidy()


@pytest.mark.long
def test_a_deployment_that_destroy_has_emptied_stays_active_but_is_not_kept_for_rollback(unbuilt):
    shop, project = unbuilt, unbuilt.project
    project.model("side", 'SELECT id::UInt64 AS id FROM __source("events")', 'order_by ["id"]', "pl__side")
    project.write("pipelines/pl__side/pipeline.toml", 'mode = "virtual"')
    project.send(20)
    with_side = shop.release()
    shutil.rmtree(project.root / "pipelines/pl__side")
    emptied = shop.release("--prune")
    project.run("destroy", "--select", "pipeline:pl__main", "--auto-approve")
    assert shop.statuses() == {emptied: "active", with_side: "retained"}
    assert shop.clean(rollbacks=1)[emptied] == ("keep", "active")

    rebuilt = shop.release()
    project.assert_exact()
    assert shop.clean(rollbacks=1)[with_side] == ("keep", "kept for rollback")
    assert shop.statuses() == {rebuilt: "active", with_side: "retained"}
    project.send(5)
    assert "tbl__parsed" in shop.rollback("--previous")
    assert project.value("SELECT count() FROM tbl__side") == 25 and "tbl__parsed" not in project.tables()
    shop.rollback("--previous")
    project.assert_exact()
