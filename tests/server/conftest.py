"""The real server on a free port, reached with plain HTTP or with Chromium."""

import http.client
import shutil
import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from streambuild.project.settings import Overrides
from streambuild.server import passwords
from streambuild.server.live_project import LiveProject
from streambuild.server.server import address_of, create_server, listen
from streambuild.server.visit import Site
from tests.harness.logins import PASSWORDS, set_password
from tests.harness.waiting import unavailable


class Ui:
    def __init__(self, root, **site):
        self.site = Site(LiveProject(root, Overrides()), **site)
        listener = listen("127.0.0.1", 0)
        self.address, self.port = address_of(listener), listener.getsockname()[1]
        self._server = create_server(self.site)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
        for job in self.site.jobs.close():
            job.ended.wait()

    def request(self, method, path, body=None, **headers):
        """The response, with its body in `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body, {key.replace("_", "-"): text for key, text in headers.items()})
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def get(self, path, status=200, **query):
        response = self.request("GET", f"{path}?{urlencode(query)}" if query else path)
        assert response.status == status, response.text
        return response.text

    def post(self, path, **form):
        return self.request("POST", path, urlencode(form), x_streambuild_token=self.site.token)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(root, **site):
            ui = Ui(root, **site)
            stack.callback(ui.stop)
            return ui

        yield start


@pytest.fixture
def ui(project, serve):
    return serve(project.root)


@pytest.fixture
def users(tmp_path, monkeypatch):
    """A password file."""
    monkeypatch.setattr(passwords, "ROUNDS", 4)
    for name, password in PASSWORDS.items():
        assert set_password(tmp_path / "users", name, f"{password}\r\n").exit_code == 0
    return tmp_path / "users"


@pytest.fixture
def closed_port():
    """Reserved, so that it refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        unavailable("The browser tests need `chromium` on the PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(chromium, serve):
    """Opens a page. A script error, a dialog, a crash or a request elsewhere fails the test."""
    faults = []
    contexts = [chromium.new_context(viewport={"width": 1280, "height": 800})]

    def open_page(ui, path, login=None):
        """`login` is a name and a password, which the browser gives when it is asked."""
        if login:
            credentials = dict(zip(("username", "password"), login, strict=True))
            contexts.append(chromium.new_context(http_credentials=credentials))
        page = contexts[-1 if login else 0].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(ui.address) or faults.append(sent.url))
        page.on("response", lambda answer: answer.status == 500 and faults.append(answer.url))
        page.goto(ui.address + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
