"""A replay takes in every row of its input, and computes what the live view computes."""

import re

import pytest

from streambuild.executor import chunks
from streambuild.executor.operations import snapshots
from tests.harness.interference import before
from tests.harness.project import PARSED_FROM_TABLE, Project
from tests.harness.reconfigured import restart
from tests.harness.servers import Servers
from tests.harness.waiting import wait_until

HOURS = """SELECT id::UInt64 AS id, toHour(toDateTime(toUInt32(_replay_timestamp)))::UInt8 AS hour
    FROM __source("events")"""
CUTTING = [
    {"max_rows_to_read": 50, "read_overflow_mode": "break", "max_block_size": 10},
    {"limit": 5},
    {"max_rows_to_group_by": 1, "group_by_overflow_mode": "any", "max_block_size": 1},
]
_BREAKS = "<timeout_overflow_mode>break</timeout_overflow_mode>"
PROFILES = {
    "hasty": f"{_BREAKS}<max_execution_time>2</max_execution_time><max_block_size>10</max_block_size>",
    "fixed": f"{_BREAKS}<constraints><timeout_overflow_mode><const/></timeout_overflow_mode></constraints>",
    "eastern": "<session_timezone>Asia/Tokyo</session_timezone>",
    "american": "<date_time_input_format>best_effort_us</date_time_input_format>",
    "frozen": "<readonly>1</readonly>",
    "skipping": "<offset>1</offset>",
}


def snapshot(project):
    return next(name for name in project.tables() if "__snapshot__" in name)


def hours_that_differ(project):
    return project.value("SELECT count() FROM tbl__hours JOIN incoming USING id WHERE hour != toHour(at)")


@pytest.fixture
def in_parts(built, monkeypatch):
    """Its adopted table has five parts, and a replay reads them one by one."""
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 100)
    built.execute("SYSTEM STOP MERGES incoming")
    for _ in range(4):
        built.send(100)
    return built


@pytest.fixture
def with_profiles(own_sandbox, tmp_path):
    """A built project on a server that has a user, with the project's password, for each of PROFILES."""
    sandbox = own_sandbox()
    file = sandbox.folder / "shard0" / "users.xml"
    text = file.read_text()
    (login,) = re.findall(r"<password_sha256_hex>.*</networks>", text, re.S)
    for name, settings in PROFILES.items():
        text = text.replace("</profiles>", f"<{name}>{settings}</{name}></profiles>")
        user = f"<{name}>{login}<profile>{name}</profile><access_management>1</access_management></{name}>"
        text = text.replace("</users>", f"{user}</users>")
    file.write_text(text)
    project = Project(tmp_path / "project", Servers.of(restart(sandbox))).with_stream(adopted=True)
    project.build()
    project.send(100)
    return project


def test_starting_merges_does_not_merge_a_snapshot(in_parts):
    def invite_merges():
        in_parts.execute(f"SYSTEM START MERGES {snapshot(in_parts)}")
        in_parts.execute(f"OPTIMIZE TABLE {snapshot(in_parts)}")

    with before("_part IN", invite_merges, skip=1):
        in_parts.build()
    in_parts.assert_exact()


@pytest.mark.parametrize("harm", ["OPTIMIZE TABLE {} FINAL", "TRUNCATE TABLE {}"])
def test_a_snapshot_that_changes_during_the_replay_stops_the_build(in_parts, harm):
    tables = in_parts.tables()
    with before("_part IN", lambda: in_parts.execute(harm.format(snapshot(in_parts))), skip=1):
        assert "The snapshot of incoming changed" in in_parts.build(code=1)
    assert in_parts.tables() == tables
    in_parts.assert_exact()


@pytest.mark.parametrize("settings", CUTTING, ids=lambda settings: next(iter(settings)))
def test_no_setting_of_the_connection_cuts_a_replay_short(built, settings):
    built.connect_with(**settings)
    output = built.build(code=None)
    assert "Done" in output or "TOO_MANY_ROWS" in output
    built.assert_exact()


