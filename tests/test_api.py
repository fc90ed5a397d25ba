"""The Python API, used as its page says."""

import subprocess
import sys

import pytest

import streambuild
from streambuild import Approval, Refused, StreamBuildError, Workspace
from tests.harness.manual import DOCS, code_blocks

PAGE = DOCS / "reference/python-api.md"


def test_the_page_s_script_runs_and_the_page_names_every_public_name(built, monkeypatch, capsys):
    built.write("pipelines/pl__main/pipeline.toml", '[protection]\nconfirmation = "DEPLOY_ORDERS"')
    built.edit("pipelines/pl__main/totals.sql", "GROUP BY", "WHERE amount >= 0 GROUP BY")
    monkeypatch.chdir(built.root)
    ((_, _, script),) = code_blocks(PAGE)
    exec(script, {})
    assert "replace tbl__totals" in capsys.readouterr().out
    built.assert_exact()
    assert all(f"`{name}" in PAGE.read_text() for name in streambuild.__all__)


def test_the_gates_hold_and_events_are_reported(built):
    built.execute("DELETE FROM incoming WHERE id < 40")
    workspace, events = Workspace.open(built.root, target="test"), []
    assert workspace.compile().models["totals"] == ("parsed",)
    plan = workspace.plan("parsed")
    with pytest.raises(Refused, match="--allow-history-loss"):
        workspace.apply(plan)
    assert built.value("SELECT count() FROM tbl__parsed") == 100
    workspace.apply(plan, Approval(allow_history_loss=True), events.append)
    assert built.value("SELECT count() FROM tbl__parsed") == 60
    assert events[-1].kind == "run_finished"
    with pytest.raises(Refused, match="has changed since this plan was made"):
        workspace.apply(plan, Approval(allow_history_loss=True))


def test_a_mistake_names_its_file(project):
    project.with_stream(adopted=True).model("lost", 'SELECT 1::UInt8 AS one FROM __ref("nowhere")')
    with pytest.raises(StreamBuildError) as raised:
        Workspace.open(project.root).compile()
    assert raised.value.diagnostics[0].file == "pipelines/pl__main/lost.sql"


def test_importing_the_package_loads_nothing_else():
    loaded = (
        "import sys, streambuild; print([name for name in sys.modules if name.startswith('streambuild')])"
    )
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True).strip() == "['streambuild']"
