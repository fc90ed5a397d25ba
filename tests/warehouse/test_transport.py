"""What happens between the client and the server: broken connections, proxies, and strangers on the port."""

import re
import threading
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streambuild.errors import StreamBuildError
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import Unreachable
from streambuild.warehouse.transport import Transport
from tests.harness.interference import proxy


@contextmanager
def answering(connection, answer):
    """Gives a connection to something that sends these bytes, whatever it is asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield replace(connection, host="127.0.0.1", port=server.server_port)
        server.shutdown()


def test_a_read_whose_answer_is_lost_is_asked_again_and_a_write_is_not(project):
    project.execute("CREATE TABLE once (n UInt8) ENGINE = MergeTree ORDER BY n")
    seen = []

    def is_first(data):
        seen.extend(found := re.findall(rb"SELECT 42|VALUES \(7\)", data))
        return any(seen.count(text) == 1 for text in found)

    with proxy(project.client.connection.port, drops_answer=is_first) as port:
        client = Client(replace(project.client.connection, port=port), project.database)
        assert client.value("SELECT 42") == 42
        with pytest.raises(Unreachable, match="the connection was lost"):
            client.execute(f"INSERT INTO {project.database}.once VALUES (7)")
    assert seen == [b"SELECT 42", b"SELECT 42", b"VALUES (7)"]
    assert project.value("SELECT count() FROM once") == 1


def test_a_write_that_breaks_off_between_progress_reports_has_not_succeeded(client):
    cut = b'HTTP/1.1 200 OK\r\nX-ClickHouse-Progress: {"read_rows":"1"}\r\n'
    with answering(client.connection, cut) as connection, pytest.raises(Unreachable):
        Transport(connection, 5).write(b"INSERT INTO t SELECT 1", {})


def test_a_statement_may_send_hundreds_of_progress_reports(client):
    chatty = replace(client.connection, settings={"http_headers_progress_interval_ms": 0})
    insert = "INSERT INTO FUNCTION null('n UInt64') SELECT number + sleep(0.001) FROM numbers(300)"
    settings = {"max_block_size": 1, "interactive_delay": 0}
    assert Client(chatty, client.database).execute(insert, settings).written_rows == 300


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ("200 OK", "is not ClickHouse"),
        ("404 Not Found", "status 404: <p>Hi"),
        ("502 Bad", "No answer .* 502"),
    ],
)
def test_something_else_on_the_port_is_named(client, status, said):
    answer = f"HTTP/1.1 {status}\r\nContent-Length: 5\r\n\r\n<p>Hi".encode()
    with answering(client.connection, answer) as connection, pytest.raises(StreamBuildError, match=said):
        Client(connection, client.database)


def test_the_environments_proxy_is_used_except_for_this_machine(client, monkeypatch):
    forwarded = []

    def forward(data):
        forwarded.extend(
            re.findall(rb"(?i)(?<=^POST )http://[^/]+|(?<=Proxy-Authorization: Basic )\S+", data)
        )
        return re.sub(rb"^POST http://[^/]+", b"POST ", data)

    with proxy(client.connection.port, forward) as port:
        monkeypatch.setenv("http_proxy", f"me:a%40b@127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert Client(client.connection, client.database).value("SELECT 1") == 1
        assert forwarded == []
        far = replace(client.connection, host="warehouse.invalid", port=8123)
        assert Client(far, client.database).value("SELECT 2") == 2
    assert set(forwarded) == {b"http://warehouse.invalid:8123", b64encode(b"me:a@b")}

    # The first has closed by now.
    for unusable in (f"127.0.0.1:{port}", "socks5://127.0.0.1:1", "http://me:hunter2@127.0.0.1:x"):
        monkeypatch.setenv("http_proxy", unusable)
        with pytest.raises(Unreachable, match="through the proxy") as raised:
            Client(far, client.database)
        assert "hunter2" not in str(raised.value)
