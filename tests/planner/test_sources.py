"""Sources change safely, and bad messages never stall them."""

import pytest

from streambuild.catalog import Mark
from streambuild.sql import landing
from streambuild.warehouse.arrivals import read_stalls
from tests.harness.kills import kill_points
from tests.harness.project import PARSED_FROM_KAFKA, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

UPDATE = ("source", "update", "events", "--auto-approve")
RESET = ("source", "reset", "events", "--auto-approve")


@pytest.fixture
def built(project):
    project.with_stream().build()
    project.send(50)
    project.assert_exact()
    return project


def engine(project, table):
    return project.value(
        f"SELECT engine_full FROM system.tables WHERE database = currentDatabase() AND name = '{table}'"
    )


def test_a_message_lands_with_its_key_headers_and_position(project):
    project.with_stream().build()
    project.produce([event(1)], key="k", headers=[("trace", "abc")], partition=2, timestamp=1_700_000_000_123)
    (row,) = wait_until(
        lambda: project.rows("SELECT * EXCEPT (kafka_landed_at, _replay_landed_at) FROM raw__events")
    )
    sent, body = "2023-11-14 22:13:20.123", '{"id": 1, "key": 1, "amount": 1}'
    assert row == ("k", body, project.topic, 2, 0, sent, ["trace"], ["abc"], "", 2, 0, sent)
    assert f"streambuild_events_events_{project.database}" in engine(project, "kafka__events")


def test_bad_messages_are_kept_aside_and_stall_nothing(built):
    built.produce(["oops", '{"id": 1, "key', None, "", b"\xff\xfe"], partition=0)
    built.produce([f"[{', '.join(str(event(n)).replace(chr(39), chr(34)) for n in (50, 51))}]"], partition=0)
    built.sent += 2
    built.send(20)
    built.assert_exact()
    rejected = built.rows(
        "SELECT hex(kafka_value) FROM raw__events WHERE kafka_error != '' ORDER BY kafka_offset"
    )
    assert [bytes.fromhex(text) for (text,) in rejected] == [b"oops", b'{"id": 1, "key', b"\xff\xfe"]
    assert "more than once" not in built.build()
    built.assert_exact()


@pytest.mark.slow
@pytest.mark.parametrize("selection", [[], pytest.param(["--changed"], marks=pytest.mark.long)])
def test_rebuilding_after_a_stall_counts_each_redelivered_message_once(built, selection):
    fragile = (
        "SELECT throwIf(JSONExtractUInt(kafka_value, 'id') = 60)::UInt8 AS bad FROM __source(\"events\")"
    )
    built.model("fragile", fragile, "order_by []")
    built.build()
    built.send(20)
    wait_until(lambda: built.value("SELECT count() - uniqExact(kafka_value) FROM raw__events") > 20)
    wait_until(lambda: read_stalls(built.client))
    assert "is stalled: mv__fragile" in built.run("plan", "--select", "totals").stdout
    assert "still throws on the messages that stall events" in built.build(code=1)
    built.edit("pipelines/pl__main/fragile.sql", "= 60", "= 1e9")
    built.build(*selection)
    built.send(20)
    built.wait_for_commits()
    assert built.value("SELECT count() FROM tbl__fragile") == built.sent
    if selection:
        # Its siblings got every copy too, and are exact again once rebuilt.
        built.build("--select", "parsed")
    built.assert_exact()
    assert built.json("plan")["gates"] == []


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"topic": "other"}, "topic"),
        ({"consumer_group": "other"}, "consumer_group"),
        ({"broker_list": "127.0.0.1:1"}, "broker_list"),
    ],
)
def test_another_topic_group_or_cluster_is_refused(project, change, field):
    project.with_stream().build()
    before = project.tables()
    project.kafka_source(**change)
    for output in (project.build(code=1), project.run(*UPDATE, code=1).stderr):
        assert f"{field}: " in output and "source reset events" in output
    assert project.tables() == before
    assert "has no topic" not in project.run("status", code=None).output


def test_a_reset_is_refused_if_it_would_split_a_topic_with_another_consumer(project):
    project.with_stream().kafka_source(consumer_group="shared")
    project.kafka_source("other", topic=f"{project.topic}_other", consumer_group="shared")
    project.build()
    # It stays in the group that it has.
    project.kafka_source()
    project.kafka_source("other", consumer_group="shared")
    refusal = project.run("source", "reset", "other", "--confirm", "other", "--auto-approve", code=1).stderr
    assert "would get only some of its messages" in refusal


