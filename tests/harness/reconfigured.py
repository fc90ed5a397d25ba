"""Restarts a sandbox's server, as its operator does after a change to its configuration."""

import os
import signal
from contextlib import suppress

from streambuild.errors import StreamBuildError
from streambuild.warehouse.client import Client
from tests.harness.waiting import wait_until

# For <kafka>. By default a consumer looks for new partitions and rights every five minutes.
QUICK_METADATA = "<topic_metadata_refresh_interval_ms>1000</topic_metadata_refresh_interval_ms>"


def restart(sandbox, configuration="", shard=0):
    """`configuration` is XML to add inside <clickhouse>. The server is killed, so it says no goodbye."""
    home = sandbox.folder / f"shard{shard}"
    (home / "config.d").mkdir(exist_ok=True)
    (home / "config.d" / "added.xml").write_text(f"<clickhouse>{configuration}</clickhouse>")
    first = (home / "pid").read_text()
    os.kill(int(first), signal.SIGKILL)

    def is_back():
        with suppress(StreamBuildError):
            return (home / "pid").read_text() != first and Client(sandbox.connections[shard], "default")

    wait_until(is_back)
    return sandbox
