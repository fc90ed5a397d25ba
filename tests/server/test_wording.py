"""How pages put things. None of this needs a server."""

import json
from types import SimpleNamespace

import pytest

from streambuild.compiler.lineage import model_lineage
from streambuild.planner.difference import model_diff, sql_diff
from streambuild.server import formats
from streambuild.server.field_names import naming_fields
from streambuild.sql.retention import describe_ttl
from streambuild.wording import Digits
from tests.server.test_pages import text_of


@pytest.mark.parametrize(
    ("ttl", "said"),
    [
        ("at + toIntervalDay(30)", "30 days after `at`"),
        ("toDateTime(`sold at`) + INTERVAL 7776000 SECOND", "90 days after `sold at`"),
        ("day + interval 1 months DELETE", "1 month after `day`"),
        (
            "toDateTime(ifNull(_replay_timestamp, _replay_landed_at)) + toIntervalHour(6)",
            "6 hours after a message was sent",
        ),
        (
            "least(ifNull(toDateTime(a) + INTERVAL 60 SECOND, toDateTime(4294967295)), "
            "toDateTime(b) + INTERVAL 60 SECOND)",
            "1 minute after `a` or 1 minute after `b`, whichever is first",
        ),
        ("at + toIntervalDay(1) WHERE id = 1", "`at + INTERVAL 1 DAY WHERE id = 1`"),
        (
            "at + INTERVAL 1 DAY TO DISK 'x', at + INTERVAL 2 DAY",
            "`at + INTERVAL 1 DAY TO DISK 'x', at + INTERVAL 2 DAY`",
        ),
    ],
)
def test_a_ttl_is_said_in_words_where_that_is_the_whole_truth(ttl, said):
    assert describe_ttl(ttl) == said


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "Select it too, or add --include-missing-upstream.",
            "Select it too, or tick “Include missing upstream”.",
        ),
        ("Move them together: --select +a", "Move them together: “Selection” +a"),
        ("Run `streambuild build --select a`, or add --sandbox.", None),
        ("Then: streambuild build --prune", None),
        ("--selection a--prune", None),
    ],
)
def test_a_flag_is_called_by_its_field_outside_commands(message, shown):
    assert naming_fields(message) == (shown or message)


def test_an_error_on_the_plan_page_names_its_fields(project, ui):
    project.with_stream()
    for fields, said in [
        ({"start_time": "soon"}, "“Replay from” soon is not a time"),
        ({"keep_history": 1, "full_refresh": 1}, "“Keep history” and “Full refresh” contradict"),
        ({"start_time": "-1h", "end_time": "-2h"}, "“Replay before” must be later than “Replay from”"),
    ]:
        assert said in text_of(ui.get("/panels/plans/build", 422, **fields))
        assert all(label in ui.get("/plan") for label in said.replace("”", "“").split("“")[1::2])


def test_a_number_in_a_failing_row_keeps_its_digits():
    row = json.loads('{"a": [1.50, {"b": 12345678901234567890.10}], "c": 2.0}', parse_float=Digits)
    assert formats.as_text(row["a"]) == '[1.50, {"b": 12345678901234567890.10}]'
    assert json.dumps(row["c"]) == "2.0"


@pytest.mark.parametrize(
    ("output", "paths"),
    [
        ("JSONExtractString(kafka_value, 'customer', 'id')", ["$.customer.id"]),
        (
            "JSONExtractUInt(kafka_value, 'items', 1, 'a.b') + JSONLength(kafka_value, 'x')",
            ['$.items[0]."a.b"', "$.x"],
        ),
        ("JSONExtract(kafka_value, 'tags', 'Array(String)')", ["$.tags"]),
        ("JSON_VALUE(kafka_value, '$.a[0]')", ["$.a[0]"]),
        ("simpleJSONExtractString(JSONExtractRaw(kafka_value, 'after'), 'id')", ["$.after.id"]),
        ("message.price", ["$.price"]),
        ("tupleElement(message, 'price')", ["$.price"]),
        ("JSONExtractString(item, 'sku')", ["$.items[*].sku"]),
        ("JSONExtractString(kafka_value, 'by', lower('KEY'), 'deeper')", ["$.by"]),
        ("length(kafka_value)", [""]),
    ],
)
def test_column_lineage_goes_on_into_the_json(project, output, paths):
    project.kafka_source()
    names = """WITH JSONExtract(kafka_value, 'Tuple(price Float64)') AS message,
        arrayJoin(JSONExtractArrayRaw(kafka_value, 'items')) AS item"""
    project.model(
        "m", f'{names} SELECT ({output})::String AS out FROM __source("events")', 'order_by ["out"]'
    )
    graph = project.workspace().compiled
    found = model_lineage(graph, "m", into_json=True).columns["out"]
    assert [(each.column, each.path) for each in found] == [("kafka_value", path) for path in paths]
    assert len(model_lineage(graph, "m").columns["out"]) == 1


def test_a_models_page_shows_the_path_and_the_retention(project, ui):
    project.with_stream().kafka_source(retention={"duration": "30d"})
    project.edit(
        "pipelines/pl__main/parsed.sql",
        "MODEL (",
        "MODEL (retention (duration 7d, timestamp_column _replay_timestamp), ",
    )
    page = text_of(ui.get("/models/parsed"))
    assert "amount UInt64 events .kafka_value $.amount" in page and "7 days after _replay_timestamp" in page
    assert "Retention 30 days after a message was sent" in text_of(ui.get("/sources/events"))


def test_a_hunk_has_the_line_numbers_of_the_file(project):
    def compiled(key, last):
        outputs = "".join(f"  {number}::UInt8 AS c{number},\n" for number in range(8))
        sql = f'\nSELECT\n{outputs}  {last}::UInt8 AS z\nFROM __source("events")'
        project.model("m", sql, f'\n  order_by ["{key}"]\n')
        return project.workspace().compiled.models["m"]

    project.kafka_source()
    old, new = compiled("c0", 1), compiled("c1", 2)
    built = SimpleNamespace(query=old.query.text, storage=old.storage)
    lines = model_diff(built, new)
    assert [line for line in lines if line.startswith("@@")] == ["@@ storage @@", "@@ -12,4 +12,4 @@"]
    assert lines[lines.index("@@ -12,4 +12,4 @@") + 1][1:] == new.authored.splitlines()[12 - 1]
    assert "@@ -8,4 +8,4 @@ of the query" in sql_diff(built, new.query.text, new.storage)
