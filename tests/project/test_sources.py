import pytest

from streambuild.errors import StreamBuildError
from streambuild.project.sources import Freshness

BROKER_TIME = "ifNull(_replay_timestamp, _replay_landed_at)"
ROLES = {
    "offsets": {"_replay_partition": "p", "_replay_offset": "o", "_replay_timestamp": "t"},
    "timestamp": {"_replay_timestamp": "t"},
    "cursor": {"_replay_cursor": "c", "_replay_timestamp": "t"},
}
KAFKA = {
    "name": "s",
    "kind": "kafka",
    "topic": "t",
    "broker_list": "b",
    "replay_boundary": {"mode": "offsets"},
}
FILE = {"name": "s", "kind": "file", "path": "a.csv", "columns": {"id": "UInt8"}}
POSTGRES = {
    "name": "s",
    "kind": "postgres",
    "host": "db",
    "database": "crm",
    "table": "people",
    "user": "reader",
    "refresh": "5 minutes",
}


def adopted(mode="timestamp", columns=None):
    boundary = {"mode": mode, "columns": ROLES[mode] if columns is None else columns}
    return {"name": "s", "kind": "stream_table", "table_name": "theirs", "replay_boundary": boundary}


def without(source, key):
    return {name: value for name, value in source.items() if name != key}


def test_a_managed_source(folder):
    folder.kafka("format: JSONAsString\nsettings: {a: '1', b: 2, c: 0.5, d: true}")
    source = folder.load().sources["s"]
    assert (source.file, source.line, source.topic, source.mode) == ("sources/a.yml", 2, "t", "offsets")
    assert (source.format, source.ttl) == ("JSONAsString", None)
    assert source.settings == {"a": "1", "b": 2, "c": 0.5, "d": True}


@pytest.mark.parametrize("mode", ["offsets", "timestamp", "landed_at"])
def test_managed_modes(folder, mode):
    source = KAFKA | {"replay_boundary": {"mode": mode}}
    assert folder.write(source=f"- {source}").load().sources["s"].mode == mode


def test_the_sources_broker_wins_over_the_projects(folder):
    project = 'defaults.kafka_broker_list = "x:1, y:2"'
    assert folder.kafka(project=project, broker="").load().sources["s"].broker_list == "x:1,y:2"
    assert folder.kafka(project=project).load().sources["s"].broker_list == "b:9092"


def test_a_bad_default_broker_is_reported_once(folder):
    folder.kafka(project='defaults.kafka_broker_list = "a b"', broker="")
    assert folder.problem().file == "streambuild_project.toml"


def test_the_consumer_group_is_per_database(folder):
    assert folder.kafka().load().sources["s"].group("my-db") == "streambuild_s_s_my_db"
    assert folder.kafka("consumer_group: own").load().sources["s"].group("db") == "own_db"


@pytest.mark.parametrize(
    ("project", "extra", "ttl"),
    [
        ('defaults.managed_source_ttl = "a + 1"', "", "a + 1"),
        ('defaults.managed_source_ttl = "a + 1"', "ttl: b + 2", "b + 2"),
        ('defaults.managed_source_ttl = "a + 1"', "retention: false", None),
        ('defaults.sources.kafka.retention.duration = "7d"', "ttl: b + 2", "b + 2"),
        ('defaults.sources.kafka.retention.duration = "7d"', "retention: false", None),
        (
            'defaults.sources.kafka.retention.duration = "7d"',
            "",
            f"toDateTime({BROKER_TIME}) + INTERVAL 7 DAY",
        ),
        (
            'defaults.managed_source_ttl = "a + 1"',
            "retention: {duration: 90m, timestamp: broker, fallback: landed, cap_at: landed}",
            f"toDateTime(least({BROKER_TIME}, _replay_landed_at)) + INTERVAL 90 MINUTE",
        ),
    ],
)
def test_the_nearest_ttl_or_retention_wins(folder, project, extra, ttl):
    assert folder.kafka(extra, project).load().sources["s"].ttl == ttl


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("{}", Freshness(60, 3600)),
        ("{warn_after: 5m}", Freshness(300, 3600)),
        ("{warn_after: 1d}", Freshness(86400)),
    ],
)
def test_freshness_is_inherited(folder, own, expected):
    folder.kafka(f"freshness: {own}", 'defaults.freshness = {warn_after = "1m", error_after = "1h"}')
    assert folder.load().sources["s"].freshness == expected


def test_a_macro_names_sources_that_omit_a_name(folder):
    folder.name_source = lambda settings, macro, topic: f"{settings.name}_{macro}_{topic}"
    folder.write('defaults.sources.kafka.naming_macro = "m"', source=f"- {without(KAFKA, 'name')}\n- {KAFKA}")
    assert list(folder.load().sources) == ["shop_m_t", "s"]
    folder.name_source = lambda *_: "not valid"
    assert "'not valid'" in folder.problem().message

    def fail(*_):
        raise StreamBuildError("There is no macro `m`.", "Define it.")

    folder.name_source = fail
    assert (folder.problem().line, folder.problem().hint) == (2, "Define it.")


@pytest.mark.parametrize("mode", ROLES)
def test_an_adopted_source_needs_each_role_of_its_mode(folder, mode):
    source = folder.write(source=f"- {adopted(mode)}").load().sources["s"]
    assert (source.table_name, source.mode, source.roles) == ("theirs", mode, ROLES[mode])
    for role in ROLES[mode]:
        folder.write(source=f"- {adopted(mode, without(ROLES[mode], role))}")
        assert f"needs `{role}`" in folder.problem().message


