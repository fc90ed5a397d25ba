"""Runs the UI until it is told to stop."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from streambuild.errors import StreamBuildError
from streambuild.server.app import create_app
from streambuild.server.visit import Site


def listen(host: str, port: int) -> socket.socket:
    """Opens the UI's socket. Port 0 takes any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(("127.0.0.1" if host == "localhost" else host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise StreamBuildError(
            f"Cannot listen on {host}, port {port}: {cause}.", "Choose another port with --ui-port."
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(site: Site) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(site),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


def serve(site: Site, listener: socket.socket, notify: Callable[[str], None]) -> bool:
    """Serves until a signal arrives, then cancels the UI's runs and waits for them to clean up.

    Returns False if the server failed instead.
    """
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # Under nohup, a hang-up stays ignored.
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, lambda received, _: signals.append(received))
    # Uvicorn runs in a thread, so that it leaves the signals to us and keeps serving while runs clean up.
    serving = threading.Thread(target=create_server(site).run, args=([listener],), daemon=True)
    serving.start()
    if site.watch:
        site.watch.start()
    while serving.is_alive() and not signals:
        serving.join(0.1)
    jobs = site.jobs.close()
    if site.watch:
        site.watch.stop()
    for job in jobs:
        # After a hang-up there is no terminal to write to.
        with suppress(OSError):
            notify(f"Cancelling {job.plan.command} {job.plan.run_id} and cleaning up after it.")
        job.ended.wait()
    return bool(signals)
