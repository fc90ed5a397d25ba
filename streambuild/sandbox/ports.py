"""Finds a port for a server that opens its own socket, and keeps it from everybody else."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserved_port() -> Iterator[int]:
    """Reserves a free loopback port until the block ends.

    A socket is bound to the port, so the system does not give it to a program that asks for any free port.
    The socket does not listen, so a server that sets SO_REUSEADDR can still use the port, even after a
    restart.
    """
    with socket.socket() as placeholder:
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        port: int = placeholder.getsockname()[1]
        if sys.platform != "linux":
            # Only Linux lets the server share an address with the placeholder.
            placeholder.close()
        yield port
