"""The UI's reading of the relations is the full reading, whatever has changed."""

from dataclasses import replace

import pytest

from streambuild.warehouse import relation_cache
from streambuild.warehouse.inspect import read_catalog, read_relations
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


@pytest.mark.also_on_older
def test_a_catalog_for_reports_has_the_relations_of_a_whole_one(project):
    def facts(catalog):
        relations = [replace(each, age=0) for each in catalog.relations.values()]
        return catalog.database_engine, relations, catalog.detached

    for name in "ab":
        project.execute(f"CREATE TABLE {name} ({name} UInt8) ENGINE = MergeTree ORDER BY ()")
    project.execute("DETACH TABLE b SYNC")
    light = relation_cache.read_catalog_for_reports(project.client)
    assert (list(light.relations), list(light.detached)) == (["a"], ["b"])
    assert facts(light) == facts(read_catalog(project.client))
    project.execute("ATTACH TABLE b")
