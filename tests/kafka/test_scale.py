"""More partitions, more distance and more sources than a laptop has."""

import socket

from tests.harness.broker import distant_broker
from tests.harness.project import PARSED_FROM_KAFKA, Project
from tests.harness.reconfigured import restart
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.kafka.reports import findings, source_status

POOL = "background_message_broker_schedule_pool_size"


def test_a_distant_broker_with_many_partitions_answers_in_time(project):
    with distant_broker(project.topic, partitions=64, round_trip_ms=30) as address:
        project.with_stream().kafka_source(broker_list=address)
        project.build()
        assert len(source_status(project)["partitions"]) == 64
        assert findings(project) == {}


def test_doctor_says_that_it_skipped_a_silent_broker(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.with_stream().kafka_source(broker_list=f"127.0.0.1:{silent.getsockname()[1]}")
        project.build()
        output = project.run("doctor").stdout
    assert "skipped: The offsets of events are not compared with the broker's. No answer" in output
    assert output.endswith("0 findings; 1 check skipped.\n")


def test_the_first_plan_on_a_server_knows_its_default_number_of_threads(own_sandbox, tmp_path):
    project = Project(tmp_path / "project", Servers.of(restart(own_sandbox(), f'<{POOL} remove="remove"/>')))
    (setting,) = project.client.rows(f"SELECT `default` FROM system.server_settings WHERE name = '{POOL}'")
    threads = int(setting["default"])
    for name in (f"source_{number}" for number in range(threads + 1)):
        project.kafka_source(name)
        project.model(f"of_{name}", PARSED_FROM_KAFKA.replace("events", name), pipeline=f"pl__{name}")
    shortage = f"need {threads + 1} threads, but `{POOL}` is {threads}"
    assert shortage in " ".join(project.build().split())
    assert shortage in project.run("status", code=None).stdout


def test_too_few_threads_for_the_consumers_are_named(own_sandbox, tmp_path, monkeypatch):
    project = Project(tmp_path / "project", Servers.of(restart(own_sandbox(), f"<{POOL}>1</{POOL}>")))
    assert POOL not in project.with_stream().build() + project.run("status", code=None).stdout
    with traffic(project, reads=()):
        wait_until(lambda: project.value("SELECT count() FROM raw__events"))
        project.kafka_source("starved")
        project.model("second", PARSED_FROM_KAFKA.replace("events", "starved"), pipeline="pl__other")
        assert f"need 2 threads, but `{POOL}` is 1" in " ".join(project.run("plan").stdout.split())
        project.build("--changed")
        monkeypatch.setattr("streambuild.checks.status.sources.SILENT_SECONDS", 0)
        output = wait_until(
            lambda: "not running" in (said := project.run("status", code=None).stdout) and said
        )
    assert f"need 2 threads, but `{POOL}` is 1" in output
    assert f"It may be waiting for a thread. Raise `{POOL}` to at least 2" in output
    assert "SYSTEM START" not in output
