import importlib.util
import json
import os
import signal
import socket
import stat
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from streambuild.sandbox import control
from tests.harness.waiting import wait_until


@pytest.fixture
def folder(project):
    yield control.project_folder(project.root)
    control.stop(control.project_folder(project.root))


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_any_project_runs_on_the_sandbox(project, folder, tmp_path):
    secure = {"kafka_security_protocol": "sasl_ssl", "kafka_sasl_password": "${ENV:NOT_SET_ANYWHERE}"}
    project.with_stream().kafka_source(broker_list="127.0.0.1:1", settings=secure)
    assert project.json("sandbox", "status", code=1) == {"running": False}
    assert "Started the sandbox" in project.build("--sandbox")
    (tmp_path / "events.jsonl").write_text('{"id": 1, "amount": 5}\n{"id": 2, "amount": 6}')
    assert "Started" not in project.run("produce", "events", tmp_path / "events.jsonl", "--sandbox").output
    wait_until(
        lambda: project.json("query", 'SELECT * FROM __ref("report")', "--sandbox")["rows"] == [[2, 11]]
    )
    assert project.tables() == {}
    assert "Stopped" in project.run("sandbox", "down").stdout
    assert not folder.exists() and "not running" in project.run("sandbox", "down").stdout


def test_it_needs_a_password_that_only_its_owner_can_read(project, folder):
    started = project.json("sandbox", "up")
    assert project.json("sandbox", "up") == started == project.json("sandbox", "status")
    state = Path(started["state_file"])
    password = json.loads(state.read_text())["password"]
    assert stat.S_IMODE(state.stat().st_mode) == 0o600
    assert password not in project.run("sandbox", "status").output
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    address = f"http://{started['host']}:{started['port']}/?query=SELECT+42"
    assert fetch(f"{address}&user={started['username']}&password={password}").read() == b"42\n"
    for login in ("", "&user=default", f"&user={started['username']}"):
        with pytest.raises(urllib.error.HTTPError):
            fetch(address + login)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can keep a port for another process.")
def test_its_port_goes_to_nobody_else_while_the_server_is_down(own_sandbox):
    sandbox = own_sandbox()
    address = ("127.0.0.1", sandbox.ports[0])

    # Paused, the supervisor cannot restart the server.
    os.kill(sandbox.pid, signal.SIGSTOP)
    try:
        os.kill(int((sandbox.folder / "shard0" / "pid").read_text()), signal.SIGKILL)
        wait_until(lambda: not listens(address))
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)
    finally:
        os.kill(sandbox.pid, signal.SIGCONT)
    wait_until(lambda: listens(address))


def test_no_server_outlives_a_killed_supervisor(own_sandbox):
    sandbox = own_sandbox()
    server = (sandbox.folder / "shard0" / "pid").read_text()
    os.kill(sandbox.pid, signal.SIGKILL)
    wait_until(lambda: os.popen(f"ps -o state= -p {server}").read().strip()[:1] in ("", "Z"))
    assert own_sandbox().pid != sandbox.pid


def test_without_the_extra_it_says_how_to_install_it(project, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "chdb" else find_spec(name, *more)
    )
    assert 'pip install ".[sandbox]"' in project.with_stream().run("plan", "--sandbox", code=1).stderr


@pytest.mark.also_on_older
def test_the_memory_of_a_server_can_be_capped(client):
    cap = client.value("SELECT value FROM system.server_settings WHERE name = 'max_server_memory_usage'")
    assert cap == os.environ["STREAMBUILD_SANDBOX_MEMORY"] != "0"
