"""The UI's reading of the relations is the full reading, whatever has changed."""

from dataclasses import replace

import pytest

from streambuild.warehouse import relation_cache
from streambuild.warehouse.inspect import read_relations
from tests.harness.waiting import wait_until


@pytest.mark.also_on_older
def test_only_what_has_changed_is_read_again(project, monkeypatch):
    def read():
        """The names whose definitions were asked for."""
        asked.clear()
        both = relation_cache.read_changed_relations(project.client), read_relations(project.client)
        cached, full = ([replace(each, age=0) for each in found.values()] for found in both)
        assert cached == full
        return set(asked)

    asked = []
    monkeypatch.setattr(
        relation_cache,
        "read_relations",
        lambda client, names: asked.extend(names) or read_relations(client, names),
    )
    for name in "abcde":
        project.execute(f"CREATE TABLE {name} ({name} UInt8) ENGINE = MergeTree ORDER BY ()")
    wait_until(lambda: not read())
    project.execute("INSERT INTO a VALUES (1)")
    assert read() == set()
    project.execute("EXCHANGE TABLES b AND c")
    project.execute("DROP TABLE d SYNC")
    assert read() == {"b", "c"}
    # Several of these fall into one second.
    for number in range(4):
        project.execute(f"ALTER TABLE e ADD COLUMN added_{number} UInt8")
        assert "e" in read()
