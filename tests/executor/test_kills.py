"""A build that is killed, interrupted or cut off leaves the old tables whole, and the next one heals."""

import pytest

from tests.harness.kills import kill_points
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until


def assert_each_once(project, sent):
    """Of the first `sent` events. Later ones are still arriving, from several partitions in any order."""
    settled = f"FROM tbl__parsed WHERE id < {sent}"
    wait_until(lambda: project.value(f"SELECT uniqExact(id) {settled}") == sent, 15)
    wait_until(lambda: project.value("SELECT sum(events) FROM tbl__totals") >= sent, 15)
    assert project.value(f"SELECT count() {settled}") == sent


@pytest.mark.slow
@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.long)])
def test_a_rebuild_killed_at_any_statement_costs_nothing(project, adopted, step):
    project.with_stream(adopted).build()
    project.send(100)
    project.assert_exact()
    project.outdate_view()
    kills = 0
    with traffic(project, pause=0.1):
        for _ in kill_points(project, "build", "--auto-approve", step=step):
            kills += 1
            # This only heals. A rebuild would cover up what the kill had lost.
            assert "Nothing to do" in project.build("--changed")
            project.assert_tidy()
            assert_each_once(project, project.sent)
            project.outdate_view()
    assert kills * step > 30
    project.assert_exact()
