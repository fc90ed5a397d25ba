from dataclasses import replace

import pytest

from streambuild import workspace
from streambuild.sandbox import control
from streambuild.warehouse import inspect
from tests.harness.project import Project
from tests.harness.servers import Servers


@pytest.fixture(scope="session")
def shards_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shards") / "sandbox"


@pytest.fixture(scope="session")
def two_servers(shards_folder):
    """With one broker. They know each other as the cluster `sandbox`."""
    yield Servers.of(control.start(shards_folder, 2, ends_with_caller=True))
    control.stop(shards_folder)


@pytest.fixture
def sharded(two_servers, tmp_path):
    with Project(tmp_path / "project", two_servers) as project:
        project.configure(target='cluster = "sandbox"')
        yield project


@pytest.fixture
def pretend(monkeypatch):
    """Changes what the planner is told of the server, for what the sandbox cannot be: replicated, or full."""

    def change(incoming=None, **facts):
        def read(client):
            catalog = inspect.read_catalog(client)
            table = replace(catalog.relations["incoming"], **incoming or {})
            return replace(catalog, relations={**catalog.relations, "incoming": table}, **facts)

        monkeypatch.setattr(workspace, "read_catalog", read)

    return change
