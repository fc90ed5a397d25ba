"""A build stages virtual models beside what is live, and readers notice nothing."""

import pytest

from tests.deployments.shop import PARSED, TOTALS_FILE, Shop
from tests.harness.project import PARSED_FROM_TABLE, REPORT, SUMMING, TOTALS
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

NAMED = "20260101T000000Z_tax"


def test_a_first_build_streams_under_its_id_and_publishes_nothing(unbuilt):
    project = unbuilt.project
    project.send(20)
    assert f"deployment promote {NAMED}" in project.build("--deployment-id", NAMED)
    served = {name for name in project.tables() if name.startswith(("tbl__", "view__"))}
    assert served == {f"{name}__{NAMED}" for name in ("tbl__parsed", "tbl__totals", "view__report")}
    project.send(5)
    unbuilt.assert_exact(NAMED)
    assert project.value(f"SELECT events FROM view__report__{NAMED}") == 25
    assert "exists already" in project.build("--deployment-id", NAMED, code=1)


def test_only_the_change_and_what_is_downstream_are_staged_and_the_rest_is_shared(shop):
    project = shop.project
    total = project.value("SELECT total FROM view__report")
    shop.scale_totals(2)
    second = shop.stage()
    shown = project.json("deployment", "show", second)
    assert shown["models"] == ["totals", "report"]
    assert {member["model"]: (member["built_by"], member["published"]) for member in shown["members"]} == {
        "parsed": (shop.first, True),
        "totals": (second, False),
        "report": (second, False),
    }
    assert project.value("SELECT total FROM view__report") == total
    assert project.value(f"SELECT total FROM view__report__{second}") == 2 * total
    assert "shared" in shop.command("show", second)


def test_no_change_makes_no_deployment_but_a_selection_does(shop):
    assert "no deployment is made" in shop.project.build()
    shop.scale_totals(2)
    second = shop.stage()
    assert (
        f"staged already. Publish them with `streambuild deployment promote {second} " in shop.project.build()
    )
    third = shop.stage("--select", "parsed")
    assert shop.statuses() == {shop.first: "active", second: "staged", third: "staged"}
    assert shop.project.json("deployment", "show", third)["models"] == ["parsed", "totals", "report"]
    assert "2 staged deployments still consume events" in shop.project.run("plan").output


@pytest.mark.slow
def test_the_whole_cycle_is_exact_under_kafka_traffic(project, pause=0.1):
    shop = Shop(project.with_stream(virtual=True))
    shop.policy(non_breaking="bounded-1s")
    first = shop.release()
    with traffic(project, pause=0.1) as seen:
        wait_until(
            lambda: project.value(
                "SELECT max(_replay_timestamp) - min(_replay_timestamp) > 2 FROM tbl__parsed"
            )
        )
        shop.add_column()
        bounded = shop.release()
        full = shop.release("--full-refresh")
        shop.rollback(first)
        shop.rollback("--previous")
    assert seen.reads
    for deployment in (first, bounded, full):
        shop.assert_exact(deployment)
    assert 0 < project.value(f"SELECT countIf(doubled = 0) FROM tbl__parsed__{bounded}") < project.sent
    assert project.value("SELECT countIf(doubled = 0) FROM tbl__parsed") == 0
    with traffic(project, pause=0.1):
        shop.clean()
    project.assert_exact()
    project.assert_tidy()


def test_a_mixed_build_asks_once_and_stages_first(unbuilt):
    project = unbuilt.project
    project.model("copy", PARSED_FROM_TABLE, pipeline="pl__direct")
    project.send(10)
    output = project.run("build", input="y\n").output
    assert output.count("Go ahead?") == 1
    assert output.index("Replay parsed") < output.index("Replay copy")
    assert project.value("SELECT count() FROM tbl__copy") == 10
    assert list(unbuilt.statuses().values()) == ["staged"]


