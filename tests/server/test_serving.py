"""The command `serve` as a whole, with a browser, a Prometheus and a receiver."""

import json
import re
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from streambuild.cli.main import program
from tests.harness.logins import OPERATOR, PASSWORDS, VIEWER, login
from tests.harness.waiting import wait_until
from tests.harness.watching import SECRET, Receiver, SteppedWatch, prometheus_program, running_prometheus


@contextmanager
def serving(project, *options):
    with project.spawn("serve", "--ui-port", "0", "--interval", "1s", *options) as process:
        try:
            address = next(
                found[0] for line in process.stdout if (found := re.search(r"http://[\d.:]+", line))
            )
            yield SimpleNamespace(address=address, process=process)
        finally:
            process.send_signal(signal.SIGTERM)
        output = process.stdout.read()
    assert (process.returncode, "Traceback" in output, SECRET in output) == (0, False, False), output


@pytest.mark.slow
def test_a_failing_audit_reaches_prometheus_the_receiver_and_the_page(
    project, users, browse, tmp_path, monkeypatch
):
    project.with_stream().configure('[[notifications]]\nurl = "${ENV:WEBHOOK_URL}"')
    project.write("audits/small.sql", 'AUDIT (every 1s); SELECT id FROM __ref("parsed") WHERE id >= 10')
    project.build()
    (tmp_path / "rules.yml").write_text(CliRunner().invoke(program, ["serve", "--print-alert-rules"]).output)
    options = ("--password-file", str(users), "--operator", OPERATOR)
    with Receiver() as receiver:
        monkeypatch.setenv("WEBHOOK_URL", receiver.url)
        with serving(project, *options) as ui:
            job = {
                "job_name": "streambuild",
                "basic_auth": {"username": VIEWER, "password": PASSWORDS[VIEWER]},
                "static_configs": [{"targets": [ui.address.removeprefix("http://")]}],
            }
            pace = {"scrape_interval": "1s", "evaluation_interval": "1s"}
            with running_prometheus(
                tmp_path, {"global": pace, "rule_files": ["rules.yml"], "scrape_configs": [job]}
            ) as ask:
                page = browse(ui, "/quality", login=(VIEWER, PASSWORDS[VIEWER]))
                expect(page.locator("#person")).to_have_text(VIEWER)
                wait_until(lambda: "_streambuild_audits" in project.tables())
                project.send(12)
                (alert,) = wait_until(lambda: ask('ALERTS{alertstate="firing"}'))
                assert (alert["metric"]["alertname"], alert["metric"]["audit"]) == (
                    "StreamBuildAuditFailed",
                    "small",
                )
                wait_until(lambda: ask("streambuild_model_rows{model='parsed'} == 12"))
                wait_until(lambda: ask("streambuild_source_lag_messages == 0"))
            assert wait_until(receiver.news) == [("broken", "audit", "small")]
            page.reload()
            expect(page.locator(".history .badge").first).to_have_text("failed")
            page.goto(f"{ui.address}/sources/events?tab=messages")
            expect(page.locator("#messages")).to_contain_text("Only operators may see messages")
            page.close()
            scraped = urlopen(Request(f"{ui.address}/metrics", headers=login(VIEWER))).read()
            assert (
                subprocess.run([prometheus_program("promtool"), "check", "metrics"], input=scraped).returncode
                == 0
            )

        # After a restart the audit is not reported again, and an operator mends it from the page.
        with serving(project, *options) as ui:
            project.edit("pipelines/pl__main/parsed.sql", '("events")', '("events") WHERE id < 10')
            page = browse(ui, "/plan?changed=1", login=(OPERATOR, PASSWORDS[OPERATOR]))
            page.get_by_role("button", name="Build", exact=True).click()
            expect(page.locator("#summary")).to_contain_text(re.compile(r"succeeded\s+by ada"))
            assert wait_until(receiver.news) == [("recovered", "audit", "small")]
            assert json.load(urlopen(f"{ui.address}/healthz")) == {
                "status": "ok",
                "warehouse": "up",
                "leader": True,
            }
            page.close()


def test_a_scrape_does_not_wait_for_a_silent_warehouse(project, serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        watch = SteppedWatch(project.root)
        ui = serve(project.root, watch=watch)
        watch.read()
        project.edit(
            "streambuild_project.toml",
            f"port = {project.client.connection.port}",
            f"port = {silent.getsockname()[1]}",
        )
        reading = threading.Thread(target=watch.read)
        reading.start()
        with silent.accept()[0]:
            assert 'streambuild_warehouse_up{project="shop",target="test"} 1.0' in ui.get("/metrics")
            assert '"status":"ok"' in ui.get("/healthz") and reading.is_alive()
    reading.join()
    assert 'streambuild_warehouse_up{project="shop",target="test"} 0.0' in ui.get("/metrics")
    assert '"warehouse":"down"' in ui.get("/healthz")
