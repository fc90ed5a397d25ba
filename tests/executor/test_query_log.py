"""The printed plan is the program: the server's log holds no statement that it lacks."""

import re

import pytest

from streambuild import Workspace
from streambuild.actions.sources import plan_source_update
from streambuild.sandbox import control
from tests.harness.interference import before
from tests.harness.project import Project
from tests.harness.reconfigured import restart
from tests.harness.servers import Servers
from tests.history.ledger import BY_ID, Ledger

# Sent once for each chunk, round or batch.
REPEATED = re.compile(r"\{\{(chunk|batch|what has a work name)|MOVE PARTITION|TRUNCATE")
UNSHOWN = re.compile(r"_streambuild_(lock|runs)|^KILL")


@pytest.fixture(scope="module")
def logging_servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logging") / "sandbox"
    sandbox = control.start(folder, ends_with_caller=True)
    yield Servers.of(restart(sandbox, "<query_log><table>query_log</table></query_log>"))
    control.stop(folder)


@pytest.fixture
def project(logging_servers, tmp_path):
    with Project(tmp_path / "project", logging_servers) as project:
        project.connect_with(log_queries=1)
        yield project


def apply_and_compare(project, make_plan):
    workspace = Workspace.open(project.root)
    plan = make_plan(workspace)
    started = project.client.value("SELECT toString(now64(6))")
    workspace.apply(plan)
    project.execute("SYSTEM FLUSH LOGS")
    logged = project.rows(f"""
        SELECT query FROM system.query_log
        WHERE type = 'QueryStart' AND is_initial_query AND query_kind != 'Select' AND interface = 2
            AND NOT is_internal AND query_start_time_microseconds > '{started}'
        ORDER BY query_start_time_microseconds""")
    sent = [
        sql for (batch,) in logged if not UNSHOWN.search(batch) for sql in batch.split("\nPARALLEL WITH\n")
    ]
    text = re.sub(r"(?m)^--.*\n", "", plan.script())
    shown = [statement.strip() for statement in text.split(";\n") if statement.strip()]
    # The log leaves out the rows of an INSERT ... VALUES.
    parts = (re.split(r"\s*\(?\{\{.*?\}\}\)?", statement) for statement in shown)
    patterns = [".*".join(map(re.escape, fixed)) for fixed in parts]
    place = 0
    for sql in sent:
        found = [
            number for number, pattern in enumerate(patterns) if re.fullmatch(pattern, sql.strip(), re.S)
        ]
        assert found, f"Not shown: {sql}"
        later = [number for number in found if number >= place]
        assert later or REPEATED.search(shown[found[-1]]), f"Out of order: {sql}"
        place = later[0] + 1 if later and not REPEATED.search(shown[later[0]]) else place
    return sent


@pytest.mark.parametrize("adopted", [False, True])
def test_a_direct_build(project, adopted):
    project.with_stream(adopted)
    first, *_ = apply_and_compare(project, Workspace.plan)
    assert first.startswith("CREATE TABLE" if adopted else "CREATE DATABASE")
    project.send(50)
    project.assert_exact()
    with before("ATTACH PARTITION", lambda: project.send(10)):
        sent = apply_and_compare(project, Workspace.plan)
    assert len(sent) > 30
    assert not adopted or any("MOVE PARTITION" in sql for sql in sent)
    project.assert_exact()


@pytest.mark.slow
def test_a_staged_build_a_promotion_and_a_source_update(project):
    project.with_stream(virtual=True)
    for deployment in ("20260101T000000Z_a", "20260102T000000Z_b"):
        apply_and_compare(project, lambda workspace: workspace.plan("parsed", deployment_id=deployment))  # noqa: B023
        sent = apply_and_compare(project, lambda workspace: workspace.plan_promotion(deployment))  # noqa: B023
        project.send(20)
        project.assert_exact()
    assert any("EXCHANGE" in sql for sql in sent)
    project.kafka_source(settings={"kafka_max_block_size": 500}, retention={"duration": "400d"})
    sent = apply_and_compare(project, lambda workspace: plan_source_update(workspace, "events"))
    assert any("ENGINE = Kafka" in sql for sql in sent) and any("MODIFY TTL" in sql for sql in sent)


@pytest.mark.slow
def test_a_build_that_keeps_history(project):
    ledger = Ledger(project).start()
    ledger.scale(10, f'{BY_ID}, indexes (by_key "key TYPE minmax")')
    sent = apply_and_compare(project, lambda workspace: workspace.plan(keep_history=True))
    assert any("DROP PART" in sql for sql in sent) and any("MATERIALIZE INDEX" in sql for sql in sent)
