"""Whatever is killed, readers are served, and the next run finishes or undoes it."""

import signal

import pytest

from tests.deployments.shop import NOTHING_YOUNG
from tests.harness.kills import Doomed, kill_points
from tests.harness.traffic import traffic


def heal(project):
    project.run("janitor", "--apply", "--auto-approve")
    project.assert_tidy()


@pytest.mark.long
def test_a_killed_staging_leaves_a_whole_deployment_or_none(shop):
    project = shop.project
    shop.send_old(50, hours=48)
    shop.policy(non_breaking="bounded-1d")
    shop.add_column()
    command = ["build", "--auto-approve", "--select", "parsed"]
    with traffic(project, pause=0.3):
        for _ in kill_points(project, *command, step=12, first=7):
            heal(project)
            statuses = shop.statuses()
            assert set(statuses.values()) <= {"active", "staged"}
            assert sum(name.startswith("tbl__parsed__") for name in project.tables()) == len(statuses)
        before = len(shop.statuses())
        # In the middle of the switch: the first is the journal, which quotes the others.
        assert Doomed(project, command, ["RENAME"] * 3).wait() == -signal.SIGKILL
        heal(project)
    assert list(shop.statuses().values()).count("staged") == before
    for deployment in shop.statuses():
        shop.assert_exact(deployment)


@pytest.mark.slow
def test_a_killed_promote_is_finished_by_the_next_one(shop):
    project = shop.project
    shop.add_column()
    second = shop.stage()
    with traffic(project, pause=0.3):
        # The first is the journal, which quotes the others.
        doomed = Doomed(project, ["deployment", "promote", second, "--auto-approve"], ["EXCHANGE"] * 3)
        assert doomed.wait() == -signal.SIGKILL
        assert "tbl__parsed does not read" in shop.command("list")
        assert "active already" in shop.promote(second)
    assert shop.statuses() == {shop.first: "retained", second: "active"}
    project.assert_exact()
    project.assert_tidy()


@pytest.mark.long
def test_repeating_a_killed_rollback_rolls_back_once(shop):
    project = shop.project
    shop.add_column()
    second = shop.release()
    kills = 0
    with traffic(project, pause=0.3):
        for _ in kill_points(
            project, "deployment", "rollback", "--previous", "--auto-approve", step=5, first=2
        ):
            kills += 1
            shop.rollback("--previous")
            listed = project.json("deployment", "list")["deployments"]
            assert {found["id"]: (found["status"], found["problems"]) for found in listed} == {
                shop.first: ("active", []),
                second: ("retained", []),
            }
            project.assert_tidy()
            shop.rollback(second)
    assert kills > 3
    project.assert_exact()


@pytest.mark.long
def test_a_killed_janitor_is_finished_by_the_next_run(shop):
    project = shop.project
    second = shop.release("--full-refresh")
    command = ["janitor", *NOTHING_YOUNG, "--minimum-rollback-deployments", "0", "--apply", "--auto-approve"]
    with traffic(project, pause=0.3):
        assert Doomed(project, command, ["RENAME"] * 3).wait() == -signal.SIGKILL
        heal(project)
    assert shop.statuses() == {second: "active"}
    assert not any(shop.first in name for name in project.tables())
    project.assert_exact()
