"""A request that arrives after its run has lost the lock changes nothing."""

import pytest

from streambuild.sql.names import LOCK
from tests.harness.interference import Delay, before, proxy

BUILD = ("build", "--auto-approve")


def evict(project):
    """As another run does once the heartbeat has been missing for long enough."""
    project.execute(f"DROP TABLE {LOCK} SYNC")


def late_request(project, delay, on_request):
    """Lets another build overtake a delayed one, and gives the delayed one's output."""
    with proxy(project.client.connection.port, on_request) as port:
        first = project.spawn(*BUILD, "--port", str(port))
        assert delay.began.wait(60)
        evict(project)
        project.build()
        tables = project.tables()
        delay.let_go.set()
        output = first.communicate()[0]
    assert first.returncode == 1
    assert "lost its lock" in output and "undone" not in output and "Traceback" not in output
    return output, tables


@pytest.mark.slow
@pytest.mark.parametrize("text", [b"DETACH TABLE", b"`mv__parsed` SYNC"], ids=["detach", "drop"])
def test_a_late_statement_is_not_run(built, text):
    text = text.replace(b"`", b"`" * ("`" in built.client.ddl.name("mv__parsed")))
    built.outdate_view()
    delay = Delay(text)
    _, tables = late_request(built, delay, delay)
    assert built.tables() == tables
    built.send(10)
    built.assert_exact()
    built.assert_tidy()


@pytest.mark.long
def test_where_sessions_do_not_work_a_late_statement_is_reported(built):
    delay = Delay(b"DETACH TABLE")
    # As behind a balancer: the session that a request names is never the one that was opened.
    output, _ = late_request(built, delay, lambda data: delay(_in_another_session(data)))
    assert "This statement was delayed" in output and "DETACH TABLE" in output


def _in_another_session(data):
    return data.replace(b"session_id=_", b"session_id=x") if b"session_check" in data else data


def test_a_run_whose_tables_were_swept_by_another_says_so(built):
    def overtake():
        evict(built)
        built.build()

    with before("_part IN", overtake):
        output = built.build(code=1)
    assert "lost its lock" in output and "as they were" not in output
    built.assert_exact()
    built.assert_tidy()