def test_a_reset_sets_the_landing_table_aside(built):
    built.topic += "_next"
    built.kafka_source(consumer_group="next")
    assert "--confirm events" in built.run(*RESET, code=1).stderr
    built.run(*RESET, "--confirm", "events")
    (aside,) = [name for name in built.tables() if name.startswith("raw__events__before_")]
    built.send(30)
    wait_until(lambda: built.value("SELECT events FROM view__report") == 80)
    assert [built.value(f"SELECT count() FROM {table}") for table in (aside, "raw__events")] == [50, 30]
    assert "50 rows of events" in built.build(code=1)
    built.assert_tidy()


def test_a_new_ttl_shows_what_it_expires_and_keeps_the_consumer(built):
    built.produce([event(50), event(51)], timestamp=1_600_000_000_000)
    built.sent += 2
    built.assert_exact()
    before = built.tables()
    built.kafka_source(ttl="toDateTime(ifNull(_replay_timestamp, _replay_landed_at)) + INTERVAL 30 DAY")
    assert "source update events" in built.run("plan").stdout
    assert "expires 2 landed rows" in built.run(*UPDATE).stdout
    assert built.tables() == before and "toIntervalDay(30)" in engine(built, "raw__events")
    assert "Nothing to do" in built.run(*UPDATE).stdout
    built.kafka_source()
    built.run(*UPDATE)
    assert "TTL" not in engine(built, "raw__events")


@pytest.mark.slow
def test_new_consumer_settings_keep_rows_and_group_through_kills(built):
    landing_table = built.tables()["raw__events"]
    built.kafka_source(settings={"kafka_max_block_size": 5000})
    with traffic(built, pause=0.1):
        assert len(list(kill_points(built, *UPDATE, step=3, first=5))) > 1
    built.assert_exact()
    built.assert_tidy()
    assert built.tables()["raw__events"] == landing_table
    assert "kafka_max_block_size = 5000" in engine(built, "kafka__events")


@pytest.mark.long
def test_credentials_reach_the_server_rotate_and_appear_nowhere(project, monkeypatch):
    secrets = ["first-s3cret", "it's \\ the second"]
    settings = {
        "kafka_security_protocol": "sasl_ssl",
        "kafka_sasl_mechanism": "PLAIN",
        "kafka_sasl_username": "shop",
    }
    project.with_stream().kafka_source(settings={**settings, "kafka_sasl_password": "${ENV:KAFKA_PASSWORD}"})
    outputs = [project.run("compile").output]
    assert "KAFKA_PASSWORD" in project.build(code=1)
    monkeypatch.setenv("KAFKA_PASSWORD", secrets[0])
    outputs += [project.run("plan", "--verbose").output, project.build("--verbose")]
    assert "Nothing to do" in project.run(*UPDATE).stdout
    monkeypatch.setenv("KAFKA_PASSWORD", secrets[1])
    outputs += [project.run(*UPDATE).output, project.run("plan", "--json").output]
    assert "kafka_sasl_password: rotated" in outputs[-2]
    metadata = project.value(
        "SELECT metadata_path FROM system.tables WHERE database = "
        "currentDatabase() AND name = 'kafka__events'"
    )
    assert "sasl_ssl" in engine(project, "kafka__events")
    data = project.value("SELECT path FROM system.disks WHERE name = 'default'")
    stored = project.value(f"SELECT file('{data}{metadata}')")
    assert "it\\'s \\\\ the second" in stored
    outputs += [path.read_text() for path in (project.root / "target").rglob("*") if path.is_file()]
    outputs += [
        str(project.rows("SELECT * FROM _streambuild_runs")),
        str(project.rows("SELECT comment FROM system.tables")),
    ]
    assert not [text for text in outputs if "s3cret" in text or "the second" in text]


@pytest.mark.long
def test_taking_over_landing_objects_keeps_their_rows_and_group(project):
    columns = [column for column in landing.LANDING_COLUMNS if column.name != "kafka_error"]
    project.execute(project.client.ddl.create_table("raw__events", columns, landing.landing_storage(None)))
    project.execute(f"""CREATE TABLE kafka__events (message String)
        ENGINE = Kafka('{project.servers.broker}',
            '{project.topic}', 'old_{project.topic}', 'JSONAsString')""")
    project.execute("""CREATE MATERIALIZED VIEW mv__events TO raw__events
        AS SELECT message AS kafka_value,
        _partition AS _replay_partition, _offset AS _replay_offset,
        now64(3) AS _replay_landed_at
        FROM kafka__events""")
    project.with_stream()
    with traffic(project, reads=["SELECT count() FROM raw__events"], pause=0.05):
        wait_until(lambda: project.value("SELECT count() FROM raw__events"))
        assert "--take-over" in project.build(code=1)
        project.build("--take-over")
    project.assert_exact()
    assert f"old_{project.topic}" in engine(project, "kafka__events")
    assert project.json("plan", "--changed")["empty"]


