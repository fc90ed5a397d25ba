"""A pytest plugin that runs tests on an older ClickHouse, from the release of chdb that embeds it.

`pytest --clickhouse=24.8` does so for any tests. `make test-versions` does it for each version, with the
tests marked `also_on_older`. `@pytest.mark.also_on_older(since="25.8")` skips the versions before that.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from streambuild.project.settings import Connection
from streambuild.sandbox.broker import start_broker

RELEASES = {
    "24.8": "chdb==3.3.0",
    "25.8": "chdb==4.0.1",
    "26.3": "chdb-core==26.3.0",
    "26.7": "chdb-core==26.7.3",
}
# From here on, the sandbox itself runs on the release.
FIRST_TO_LISTEN = "26.7"
_REPOSITORY = Path(__file__).parents[2]


def pytest_addoption(parser):
    parser.addoption("--clickhouse", choices=list(RELEASES), help="run on this older version")


def pytest_configure(config):
    config.addinivalue_line("markers", "also_on_older(since): run again by `make test-versions`")
    if version := config.getoption("clickhouse"):
        environment = _environment(version)
        # Where the release can listen, every sandbox that a test starts runs on it.
        if not is_before(config, FIRST_TO_LISTEN):
            os.environ.update(environment)


def pytest_runtest_setup(item):
    if is_before(item.config, FIRST_TO_LISTEN) and {"two_shards", "own_sandbox"} & set(item.fixturenames):
        pytest.skip(f"It needs a sandbox, and so ClickHouse {FIRST_TO_LISTEN}.")
    for mark in item.iter_markers("also_on_older"):
        if (since := mark.kwargs.get("since")) and is_before(item.config, since):
            pytest.skip(f"It needs ClickHouse {since}.")


def pytest_report_header(config):
    return (version := config.getoption("clickhouse")) and f"ClickHouse {version}, from {RELEASES[version]}"


def is_before(config, version):
    chosen = config.getoption("clickhouse")
    return bool(chosen) and _numbers(chosen) < _numbers(version)


@pytest.fixture(scope="session")
def http_front(pytestconfig):
    """Stands in for the sandbox where the chosen version cannot listen. Otherwise None."""
    if is_before(pytestconfig, FIRST_TO_LISTEN):
        return partial(_served_over_http, pytestconfig.getoption("clickhouse"))
    return None


@contextmanager
def _served_over_http(version, folder):
    """Gives the connection and the broker of an engine that cannot listen."""
    command = [sys.executable, "-m", "tests.harness.older_http", str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, **_environment(version), "TZ": "UTC"}
    with subprocess.Popen(command, cwd=_REPOSITORY, env=environment, **pipes) as server:
        try:
            port = int(server.stdout.readline())
            yield Connection("127.0.0.1", port, "default", ""), start_broker()
        finally:
            server.kill()


def _numbers(version):
    return tuple(map(int, version.split(".")))


def _environment(version):
    paths = [str(_installed(RELEASES[version])), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _installed(requirement):
    """Some releases are built for one version of Python."""
    folder = _REPOSITORY / ".engines" / f"{requirement.replace('==', '-')}-{sys.implementation.cache_tag}"
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.partial")
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--upgrade"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, "--target", unfinished, requirement],
            check=True,
        )
        unfinished.rename(folder)
    return folder
