import re
import socket

import pytest

from streambuild.browsing.bounded import ClientPool
from streambuild.errors import StreamBuildError
from streambuild.server.app import WRITES


def test_another_host_is_refused_with_a_way_out(project):
    output = project.run("dev", "--ui-host", "0.0.0.0", code=1).output
    assert "only on loopback" in output
    assert "ssh -L 8000:127.0.0.1:8000" in output


def test_a_port_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = project.run("dev", "--ui-port", port, code=1).output
    assert f"port {port}" in output
    assert "--ui-port" in output


def test_only_loopback_names_are_answered(ui):
    hosts = {"localhost:9000": 200, "[::1]:8000": 200, "127.0.0.1": 200, "shop.example": 403}
    hosts |= {"127.0.0.1.shop.example": 403, "localhost.shop.example:8000": 403, "": 403}
    assert {host: ui.request("GET", "/models", host=host).status for host in hosts} == hosts


def test_every_write_needs_the_token_and_the_pages_own_origin(ui):
    token = re.search(r'data-token="([^"]+)"', ui.get("/"))[1]
    for route in WRITES:
        path = re.sub(r"{\w+}", "x", route)
        assert ui.request("POST", path).status == 403
        assert ui.request("POST", path, x_streambuild_token="é").status == 403
        for origin in ("http://shop.example", "http://127.0.0.1:1", "null"):
            assert ui.request("POST", path, x_streambuild_token=token, origin=origin).status == 403
        assert ui.request("POST", path, x_streambuild_token=token, origin=ui.address).status in (404, 422)
        assert ui.request("GET", path).status == 404


def test_another_site_may_link_to_a_page_but_not_embed_one(ui):
    def status(destination):
        return ui.request("GET", "/models", sec_fetch_site="cross-site", sec_fetch_dest=destination).status

    assert [status(each) for each in ("document", "image", "iframe", "empty")] == [200, 403, 403, 403]


def test_every_answer_carries_a_strict_policy(ui):
    for path in ("/", "/static/page.js", "/panels/models", "/nowhere"):
        policy = ui.request("GET", path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_no_page_shows_a_secret(project, ui, monkeypatch):
    monkeypatch.setenv("KAFKA_SECRET", "hunter2-kafka")
    project.with_stream().kafka_source(settings={"kafka_sasl_password": "${ENV:KAFKA_SECRET}"})
    paths = ["/", "/sources/events", "/sources/events?tab=sql", "/panels/connection", "/panels/plans/build"]
    shown = "".join(map(ui.get, paths))
    assert "kafka_sasl_password" in shown
    assert "hunter2-kafka" not in shown
    assert project.servers.connections[0].password not in shown


def test_events_are_fed_only_to_the_sandbox(project, ui):
    project.with_stream().write("sample_data/events.jsonl", '{"id": 1}')
    assert "Feed sample events" not in ui.get("/sources/events")
    answer = ui.post("/actions/feed/events")
    assert (answer.status, "need the sandbox" in answer.text) == (422, True)


def test_a_slow_preview_is_ended_by_the_server(project, ui):
    project.with_stream(adopted=True)
    project.model("slow", "SELECT sum(sleepEachRow(0.1) + id)::UInt64 AS n FROM __ref('parsed')", "kind view")
    project.send(15)
    ui.site.quick = ClientPool(seconds=1)
    assert "takes longer than" in ui.get("/panels/models/slow/preview", 422)


def test_the_limit_covers_every_use_case(project):
    client = ClientPool(seconds=1).connect(project.servers.connections[0], project.database)
    with pytest.raises(StreamBuildError, match="TIMEOUT_EXCEEDED"):
        client.value("SELECT count() FROM system.numbers WHERE sleep(0.1) = 0")
