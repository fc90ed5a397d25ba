import pytest

from tests.harness.kills import kill_points
from tests.harness.project import KEYS, Project
from tests.harness.traffic import STANDARD_READS, traffic

NAMED = """SELECT id::UInt64, dictGet(__ref("names"), 'name', key)::String AS name FROM __ref("parsed")"""


def write_names(project, prefix):
    project.write("seeds/keys.csv", "key,name\n" + "".join(f"{key},{prefix}{key}\n" for key in range(KEYS)))


def with_dictionary(project):
    write_names(project, "a")
    columns = "{key: UInt64, name: String}"
    project.write(
        "sources/keys.yml", f"sources: [{{name: keys, kind: file, path: seeds/keys.csv, columns: {columns}}}]"
    )
    select = 'SELECT key::UInt64, name::LowCardinality(String) FROM __source("keys")'
    project.model("names", select, 'kind dictionary, key ["key"], lifetime 0')
    project.model("named", NAMED, 'order_by ["id"]')
    return project


def name_of(project, key, shard=0):
    return project.value(f"SELECT dictGet('dict__names', 'name', {key})", shard)


def entries_views(project):
    return [name for name in project.tables() if name.startswith("_streambuild_entries")]


@pytest.mark.also_on_older
def test_no_insert_fails_and_no_name_is_stale_as_it_or_its_table_is_rebuilt(built):
    output = with_dictionary(built).build("--verbose")
    assert "PASSWORD '[HIDDEN the connection.password]'" in output
    with traffic(built, (*STANDARD_READS, "SELECT count() FROM tbl__named WHERE name != ''")):
        write_names(built, "b")
        built.build("--changed")
        assert name_of(built, 1) == "b1"
        built.edit("pipelines/pl__main/names.sql", "name::Low", "upper(name)::Low")
        built.edit("pipelines/pl__main/names.sql", "(String)", "(String) AS name")
        built.build("--changed")
    assert built.rows("SELECT count(), countIf(name = concat('B', toString(id % 7))) FROM tbl__named") == [
        (built.sent,) * 2
    ]
    assert len(entries_views(built)) == 1
    assert built.json("status")["health"] == "ok"
    built.run("verify")

    built.execute("RENAME TABLE raw__keys TO away")
    assert "raw__keys" in built.run("refresh", code=1).output
    assert "Its last load failed" in built.run("status", code=None).output
    assert name_of(built, 1) == "B1"
    built.execute("RENAME TABLE away TO raw__keys")
    assert "would strand named" in built.run("destroy", "--select", "names", "--auto-approve", code=1).output
    built.run("destroy", "--select", "names+", "--auto-approve")
    assert entries_views(built) == []
    built.assert_tidy()


def test_a_disabled_reader_is_cut_off_before_a_new_key_would_fail_its_inserts(built):
    with_dictionary(built).build()
    built.edit("pipelines/pl__main/named.sql", "MODEL (", "MODEL (enabled false, ")
    built.edit("pipelines/pl__main/names.sql", '["key"]', '["key", "one"]')
    built.edit("pipelines/pl__main/names.sql", "SELECT", "SELECT 1::UInt8 AS one,")
    assert "tbl__named is disabled" in built.build("--changed")
    built.send(5)
    built.assert_exact()


def test_tests_and_checks_use_a_dictionary_that_is_not_built(project):
    with_dictionary(project.with_stream())
    calls = """SELECT key, dictHas(__ref("names"), key) AS known,
        dictGetOrNull(__ref("names"), 'name', key) AS name,
        dictGetOrDefault(__ref("names"), 'name', key + dictHas(__ref("names"), 1), '?') AS next
        FROM __ref("parsed")"""
    project.model("calls", calls, "kind view")
    project.write(
        "tests/calls.sql",
        """TEST ();
        WITH __ref__parsed AS (SELECT arrayJoin([0, 1]) AS key),
        __source__keys AS (SELECT 1 AS key, 'one' AS name),
        __expected__calls AS (
            SELECT 0 AS key, 0 AS known, NULL AS name, 'one' AS next UNION ALL SELECT 1, 1, 'one', '?'),
        __expected__named AS (SELECT arrayJoin(['', 'one']) AS name)
        SELECT 1""",
    )
    project.run("test")
    project.edit("pipelines/pl__main/named.sql", "'name'", "'nmae'")
    assert "pipelines/pl__main/named.sql" in project.run("plan", code=1).output


@pytest.mark.slow
def test_a_staged_dictionary_on_shards_is_published_erased_from_and_cleaned_up(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.with_stream(virtual=True).configure(target='cluster = "sandbox"')
        project.kafka_source(identifiers={"key": "JSONExtractUInt(kafka_value, 'key')"})
        select = 'SELECT key::UInt64, toString(count())::String AS name FROM __ref("parsed") GROUP BY key'
        project.model("names", select, 'kind dictionary, key ["key"], lifetime 0')

        def stage():
            return project.json("build", "--auto-approve")["plan"]["deployment_id"]

        project.run("deployment", "promote", stage(), "--auto-approve")
        project.wait_for_group()
        project.send(70)
        project.assert_exact()
        project.run("refresh")
        project.edit("pipelines/pl__main/names.sql", "count()", "2 * count()")
        staged = stage()
        assert [name_of(project, 1, shard) for shard in (0, 1)] == ["10", "10"]
        project.run("deployment", "promote", staged, "--auto-approve")
        assert [name_of(project, 1, shard) for shard in (0, 1)] == ["20", "20"]
        project.run("erase", "key=1", "--confirm", "ERASE", "--auto-approve")
        assert [name_of(project, 1, shard) for shard in (0, 1)] == ["", ""]
        project.run("deployment", "rollback", "--previous", "--auto-approve")
        assert (name_of(project, 1), name_of(project, 2)) == ("", "10")
        project.run(
            "janitor",
            "--retention-days",
            "0",
            "--minimum-rollback-deployments",
            "0",
            "--apply",
            "--auto-approve",
        )
        assert len(entries_views(project)) == 1


@pytest.mark.long
def test_a_kill_leaves_a_dictionary_that_answers(built):
    with_dictionary(built).build()
    with traffic(built, (*STANDARD_READS, "SELECT count() FROM tbl__named WHERE name != ''")):
        write_names(built, "k")
        for _ in kill_points(built, "build", "--auto-approve", "--select", "names", step=9, first=8):
            built.run("doctor", "--fix", code=None)
            assert name_of(built, 1) == built.value("SELECT name FROM raw__keys WHERE key = 1")
            assert len(entries_views(built)) == 1
    assert built.value("SELECT count() FROM tbl__named WHERE name != ''") == built.sent
    built.assert_tidy()
