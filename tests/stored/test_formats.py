"""What any release has stored opens whole in this one."""

import json
from pathlib import Path

import pytest

from streambuild.actions import runs
from streambuild.catalog import FORMAT_VERSION
from tests.stored.capture import DEPLOYMENTS, declare


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_recorded_warehouse_heals_matches_its_project_and_goes_on(project, version):
    declare(project)
    project.execute("DROP TABLE incoming")
    recorded = Path(__file__).with_name(f"format-{version}.json").read_text()
    for statement in json.loads(recorded):
        project.execute(
            statement.replace("<database>", project.database).replace("<broker>", project.servers.broker)
        )
    project.sent = 25

    output = project.build("--changed")
    assert "Healed" in output and "Nothing to do" in output
    project.send(5)
    project.assert_exact()
    project.assert_tidy()
    assert project.value("SELECT count() FROM tbl__staged") == 30
    assert [run.command for run in runs.list_runs(project.workspace())][-2:] == [
        "deployment promote",
        "build",
    ]

    assert (
        project.json("deployment", "rollback", "--previous", "--auto-approve")["plan"]["deployment_id"]
        == DEPLOYMENTS[0]
    )
    assert [gate["token"] for gate in project.json("plan")["gates"]] == ["GO"]
    project.build("--confirm", "GO")
    project.assert_exact()
    assert [project.value(f"SELECT count() FROM tbl__{name}") for name in ("staged", "landed")] == [30, 5]