@pytest.mark.slow
def test_no_setting_of_the_user_s_profile_changes_a_replay(with_profiles):
    project = with_profiles
    project.model("hours", HOURS, 'order_by ["id"]')
    project.build("--username", "eastern")
    assert hours_that_differ(project) == 0
    asking = ["query", "SELECT getSetting('date_time_input_format')", "--username"]
    assert "best_effort_us" in project.run(*asking, "american").stdout
    assert "readonly = 2" in project.run(*asking, "frozen", code=1).output
    assert "fixes timeout_overflow_mode at break" in project.build("--username", "fixed", code=1)
    assert "`skipping` sets offset" in project.build("--username", "skipping", code=1)
    project.model(
        "slow", 'SELECT id::UInt64 AS id, sleep(2.5)::UInt8 AS nap FROM __ref("parsed")', "order_by []"
    )
    assert "TIMEOUT_EXCEEDED" in project.build("--username", "hasty", "--select", "slow", code=1)
    assert "tbl__slow" not in project.tables()
    project.assert_exact()


def test_a_replay_that_the_model_s_own_settings_cut_short_is_noticed(in_parts, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1000)
    settings = 'max_rows_to_read 150, read_overflow_mode "break"'
    in_parts.model("short", PARSED_FROM_TABLE, f'order_by ["id"], execution_settings (replay ({settings}))')
    assert "short.sql" in in_parts.build("--select", "short", code=1)
    assert "tbl__short" not in in_parts.tables()


def test_a_replay_ignores_a_personal_time_zone_and_a_query_does_not(built):
    built.model("hours", HOURS, 'order_by ["id"]')
    built.connect_with(session_timezone="Asia/Tokyo")
    built.build()
    built.send(10)
    assert hours_that_differ(built) == 0
    assert built.value("SELECT count() FROM tbl__hours") == 110
    built.run("verify")
    assert "Asia/Tokyo" in built.run("query", "SELECT timezone()").stdout


def test_a_replay_converts_text_as_the_consumer_does(project):
    kinds = 'SELECT dynamicType(CAST(toString(id) AS Dynamic))::String AS kind FROM __ref("parsed")'
    project.with_stream().model("kinds", kinds, "order_by []")
    project.build()
    project.send(10)
    wait_until(lambda: project.value("SELECT count() FROM tbl__kinds") == 10)
    assert project.rows("SELECT DISTINCT kind FROM tbl__kinds") == [("String",)]
    project.build()
    assert project.rows("SELECT kind, count() FROM tbl__kinds GROUP BY kind") == [("String", 10)]


def test_an_unfinished_mutation_of_the_input_is_waited_for_or_refused(built, monkeypatch):
    built.execute("ALTER TABLE incoming ADD COLUMN note String")
    built.execute("ALTER TABLE incoming UPDATE note = 'kept' WHERE 1 SETTINGS mutations_sync = 1")
    built.execute("SYSTEM STOP MERGES incoming")
    built.execute("ALTER TABLE incoming RENAME COLUMN note TO remark SETTINGS alter_sync = 0")
    built.model("remarks", 'SELECT remark::String AS remark FROM __source("events")', "order_by []")
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "MUTATION_PATIENCE", 0)
        assert "RENAME COLUMN note TO remark" in built.build("--select", "remarks", code=1)
    with before("__snapshot__", lambda: built.execute("SYSTEM START MERGES incoming")):
        built.build("--select", "remarks")
    assert built.rows("SELECT remark, count() FROM tbl__remarks GROUP BY remark") == [("kept", 100)]


def test_a_mutation_that_begins_after_the_wait_stops_the_build(built):
    built.execute("SYSTEM STOP MERGES incoming")
    with before(
        "ATTACH PARTITION",
        lambda: built.execute("ALTER TABLE incoming UPDATE part = 1 WHERE 1 SETTINGS mutations_sync = 0"),
    ):
        assert "had not finished" in built.build(code=1)
    built.assert_tidy()
    built.assert_exact()
