"""The commands that need no server, and what all commands share."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from streambuild import __version__
from streambuild.cli.main import program

EXAMPLE = Path(__file__).parents[2] / "example_project"
SALES = "pipelines/pl__orders/sales.sql"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    root = shutil.copytree(
        EXAMPLE, tmp_path / "my shop", ignore=shutil.ignore_patterns("target", ".streambuild")
    )
    monkeypatch.chdir(root / "pipelines")
    return root


def run(*arguments, code=0, **options):
    result = CliRunner().invoke(
        program, arguments, catch_exceptions=False, prog_name="streambuild", **options
    )
    assert result.exit_code == code, result.output
    return result


def test_compile_writes_the_manifest_the_graph_and_ddl(shop):
    assert json.loads(run("compile", "--json").stdout)["models"] == 10
    manifest = json.loads((shop / "target/manifest.json").read_text())
    assert manifest["pipelines"]["pl__orders"]["protection"]["confirmation"] == "DEPLOY_ORDERS"
    assert (
        manifest["sources"]["order_events"]["consumer_group"] == "streambuild_order_events_order_events_shop"
    )
    assert manifest["models"]["sales"]["inputs"] == ["order_updates", "products"]
    edges = json.loads((shop / "target/streambuild_dag.json").read_text())["edges"]
    assert {"upstream": "products", "downstream": "sales", "kind": "reference"} in edges
    assert "TO `shop`.`tbl__sales`" in (shop / "target/compiled" / SALES).read_text()
    assert "ENGINE = Kafka" in (shop / "target/compiled/sources/order_events.sql").read_text()
    assert json.loads(run("discover", "--json").stdout) == manifest


def test_compiled_ddl_runs_as_it_stands(project):
    project.with_stream().run("compile")
    for file in (
        "sources/events",
        *(f"pipelines/pl__main/{name}" for name in ("parsed", "totals", "report")),
    ):
        for statement in (project.root / f"target/compiled/{file}.sql").read_text().split(";\n")[:-1]:
            project.execute(statement)
    project.send(20)
    project.assert_exact()


def test_compile_removes_only_its_own_stale_files(shop, tmp_path):
    out = tmp_path / "out"
    run("compile", "--target-dir", str(out))
    (out / "compiled/mine.sql").write_text("SELECT 1")
    shutil.rmtree(shop / "pipelines/pl__fulfilment")
    run("compile", "--target-dir", str(out))
    assert not (out / "compiled/pipelines/pl__fulfilment").exists()
    assert (out / "compiled/mine.sql").exists() and (out / "compiled" / SALES).exists()


def test_all_errors_come_at_once_with_place_excerpt_and_hint(shop):
    (shop / "pipelines/pl__orders/bad.sql").write_text(
        'MODEL (order_by []);\nSELECT 1::Int8 AS a FROM __ref("sale")'
    )
    (shop / "pipelines/pl__orders/pipeline.toml").write_text("[protektion]")
    lines = run("compile", code=1).stderr.splitlines()
    place = lines.index("  --> pipelines/pl__orders/bad.sql:2:26")
    assert lines[place + 1 : place + 4] == [
        '    2 | SELECT 1::Int8 AS a FROM __ref("sale")',
        "      |                          ^",
        "  Did you mean `sales`?",
    ]
    assert "  Did you mean `protection`?" in lines
    failure = json.loads(run("compile", "--json", code=1).stdout)
    assert failure["status"] == "failed" and len(failure["diagnostics"]) == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["biuld"], "Did you mean `build`?"),
        (["compile", "--vars", "[1]"], "JSON object"),
        (["plan", "--start-time", "yesterday"], "not a time"),
        (["plan", "--start-time=-1h", "--full-refresh"], "contradict"),
        (["build", "--deployment-id", "x"], "not a deployment id"),
        (["build", "--json", "--events"], "not both"),
        (["destroy"], "--select"),
    ],
)
def test_bad_arguments_exit_2_before_anything_starts(shop, arguments, said):
    assert said in run(*arguments, code=2).stderr
    assert not (shop / ".streambuild").exists()


def test_version_and_completion():
    assert run("--version").stdout == f"streambuild {__version__}\n"
    assert "_STB_COMPLETE" in run("completion", "bash").stdout
    asking = {
        "_STREAMBUILD_COMPLETE": "bash_complete",
        "COMP_WORDS": "streambuild build --allow-h",
        "COMP_CWORD": "2",
    }
    assert run(env=asking).stdout == "plain,--allow-history-loss\n"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_no_color_is_set(shop, no_color):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "streambuild", "compile"]
    subprocess.run(command, stdout=terminal, env={**os.environ, "NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(screen, 4096)) == (not no_color)


def test_users_text_neither_steers_nor_crashes_a_terminal(shop):
    (shop / "pipelines/pl__orders/bad.sql").write_text("MODEL (zoë '\x1b[2J');\nSELECT 1", "utf-8")
    command = [sys.executable, "-m", "streambuild", "compile"]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1251"})
    assert done.returncode == 1 and b"[2J" in done.stderr
    assert b"\x1b" not in done.stderr and b"Traceback" not in done.stderr


def test_compile_loads_no_heavy_library(shop):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streambuild", "compile"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and loaded.isdisjoint(
        {"urllib3", "sqlglot", "rich", "jinja2", "confluent_kafka"}
    )