def test_failed_audits_leave_it_staged_and_the_direct_part_unbuilt(shop):
    project = shop.project
    project.model("copy", PARSED_FROM_TABLE, pipeline="pl__direct")
    project.write("audits/small.sql", 'AUDIT (); SELECT * FROM __ref("totals") WHERE total > 5000')
    shop.scale_totals(100)
    output = project.build("--deployment-id", NAMED, code=1)
    assert "found 7 failing rows" in output and "stays staged" in output
    assert "found 7 failing rows" in project.build(code=1)
    assert "tbl__copy" not in project.tables()
    assert shop.statuses()[NAMED] == "staged"
    assert "found 7 failing rows" in shop.promote(NAMED, code=1)
    project.assert_tidy()


def test_a_model_that_fails_in_the_replay_leaves_nothing(shop):
    project = shop.project
    project.model("copy", PARSED_FROM_TABLE, pipeline="pl__direct")
    project.edit(PARSED, '__source("events")', '__source("events") WHERE NOT throwIf(id = 50)')
    before = project.tables()
    assert PARSED in project.build(code=1)
    assert project.tables() == before


@pytest.mark.long
def test_a_deployment_cannot_be_promoted_over_models_that_became_direct(unbuilt):
    staged = unbuilt.stage()
    unbuilt.project.write("pipelines/pl__main/pipeline.toml", 'mode = "direct"')
    unbuilt.project.build()
    assert "built as a direct model" in unbuilt.promote(staged, "--force", "--take-over", code=1)
    assert unbuilt.clean()[staged][0] == "drop"
    unbuilt.project.send(5)
    unbuilt.project.assert_exact()


@pytest.mark.long
def test_a_renamed_model_takes_over_its_stable_name(shop):
    project = shop.project
    (project.root / TOTALS_FILE).unlink()
    project.model("sums", TOTALS, f'{SUMMING}, relation_name "tbl__totals"')
    project.model("report", REPORT.replace("totals", "sums"), "kind view")
    second = shop.stage()
    assert "staged already" in project.build()
    with traffic(project, pause=0.1):
        shop.promote(second)
        shop.rollback("--previous")
        shop.rollback("--previous")
        shop.clean()
    assert f"tbl__totals__{shop.first}" not in project.tables()
    project.assert_exact()


@pytest.mark.long
def test_a_removed_model_is_served_until_a_pruned_deployment_is_promoted(shop):
    project = shop.project
    (project.root / "pipelines/pl__main/report.sql").unlink()
    shop.add_column()
    shop.release()
    shop.clean()
    project.send(5)
    assert project.value("SELECT events FROM view__report") == 105
    pruned = shop.stage("--prune")
    assert project.json("deployment", "show", pruned)["removed"] == ["report"]
    shop.promote(pruned)
    assert "view__report" not in project.tables()
    shop.rollback("--previous")
    assert project.value("SELECT events FROM view__report") == 105


@pytest.mark.long
def test_a_staged_model_that_stalls_the_stream_is_not_ready_and_its_fix_frees_the_stream(project):
    shop = Shop(project.with_stream(virtual=True))
    shop.release()
    project.edit(PARSED, '__source("events")', '__source("events") WHERE NOT throwIf(id = 3)')
    broken = shop.stage()
    project.send(5)
    wait_until(lambda: "stalls the source events" in shop.command("audit", broken, code=None))
    project.edit(PARSED, "throwIf(id = 3)", "id = 1000")
    fixed = shop.stage()
    assert shop.statuses()[broken] == "incomplete"
    project.send(5)
    shop.assert_exact(fixed)


def test_repeating_a_build_with_prune_stages_nothing_more(shop):
    shop.scale_totals(2)
    assert shop.stage("--prune") and not shop.stage("--prune")
    (shop.project.root / "pipelines/pl__main/report.sql").unlink()
    assert shop.stage("--prune") and not shop.stage("--prune")
