"""The shipped alert rules, checked with promtool."""

import json
import re
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from streambuild.cli.main import program
from streambuild.watching.metrics import METRICS
from tests.harness.manual import DOCS
from tests.harness.watching import prometheus_program

RULES = CliRunner().invoke(program, ["serve", "--print-alert-rules"]).output
ALERTS = [rule["alert"].removeprefix("StreamBuild") for rule in yaml.safe_load(RULES)["groups"][0]["rules"]]
# A value for each minute. Prometheus's clock starts at 0.
NOW = "0+60x90"
HEALTHY = {
    "up": 1, "reading_timestamp_seconds": NOW, "warehouse_up": 1, "warehouse_health": 1, "failing_duties": 0,
    "project_compiles": 1, 'notifications_total{outcome="failed"}': 3, "source_health": 1,
    "source_stalled": 0, "source_held": 0, "source_paused": 0, "source_freshness": 0,
    "source_lag_messages": 50, "source_rejected_messages": 7, "model_health": 0, "refresh_failed": 0,
    'audit_failed{audit_severity="error"}': 0, 'audit_failed{audit_severity="warning"}': 0,
    "audit_last_run_timestamp_seconds": NOW, "audit_interval_seconds": 60, "last_run_failed": 0,
    "last_run_timestamp_seconds": 0, "refresh_next_timestamp_seconds": NOW, "sink_health": 1,
    "sink_backlog_age_seconds": 3700,
}  # fmt: skip
# Each fires its own alert, and no other.
FAULTS = {
    "ServerDown": {"up": 0},
    "ReadingStale": {"reading_timestamp_seconds": 0},
    "WarehouseDown": {"warehouse_up": 0, "failing_duties": 2},
    "WarehouseUnhealthy": {"warehouse_health": 2},
    "DutyFailing": {"failing_duties": 1},
    "ProjectBroken": {"project_compiles": 0},
    "NotificationLost": {'notifications_total{outcome="failed"}': NOW},
    "SourceStalled": {"source_stalled": 1, "source_health": 2},
    "SourceHeld": {"source_held": 1, "source_health": 2},
    "SourceSilent": {"source_freshness": 2, "source_health": 2},
    "SourceLate": {"source_freshness": 1},
    "SourceBroken": {"source_health": 2},
    "SourceLagging": {"source_lag_messages": 20_000},
    "SourcePaused": {"source_paused": 1, "source_lag_messages": 20_000},
    "MessagesRejected": {"source_rejected_messages": NOW},
    "ModelBroken": {"model_health": 2},
    "RefreshFailed": {"refresh_failed": 1, "model_health": 2},
    "RefreshOverdue": {"refresh_next_timestamp_seconds": 0},
    "SinkFailing": {"sink_health": 2},
    "SinkBehind": {"sink_backlog_age_seconds": 8000},
    "AuditFailed": {'audit_failed{audit_severity="error"}': 1},
    "AuditWarned": {'audit_failed{audit_severity="warning"}': 1},
    "AuditOverdue": {"audit_last_run_timestamp_seconds": 0},
    "RunFailed": {"last_run_failed": 1},
}


def case(alert, changes):
    series = []
    for written, value in (HEALTHY | changes).items():
        name, _, labels = written.removesuffix("}").partition("{")
        labels = ",".join(filter(None, ['job="streambuild"', 'instance="a"', labels]))
        name = name if name == "up" else f"streambuild_{name}"
        series.append({"series": f"{name}{{{labels}}}", "values": value if value == NOW else f"{value}+0x90"})
    firing = [{"labels": f'{{alertname="StreamBuild{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "input_series": series,
        "interval": "1m",
        "promql_expr_test": [{"expr": query, "eval_time": "70m", "exp_samples": firing}],
    }


@pytest.mark.parametrize(
    "words", ["check rules rules.yml", pytest.param("test rules cases.yml", marks=pytest.mark.slow)]
)
def test_promtool_accepts_the_rules_and_each_fires_for_its_fault_alone(tmp_path, words):
    assert list(FAULTS) == ALERTS
    cases = [case(None, {}), *(case(*fault) for fault in FAULTS.items())]
    (tmp_path / "rules.yml").write_text(RULES)
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": cases}))
    done = subprocess.run(
        [prometheus_program("promtool"), *words.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_use_only_metrics_that_exist_and_the_manual_lists_all():
    assert set(re.findall(r"streambuild_(\w+)", RULES)) <= METRICS.keys()
    page = (DOCS / "reference/monitoring.md").read_text("utf-8")
    assert [name for name in (*METRICS, *ALERTS) if f"`{name}`" not in page] == []
