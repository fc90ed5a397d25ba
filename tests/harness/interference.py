"""Makes something happen at a chosen statement of a command."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from unittest.mock import patch

from streambuild.warehouse.client import Client


@contextmanager
def before(text, action, skip=0):
    """For a command in this process: calls `action` once, before a statement that holds `text` is sent."""
    execute, met = Client.execute, []

    def interfere_then_execute(client, sql, *arguments, **options):
        if text in sql:
            met.append(sql)
            if len(met) == skip + 1:
                action()
        return execute(client, sql, *arguments, **options)

    with patch.object(Client, "execute", interfere_then_execute):
        yield
    assert len(met) > skip, f"No statement held {text}"


@contextmanager
def proxy(port, on_request=lambda data: data, drops_answer=lambda data: False):
    """Gives the port of a proxy. `on_request` may delay or change each piece of a request."""

    def serve(near):
        with near, socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
            doomed = threading.Event()
            answering = threading.Thread(target=answer, args=(near, far, doomed), daemon=True)
            answering.start()
            while data := near.recv(1 << 20):
                if drops_answer(data):
                    doomed.set()
                far.sendall(on_request(data))
            # The last request may still be running, for a client that has gone.
            answering.join(2)

    def answer(near, far, doomed):
        with suppress(OSError):
            while (data := far.recv(1 << 20)) and not doomed.is_set():
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@dataclass
class Delay:
    """For `proxy`: keeps back the first request that holds `text`, until `let_go` is set."""

    text: bytes
    began: threading.Event = field(default_factory=threading.Event)
    let_go: threading.Event = field(default_factory=threading.Event)

    def __call__(self, data):
        if self.text in data and not self.began.is_set():
            self.began.set()
            self.let_go.wait(120)
        return data
