"""A throwaway S3 server on loopback: SeaweedFS, from the program `weed`."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import urllib3

from streambuild.sandbox.ports import reserved_port
from tests.harness.servers import REPOSITORY, USE_CONTAINERS
from tests.harness.waiting import unavailable, wait_until

ACCESS_KEY, SECRET_KEY = "AKIASTREAMBUILD", "w7Yq/Zx3+Lm9Rt2Kp5Vb"
BUCKET = "exports"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class S3:
    """Its address is known before it starts, so that a test can begin with an outage."""

    def __init__(self, program, folder, ports):
        self.url = f"http://127.0.0.1:{ports['s3.port']}/{BUCKET}"
        self._bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}"
        self._folder, self._process = folder, None
        login = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        users = [
            {"name": "streambuild", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": users}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 20,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        self._command = [program, "server", *(f"-{name}={value}" for name, value in options.items())]

    def start(self):
        environment = {**os.environ, "GOMEMLIMIT": "300MiB"}
        self._process = subprocess.Popen(
            self._command,
            cwd=self._folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._is_ready)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def files(self, folder):
        """Name to content."""
        answer = urllib3.request(
            "GET", f"{self._bucket}/{folder}/?limit=1000", headers={"Accept": "application/json"}
        )
        entries = (answer.json()["Entries"] or []) if answer.status == 200 else []
        names = sorted(entry["FullPath"].rpartition("/")[2] for entry in entries)
        return {name: urllib3.request("GET", f"{self._bucket}/{folder}/{name}").data for name in names}

    def _is_ready(self):
        assert self._process.poll() is None, "SeaweedFS did not start."
        with suppress(urllib3.exceptions.HTTPError):
            # Storing a file makes the bucket, and shows that a volume is ready.
            stored = urllib3.request("PUT", f"{self._bucket}/ready", body=b"x" * 2000, retries=False)
            return stored.status < 300 and urllib3.request("GET", self.url, retries=False).status == 403


@contextmanager
def s3_server():
    """It is not yet started."""
    if USE_CONTAINERS:
        pytest.skip("ClickHouse in a container cannot reach a server on this machine's loopback.")
    program = shutil.which("weed") or shutil.which("weed", path=REPOSITORY / ".engines/seaweedfs/bin")
    if not program:
        skip = unavailable if shutil.which("micromamba") else pytest.skip
        skip("SeaweedFS is not installed: micromamba create -p .engines/seaweedfs -c conda-forge seaweedfs")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as held:
        server = S3(program, Path(folder), {name: held.enter_context(reserved_port()) for name in _PORTS})
        held.callback(server.kill)
        yield server
