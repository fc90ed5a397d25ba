"""Faults other than a kill. Each function runs one build that meets its fault."""

from functools import partial
from unittest.mock import patch

from streambuild.executor import chunks
from streambuild.sql.names import LOCK
from tests.harness.interference import Delay, before, proxy
from tests.harness.reconfigured import restart


def _input(project):
    return "incoming" if project.adopted else "raw__events"


def _in_the_replay(project, action):
    with patch.object(chunks, "CHUNK_ROWS", project.sent // 4), before("_part", action, skip=2):
        project.build(code=None)


def merges_are_started(project):
    def merge():
        project.execute("SYSTEM START MERGES")
        for name in project.tables():
            if "__snapshot__" in name:
                project.execute(f"OPTIMIZE TABLE {name} FINAL")

    _in_the_replay(project, merge)


def server_restarts(project, sandbox):
    """Not under traffic: a consumer that dies with a batch uncommitted gets it again, by Kafka's own rule."""
    if not project.adopted:
        project.wait_for_commits()
    _in_the_replay(project, lambda: restart(sandbox))


def a_setting_cuts_queries_short(project, settings):
    project.connect_with(**settings)
    project.build(code=None)
    project.connect_with()


def memory_is_short_in_a_release(project):
    project.connect_with(max_memory_usage=100_000_000)
    with before("EXCHANGE", lambda: project.send(15_000)):
        project.build(code=None)
    project.connect_with()


def a_mutation_begins(project, moment):
    column = "part" if project.adopted else "kafka_key"
    alter = f"ALTER TABLE {_input(project)} UPDATE {column} = {column} WHERE 1 SETTINGS mutations_sync = 0"
    with before(moment, lambda: project.execute(alter)):
        project.build(code=None)


def a_request_is_late(project, text):
    """It arrives after its run has lost the lock, and another build has finished."""
    project.outdate_view()
    delay = Delay(text)
    with proxy(project.client.connection.port, delay) as port:
        late = project.spawn("build", "--auto-approve", "--port", str(port))
        assert delay.began.wait(120), text
        project.execute(f"DROP TABLE {LOCK} SYNC")
        project.build()
        delay.let_go.set()
        late.communicate()


_CUTTING = (
    {"max_execution_time": 0.05, "timeout_overflow_mode": "break"},
    {"max_rows_to_read": 5000, "read_overflow_mode": "break"},
    {"limit": 100},
)
_LATE = (
    b"DETACH TABLE",
    b"ATTACH PARTITION",
    b"__journal__` VALUES",
    b"mv__parsed` SYNC",
    b"EXCHANGE TABLES",
)
UNDER_TRAFFIC = (
    merges_are_started,
    *(partial(a_setting_cuts_queries_short, settings=settings) for settings in _CUTTING),
    memory_is_short_in_a_release,
    *(partial(a_mutation_begins, moment=moment) for moment in ("__snapshot__", "ATTACH PARTITION")),
    *(partial(a_request_is_late, text=text) for text in _LATE),
)
