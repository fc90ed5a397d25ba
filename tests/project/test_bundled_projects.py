import json
import re
from pathlib import Path

import pytest
import yaml

from streambuild.compiler.compile import compile_project
from streambuild.compiler.lineage import model_lineage
from streambuild.errors import StreamBuildError
from streambuild.project.scaffold import write_starter
from streambuild.project.settings import Overrides

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "example_project"


def test_the_example_compiles_with_no_warnings():
    graph = compile_project(EXAMPLE, Overrides())
    assert graph.warnings == ()
    assert (graph.settings.sandbox, graph.settings.database) == (True, "shop")
    assert graph.pipelines["pl__orders"].protection.confirmation == "DEPLOY_ORDERS"
    assert graph.models["shipments"].passed_times == ("_replay_timestamp",)


def test_the_docker_target_matches_the_compose_file():
    services = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]
    graph = compile_project(EXAMPLE, Overrides(target="docker"))
    (connection,) = graph.settings.connections()
    assert services["clickhouse"]["ports"] == [f"{connection.address}:8123"]
    login = {"CLICKHOUSE_USER": connection.username, "CLICKHOUSE_PASSWORD": connection.password}
    assert services["clickhouse"]["environment"] == login
    advertised = re.findall(r"://([^,]+)", services["redpanda"]["command"][-1])
    assert graph.sources["order_events"].broker_list.split(",") == advertised
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("new/My Café", "my_cafe"),
        ("2026", "project_2026"),
        ("system", "project_system"),
        ('"${x}\\', "x"),
        ("商店", "project"),
    ],
)
def test_any_directory_name_gives_a_valid_starter(tmp_path, directory, name):
    root = tmp_path / directory
    written = write_starter(root)
    assert written == sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    assert "streambuild_local.toml" in (root / ".gitignore").read_text()
    assert all(json.loads(line) for line in (root / "sample_data/events.jsonl").read_text().splitlines())
    graph = compile_project(root, Overrides())
    assert (graph.settings.name, graph.settings.database, graph.warnings) == (name, name, ())
    assert [pipeline.protection for pipeline in graph.pipelines.values()] == [None]


def test_the_starter_keeps_an_existing_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert ".gitignore" not in write_starter(tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "mine"


def test_the_starter_writes_nothing_over_or_beside_a_project(tmp_path):
    (tmp_path / "streambuild_project.toml").write_text("mine")
    with pytest.raises(StreamBuildError, match="already holds streambuild_project"):
        write_starter(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_starter_needs_a_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamBuildError, match="Cannot create"):
        write_starter(tmp_path / "file")


@pytest.mark.parametrize(("model", "time"), [("order_updates", "occurred_at"), ("shipments", "shipped_at")])
def test_the_lineage_of_the_example_names_each_json_field(model, time):
    columns = model_lineage(compile_project(EXAMPLE, Overrides()), model, into_json=True).columns
    paths = {name: [each.path for each in inputs if each.path] for name, inputs in columns.items()}
    assert paths == {
        **{name: [f"$.{name}"] for name in columns},
        time: ["$.occurred_at"],
        "_replay_timestamp": [],
    }