def test_a_used_group_on_an_empty_landing_table_is_warned_of(built):
    built.wait_for_commits()
    built.execute(f"DROP DATABASE {built.database}")
    assert "has committed offsets" in built.run("plan").stdout


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("table_name: incoming", "table_name: incomming", "Did you mean `incoming`?"),
        ("_replay_offset: id", "_replay_offset: idd", "which incoming lacks"),
        ("_replay_offset: id", "_replay_offset: at", "an integer type"),
        ("_replay_timestamp: at", "_replay_timestamp: id", "DateTime or DateTime64"),
    ],
)
def test_an_adopted_table_is_validated(project, old, new, said):
    project.with_stream(adopted=True).edit("sources/events.yml", old, new)
    output = project.build(code=1)
    assert said in output and "sources/events.yml" in output
    assert list(project.tables()) == ["incoming"]


@pytest.mark.long
def test_an_adopted_table_is_never_altered_and_moves_only_by_a_reset(project):
    project.with_stream(adopted=True).send(20)
    before = project.value("SHOW CREATE incoming"), project.tables()["incoming"]
    project.build()
    project.adopted_source(table="moved")
    assert "table_name: incoming -> moved" in project.build(code=1)
    project.run(*RESET, "--confirm", "events")
    project.execute("INSERT INTO moved SELECT * FROM incoming")
    project.build("--changed")
    project.execute("INSERT INTO incoming (id) VALUES (99)")
    project.execute("INSERT INTO moved (id) VALUES (20)")
    assert project.rows("SELECT count(), max(id) FROM tbl__parsed") == [(21, 20)]
    assert (project.value("SHOW CREATE incoming"), project.tables()["incoming"]) == before


def test_produce_asks_outside_the_sandbox_and_sends_all_or_nothing(project, tmp_path):
    project.kafka_source()
    project.model("parsed", PARSED_FROM_KAFKA)
    project.build()
    file = tmp_path / "events.jsonl"
    file.write_text('{"id": 9}\n{"id": \n')
    assert "events.jsonl:2" in project.run("produce", "events", file, "--auto-approve", code=1).stderr
    file.write_bytes(b'\xef\xbb\xbf{"id": 1}\r\n\r\n{"id": 2}')
    assert "Send 2 messages" in project.run("produce", "events", file, input="n\n", code=1).stderr
    project.run("produce", "events", file, input="y\n")
    wait_until(lambda: project.value("SELECT count() FROM tbl__parsed") >= 2)
    assert project.json("query", 'SELECT id FROM __ref("parsed") ORDER BY id')["rows"] == [[1], [2]]
    assert project.json("query", 'SELECT count() FROM __source("events")')["rows"] == [[2]]
    assert "only reads" in project.run("query", "DROP TABLE tbl__parsed", code=1).stderr


@pytest.mark.long
def test_the_retries_of_a_stall_hide_no_lost_history(project):
    project.kafka_source()
    project.model("parsed", PARSED_FROM_KAFKA.replace("SELECT ", "SELECT intDiv(5, id)::UInt8 AS part, "))
    project.build()
    project.produce(map(event, (1, 2, 3)))
    wait_until(lambda: project.value("SELECT count() FROM tbl__parsed") == 3)
    project.wait_for_commits()
    project.execute("TRUNCATE TABLE raw__events")
    project.produce([event(0)] * 3, partition=0)
    wait_until(lambda: project.value("SELECT count() FROM raw__events") > 6)
    project.edit("pipelines/pl__main/parsed.sql", "intDiv", "intDivOrZero")
    assert "--allow-history-loss" in project.build(code=1)


def test_invalid_json_is_set_aside_and_an_older_source_learns_that_from_an_update(built):
    # As the first release made it.
    select = landing.ingest_select(f"{built.database}.kafka__events").replace("isValidJSON(message)", "1")
    built.execute(f"ALTER TABLE mv__events MODIFY QUERY {select}")
    built.execute(built.client.ddl.remark("mv__events", Mark("shop", "ingest", "events")))
    (source,) = built.json("status")["sources"]
    assert source["health"] == "ok" and "source update events" in source["notes"][0]
    assert "source update events" in built.run("status").stdout
    assert built.json("plan", "--changed")["empty"]

    assert "invalid JSON is set aside" in built.run(*UPDATE).stdout
    assert built.json("status")["sources"][0]["notes"] == []
    built.produce(['{"a":1,}', "{a:1}", '{"x":NaN}'])
    rejected = "SELECT kafka_value, kafka_error FROM raw__events WHERE kafka_error != '' ORDER BY kafka_value"
    wait_until(lambda: len(built.rows(rejected)) == 3)
    assert built.rows(rejected) == [(text, "Not valid JSON") for text in ('{"a":1,}', '{"x":NaN}', "{a:1}")]
    built.assert_exact()
