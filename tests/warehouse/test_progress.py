"""A long statement's connection is never idle for long, so that a proxy leaves it open."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

INTERVAL = "http_headers_progress_interval_ms"
SLOW = "INSERT INTO FUNCTION null('n UInt8') SELECT sleep(0.05) + throwIf(number = {}) FROM numbers(6)"
ROW_BY_ROW = {"max_block_size": 1}


@contextmanager
def overheard(connection):
    """Gives a connection through a relay, and what the server has sent over it."""
    sent = bytearray()

    def copy(source, target, seen):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                seen += data
                target.sendall(data)

    def relay():
        front, back = listener.accept()[0], socket.create_connection((connection.host, connection.port))
        threading.Thread(target=copy, args=[front, back, bytearray()], daemon=True).start()
        copy(back, front, sent)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield replace(connection, host="127.0.0.1", port=listener.getsockname()[1]), sent


def test_progress_is_asked_for_well_within_a_minute(client):
    assert client.value(f"SELECT getSetting('{INTERVAL}')") == 20_000
    assert client.value("SELECT getSetting('send_progress_in_http_headers')")


def test_a_write_reports_at_the_configured_interval_and_still_fails_aloud(client):
    with overheard(replace(client.connection, settings={INTERVAL: 10})) as (connection, sent):
        reporting = Client(connection, client.database)
        sent.clear()
        reporting.execute(SLOW.format(9), ROW_BY_ROW)
        assert sent.count(b"X-ClickHouse-Progress") >= 3
        with pytest.raises(ServerError, match="throwIf"):
            reporting.execute(SLOW.format(5), ROW_BY_ROW)
