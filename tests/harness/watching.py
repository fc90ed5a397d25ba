"""A webhook receiver on loopback, a watch that a test steps by hand, and a real Prometheus."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from streambuild.project.settings import Overrides
from streambuild.sandbox.ports import reserved_port
from streambuild.server.live_project import LiveProject
from streambuild.watching.metrics import exposition
from streambuild.watching.watch import Watch
from tests.harness.waiting import unavailable

SECRET = "T0-hunter2-webhook"


class Receiver:
    """It answers with each of `statuses` in turn, and then with 200. It answers only while `is_open`."""

    def __init__(self, *statuses):
        self.bodies, self.is_open, waiting = [], threading.Event(), list(statuses)
        self.is_open.set()
        self._taken = 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert (self.path, self.headers["content-type"]) == (f"/{SECRET}", "application/json")
                receiver.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                receiver.is_open.wait()
                with suppress(OSError):
                    self.send_response(waiting.pop(0) if waiting else 200)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/{SECRET}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.is_open.set()
        self._server.shutdown()
        self._server.server_close()

    def news(self):
        """What has come since the last call."""
        fresh = self.bodies[self._taken :]
        self._taken += len(fresh)
        return sorted((body["event"], body["topic"], body["subject"]) for body in fresh)


class SteppedWatch(Watch):
    def __init__(self, root):
        self.said = []
        super().__init__(LiveProject(root, Overrides()).for_watching, Overrides(), 1, self.said.append)

    def metrics(self):
        """Each sample by its name without the prefix, and the values of its own labels."""
        return {
            (sample.name.removeprefix("streambuild_"), *own): sample.value
            for family in text_string_to_metric_families(exposition(self).decode())
            for sample in family.samples
            for own in [[text for key, text in sample.labels.items() if key not in ("project", "target")]]
        }


def step(*watches):
    """Each does all of its duties, with the two readings that a notification takes."""
    for watch in watches:
        watch.keep_lease()
        watch.start_audits()
        watch.settle()
        for _ in range(2):
            watch.read()
            watch.settle()


def prometheus_program(name):
    return shutil.which(name) or unavailable(
        "Prometheus is not installed. On Debian: apt-get install prometheus"
    )


@contextmanager
def running_prometheus(folder, configuration):
    """Gives a function that asks it a query."""
    program = prometheus_program("prometheus")
    (folder / "prometheus.yml").write_text(json.dumps(configuration))

    def ask(query):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}"
        with suppress(OSError), urlopen(url) as answer:
            return json.load(answer)["data"]["result"]

    with reserved_port() as port:
        flags = [f"--web.listen-address=127.0.0.1:{port}", "--config.file=prometheus.yml"]
        command = [program, *flags, "--storage.tsdb.path=tsdb"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                yield ask
            finally:
                process.kill()
