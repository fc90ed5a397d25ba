"""Fixtures on a real server. Each test has a database and a topic of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from streambuild.sandbox import control
from streambuild.warehouse.client import Client
from tests.harness.project import Project
from tests.harness.servers import USE_CONTAINERS, Servers, in_containers

pytest_plugins = ["tests.harness.apache_kafka.plugin", "tests.harness.versions"]

MEMORY = "/dev/shm"
# Every sandbox that a test starts inherits this cap, so a runaway query fails alone.
os.environ.setdefault("STREAMBUILD_SANDBOX_MEMORY", str(3 << 30))
# The tests start hundreds of processes, each of which would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(scope="session")
def servers(http_front):
    if USE_CONTAINERS:
        with in_containers() as started:
            yield started
        return
    # The tests create and drop tens of thousands of small files, which is quicker in memory.
    roomy = os.path.isdir(MEMORY) and shutil.disk_usage(MEMORY).free > 8 << 30
    with tempfile.TemporaryDirectory(prefix="streambuild-", dir=MEMORY if roomy else None) as scratch:
        folder = Path(scratch) / "sandbox"
        if http_front:
            with http_front(folder) as (connection, broker):
                yield Servers((connection,), broker)
            return
        yield Servers.of(control.start(folder, ends_with_caller=True))
        control.stop(folder)


@pytest.fixture(scope="module")
def two_shards(tmp_path_factory):
    """With one broker. They know each other as the cluster `sandbox`."""
    folder = tmp_path_factory.mktemp("shards") / "sandbox"
    yield Servers.of(control.start(folder, 2, ends_with_caller=True))
    control.stop(folder)


@pytest.fixture
def client(servers):
    """Its database does not exist yet."""
    client = Client(servers.connections[0], f"test_{uuid.uuid4().hex[:10]}")
    yield client
    client.leave_database()
    client.execute(f"DROP DATABASE IF EXISTS {client.database}")


@pytest.fixture
def project(servers, tmp_path):
    """An empty project. `with_stream()` gives it a source and three models."""
    with Project(tmp_path / "project", servers) as project:
        yield project


@pytest.fixture
def own_sandbox(tmp_path):
    """Starts a sandbox, of any number of shards, that the test may break."""
    folder = tmp_path / "own" / "sandbox"
    yield lambda shards=1: control.start(folder, shards, ends_with_caller=True)
    control.stop(folder)


@pytest.fixture
def built(project):
    """The standard stream on an adopted table, with 100 events in its models."""
    project.with_stream(adopted=True).build()
    project.send(100)
    return project


@pytest.fixture
def peak_megabytes():
    """Runs a command under a small parent, since a child's peak starts at its parent's size."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, '-m', 'streambuild', *sys.argv[1:]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def measure(project, *arguments):
        output = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=project.root)
        return int(output.split()[-1]) >> (20 if sys.platform == "darwin" else 10)

    return measure