@pytest.mark.parametrize(
    ("path", "file_format"),
    [
        ("a.csv", "csv"),
        ("x/A b.TSV", "tsv"),
        ("a.jsonl", "jsonl"),
        ("a.ndjson", "jsonl"),
        ("a.parquet", "parquet"),
    ],
)
def test_a_file_source(folder, path, file_format):
    source = folder.write(source=f"- {FILE | {'path': path}}", files={path: ""}).load().sources["s"]
    assert (source.path, source.format, source.columns) == (folder.root / path, file_format, {"id": "UInt8"})


def test_parquet_needs_no_columns(folder):
    folder.write(source="- {name: s, kind: file, path: a.parquet}", files={"a.parquet": ""})
    assert folder.load().sources["s"].columns == {}


@pytest.mark.parametrize("path", ["../outside.csv", "{outside}", "link.csv", "up/outside.csv", "../none.csv"])
def test_a_path_cannot_leave_the_project(folder, path):
    outside = folder.root.parent / "outside.csv"
    outside.touch()
    (folder.root / "link.csv").symlink_to(outside)
    (folder.root / "up").symlink_to(outside.parent)
    folder.write(source=f"- {FILE | {'path': path.format(outside=outside)}}")
    assert "outside the project" in folder.problem().message


def test_a_postgres_source(folder):
    source = folder.write(source=f"- {POSTGRES}").load().sources["s"]
    assert (source.port, source.refresh, source.append, source.password_env) == (5432, "5 MINUTE", True, None)
    folder.write(source=f"- {POSTGRES | {'port': '6432', 'append': False, 'password_env': 'SHOP_PG'}}")
    source = folder.load().sources["s"]
    assert (source.port, source.append, source.password_env) == (6432, False, "SHOP_PG")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("text", "must be a table"),
        ("", "must be a table"),
        (without(KAFKA, "kind"), "needs `kind`"),
        (without(KAFKA, "name"), "needs `name`"),
        (without(KAFKA, "topic"), "needs `topic`"),
        (without(KAFKA, "topic") | {"topik": "t"}, "Unknown key `sources[0].topik`"),
        (without(KAFKA, "broker_list"), "names no broker"),
        (without(KAFKA, "replay_boundary"), "needs `replay_boundary`"),
        (KAFKA | {"name": "1st"}, "not a valid name"),
        (KAFKA | {"kind": "kinesis"}, "must be `kafka`"),
        (KAFKA | {"topic": "a,b"}, "one Kafka topic"),
        (KAFKA | {"format": "Avro"}, "must be `JSONAsString`"),
        (KAFKA | {"replay_boundary": {}}, "needs `mode`"),
        (KAFKA | {"replay_boundary": {"mode": "cursor"}}, "`offsets`, `timestamp` or `landed_at`"),
        (KAFKA | {"replay_boundary": {"mode": "offsets", "columns": {}}}, "Unknown key"),
        (KAFKA | {"ttl": "a", "retention": False}, "exclude each other"),
        (KAFKA | {"ttl": "a -- b"}, "one SQL expression"),
        (KAFKA | {"retention": {"duration": "0d"}}, "above zero"),
        (KAFKA | {"retention": {"duration": "1d", "timestamp": "landed"}}, "must be `broker`"),
        (KAFKA | {"settings": {"kafka_broker_list": "x"}}, "may not be set"),
        (KAFKA | {"settings": {"kafka_topic_list": "x"}}, "may not be set"),
        (KAFKA | {"settings": {"kafka_group_name": "x"}}, "may not be set"),
        (KAFKA | {"settings": {"KAFKA_FORMAT": "x"}}, "may not be set"),
        (KAFKA | {"settings": {"kafka_handle_error_mode": "default"}}, "must be `stream`"),
        (KAFKA | {"settings": {"sasl.mechanism": "x"}}, "not a valid name"),
        (KAFKA | {"settings": {"a": [1]}}, "a number or a boolean"),
        (adopted() | {"ttl": "a"}, "does not apply to a `stream_table`"),
        (adopted() | {"table_name": "db.theirs"}, "bare table name"),
        (adopted("landed_at", {}), "`offsets`, `timestamp`, `cursor` or `none`"),
        (without(adopted(), "name"), "needs `name`"),
        (FILE | {"path": "b.csv"}, "names no file"),
        (FILE | {"path": "streambuild_project.toml"}, "unknown format"),
        (without(FILE, "columns"), "needs `columns`"),
        (FILE | {"columns": {"id": "UInt8", "ID": "UInt8"}}, "letter case"),
        (FILE | {"columns": {"id": "UInt8) ENGINE = Log"}}, "one column type"),
        (FILE | {"columns": {"id": "UInt8, other String"}}, "one column type"),
        (without(POSTGRES, "refresh"), "needs `refresh`"),
        (POSTGRES | {"refresh": "often"}, "must be an interval"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(folder, source, message):
    found = folder.write(source=f"- {source}\n", files={"a.csv": ""}).problem()
    assert (found.file, found.line) == ("sources/a.yml", 2)
    assert message in found.message


def test_names_are_unique_across_files(folder):
    found = folder.kafka().write(files={"sources/b.yml": f"sources:\n\n- {KAFKA}"}).problem()
    assert (found.file, found.line) == ("sources/b.yml", 3)
    assert "sources/a.yml:2" in found.hint


def test_two_sources_cannot_split_one_topic(folder):
    first = KAFKA | {"consumer_group": "g"}
    assert "same group" in folder.write(source=f"- {first}\n- {first | {'name': 'r'}}").problem().message


def test_invalid_sources_are_set_apart_from_valid_ones(folder):
    folder.write(
        source=f"- {KAFKA}\n- {KAFKA | {'name': 'bad', 'topic': ''}}",
        files={"sources/b.yml": "sources:\n- name: unread\n  kind: [kafka"},
    )
    project, _ = folder.attempt()
    assert (list(project.sources), project.broken) == (["s"], {"bad", "unread"})
