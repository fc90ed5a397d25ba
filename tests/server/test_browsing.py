"""Previews, messages and throughput, on two shards."""

import re

import pytest

from streambuild.browsing import previews, traffic
from streambuild.errors import ProjectError
from streambuild.server.formats import indented_json
from tests.harness.project import Project
from tests.server.test_pages import text_of

# Partition n is on shard n. Its offset i was sent i minutes after midnight, and all landed at one moment.
LANDING = """INSERT INTO raw__events (kafka_key, kafka_value, kafka_error,
    _replay_partition, _replay_offset, _replay_timestamp, _replay_landed_at)
SELECT concat('k', toString(number % 4)),
    concat('{{"id":', toString({shard} * 100 + number), ',"key":1,"amount":2,"a.b":true,',
        '"items":[{{"sku":"s''', toString(number % 10), '"}}]}}'),
    if(number = 39, 'unreadable', ''),
    {shard}, number, toDateTime('2026-03-01', 'UTC') + number * 60, now() - 30
FROM numbers(40)"""
INSERT = "INSERT INTO raw__events (kafka_value, _replay_partition, _replay_offset, _replay_landed_at)"


@pytest.fixture
def project(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.with_stream().build()
        for shard, client in enumerate(project.clients):
            client.execute(LANDING.format(shard=shard), {"database": project.database})
        yield project


def ids(ui, **filters):
    page = ui.get("/panels/sources/events/messages", **filters)
    return sorted(map(int, re.findall(r"&#34;id&#34;:(\d+)", page)))


def test_messages_are_filtered_on_every_shard(ui):
    assert ids(ui, first_offset=5, last_offset=6) == [5, 6, 105, 106]
    assert ids(ui, partition=1, last_offset=8, key="k0") == [100, 104, 108]
    assert ids(ui, since="2026-03-01 00:02", until="2026-03-01T01:03+01:00") == [2, 3, 102, 103]
    assert ids(ui, field="items[0].sku", value="s'7", partition=0) == [7, 17, 27, 37]
    assert ids(ui, field="id", value="112") == [112]
    assert ids(ui, field='"a.b"', value="true", last_offset=0) == [0, 100]
    assert ids(ui, field="absent") == []
    assert ids(ui, tab="rejected") == [39, 139]
    for awkward in ("' OR 1 = 1 --", "\\", "%s {x:UInt8}", "\0"):
        assert ids(ui, key=awkward) == ids(ui, field=awkward) == ids(ui, field="id", value=awkward) == []
    mistakes = {
        "partition": "-1",
        "first_offset": "9" * 30,
        "last_offset": "²",
        "since": "soon",
        "value": "x",
    }
    for name, value in mistakes.items():
        assert "problem" in ui.get("/panels/sources/events/messages", 422, **{name: value})
    assert "80 rows in the last 10m" in ui.get("/panels/sources/events/throughput", range="10m")


def test_paging_shows_each_row_once_while_more_land(project):
    # An array lands as many rows at one offset.
    array = INSERT + " SELECT toString(number), 0, {}, now() - {} FROM numbers(60)"
    project.client.execute(array.format(40, 10), {"database": project.database})
    workspace, cursor, seen = project.workspace(), traffic.Cursor(), []
    while cursor:
        page = traffic.browse_messages(
            workspace, workspace.graph.sources["events"], traffic.MessageFilter(), cursor
        )
        seen += [message.value for message in page.messages]
        cursor = page.older
        project.client.execute(array.format(100 + len(seen), 0), {"database": project.database})
    assert len(seen) == len(set(seen)) == 140


def test_a_preview_runs_edits_upstream_too_and_changes_nothing(project, ui):
    before = project.tables()
    amount = "JSONExtractUInt(kafka_value, 'amount')"
    project.edit("pipelines/pl__main/parsed.sql", amount, f"(10 * {amount})")
    project.edit("pipelines/pl__main/totals.sql", "AS total", "AS total, max(id)::UInt64 AS highest")
    workspace = project.workspace()
    sample = previews.preview(workspace, workspace.graph.models["totals"])
    assert [column.name for column in sample.columns] == ["highest", "key", "events", "total"]
    assert sample.rows == [["38", "1", "39", "780"], ["138", "1", "39", "780"]]
    assert previews.preview(workspace, workspace.graph.models["report"]).rows == [["39", "780"]] * 2
    assert previews.live_rows(workspace, "totals").rows == [["1", "39", "78"]] * 2
    live = previews.live_rows(workspace, "parsed")
    assert (len(live.rows), live.truncated) == (previews.SHOWN_ROWS, True)
    assert {int(row[0]) // 100 for row in live.rows} == {0, 1}
    assert "+ highest UInt64" in text_of(ui.get("/panels/models/totals/difference"))
    assert project.tables() == before


def test_a_preview_samples_the_latest_rows_and_blames_the_file_at_fault(project):
    project.execute(INSERT + """ SELECT '{"key": 9}', 7, number, now() FROM numbers(3000)""")
    workspace = project.workspace()
    assert previews.preview(workspace, workspace.graph.models["totals"]).rows == [["9", "1000", "0"]] * 2
    project.edit("pipelines/pl__main/parsed.sql", "(kafka_value, 'key')", "(kafka_valeu, 'key')")
    workspace = project.workspace()
    with pytest.raises(ProjectError, match=r"parsed\.sql:4:\d+: .*kafka_valeu"):
        previews.preview(workspace, workspace.graph.models["totals"])


def test_indenting_a_message_changes_only_its_spacing():
    message = '{"n":1.10,"n":12345678901234567890123,"s":"a, \\"b\\": {[","e":{},"l":[null,[]]}'
    indented = indented_json(message)
    assert indented.startswith('{\n  "n": 1.10,\n  "n": 12345678901234567890123,\n  "s": "a, \\"b\\": {[",')
    assert "".join(indented.split()) == "".join(message.split())
    assert indented_json("{not json") == "{not json"
