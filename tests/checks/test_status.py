import socket

import pytest

from tests.harness.project import PARSED_FROM_KAFKA, SUMMING, TOTALS
from tests.harness.waiting import wait_until


def named(report, kind):
    return {found["name"]: found for found in report[kind]}


def states(project, code=0):
    models = project.json("status", code=code)["models"]
    return {model["name"]: model["drift"] or model["state"] for model in models}


@pytest.mark.slow
def test_a_kafka_source_shows_lag_rejections_and_a_hold(project, monkeypatch):
    project.with_stream()
    assert set(states(project).values()) == {"not_built"}
    project.produce([b"not json"])
    project.build()
    project.send(20)
    project.assert_exact()
    wait_until(lambda: project.json("status")["sources"][0]["lag"] == 0)
    report = project.json("status")
    (source,) = report["sources"]
    assert (source["rows"], source["rejected"], source["health"]) == (21, 1, "warning")
    assert source["last_arrival"] == project.value("SELECT toUInt32(max(kafka_landed_at)) FROM raw__events")
    assert named(report, "models")["parsed"]["rows"] == 20 and named(report, "models")["parsed"]["bytes"] > 0
    project.execute(f"SYSTEM STOP {project.database}.kafka__events")
    project.produce([b"{}"] * 5, partition=2)
    monkeypatch.setattr("streambuild.checks.status.sources.SILENT_SECONDS", 0)
    wait_until(lambda: "Its consumer is not running" in project.run("status", code=None).stdout)
    project.execute("DETACH TABLE mv__events PERMANENTLY SYNC")
    (source,) = project.json("status", code=1)["sources"]
    assert source["held"] and [each["lag"] for each in source["partitions"]] == [0, 0, 5, 0]
    assert "Lag of events by partition: 0: 0  1: 0  2: 5  3: 0" in project.run("status", code=1).stdout
    assert [found["kind"] for found in project.json("doctor", code=1)["findings"]] == ["held_source"]
    assert project.json("doctor", "--fix")["findings"] == []
    wait_until(lambda: project.value("SELECT count() FROM raw__events") == 26)


def test_a_silent_broker_is_unknown_and_hides_nothing_else(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.with_stream()
        project.kafka_source(broker_list=f"127.0.0.1:{silent.getsockname()[1]}")
        project.build()
        report = project.json("status", code=None)
    (source,) = report["sources"]
    assert source["lag"] is None and "Its lag is unknown" in source["problems"][0]["message"]
    assert (source["rows"], [model["state"] for model in report["models"]]) == (0, ["current"] * 3)


def test_freshness_warns_then_fails(project):
    project.with_stream(adopted=True)
    project.configure('[defaults.freshness]\nwarn_after = "1h"\nerror_after = "1d"')
    project.build()
    for age, freshness, code in (("2 DAY", "error", 1), ("2 HOUR", "warning", 0), ("2 MINUTE", "fresh", 0)):
        project.execute(f"INSERT INTO incoming (at) SELECT now() - INTERVAL {age}")
        assert project.json("status", code=code)["sources"][0]["freshness"] == freshness


def test_drift_is_shown_and_only_a_fault_fails(shop):
    shop.build()
    shop.model("totals", TOTALS.replace("GROUP BY", "WHERE id > 1 GROUP BY"), SUMMING)
    shop.model("fresh", TOTALS, SUMMING)
    (shop.root / "pipelines/pl__main/report.sql").unlink()
    shop.execute("ALTER TABLE tbl__parsed ADD COLUMN note String")
    assert states(shop) == {
        "parsed": "altered outside StreamBuild", "totals": "query changed",
        "fresh": "not_built", "report": "removed",
    }  # fmt: skip
    shop.execute("DROP TABLE mv__totals")
    assert "totals: tbl__totals gets no new rows" in shop.run("status", code=1).stdout


def test_a_changed_file_and_a_staged_model_are_shown(shop):
    shop.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
    shop.write("l.csv", "key\n1\n")
    shop.write("sources/l.yml", "sources: [{name: labels, kind: file, path: l.csv, columns: {key: UInt8}}]")
    shop.model("listed", 'SELECT key::UInt8 AS key FROM __source("labels")', "kind view")
    shop.build()
    shop.write("l.csv", "key\n2\n")
    assert set(states(shop).values()) == {"staged"}
    assert "l.csv has changed" in shop.run("status").stdout


def test_a_dead_address_is_an_error_only_if_no_other_works(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"
        project.with_stream().send(5)
        project.kafka_source(broker_list=f"{dead},{project.servers.broker}")
        project.kafka_source("cut_off", broker_list=dead)
        project.model("starved", PARSED_FROM_KAFKA.replace("events", "cut_off"), pipeline="pl__other")
        project.build()
        project.assert_exact()
        sources = named(project.json("status", code=1), "sources")
    assert sources["cut_off"]["consumer_errors"][0]["message"] == "1/1 brokers are down"
    assert (sources["events"]["health"], sources["events"]["consumer_errors"]) == ("ok", [])
