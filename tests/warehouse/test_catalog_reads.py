"""What the catalog shows, and that the number of queries for it does not grow with the project."""

from dataclasses import replace

import pytest

from streambuild.catalog import Column
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_detached, read_identities, read_relations
from tests.harness.project import PARSED_FROM_TABLE, SUMMING, TOTALS


@pytest.mark.slow
def test_a_plan_reads_the_catalog_in_a_fixed_number_of_queries(project, monkeypatch):
    def queries_of_a_plan():
        sent = []

        def noting(send):
            return lambda client, sql, *more, **named: sent.append(sql) or send(client, sql, *more, **named)

        project.build()
        with monkeypatch.context() as patch:
            patch.setattr(Client, "raw", noting(Client.raw))
            patch.setattr(Client, "execute", noting(Client.execute))
            assert project.json("plan")["changes"]
        # The server also tries each model's SQL, which reads no catalog.
        return [sql for sql in sent if not sql.startswith(("DESCRIBE", "EXPLAIN", "CREATE TEMPORARY"))]

    project.with_stream(adopted=True)
    few = queries_of_a_plan()
    for number in range(2):
        source, pipeline = f"events{number}", f"pl__more{number}"
        project.adopted_source(source, table=f"incoming{number}")
        project.model(f"parsed{number}", PARSED_FROM_TABLE.replace("events", source), "", pipeline)
        project.model(f"totals{number}", TOTALS.replace("parsed", f"parsed{number}"), SUMMING, pipeline)
    assert any("system.tables" in sql for sql in few)
    assert len(queries_of_a_plan()) == len(few)


@pytest.mark.also_on_older
def test_dropped_tables_are_told_from_detached_ones(project):
    for name in ("dropped", "replaced", "renamed", "away", "long_away"):
        project.execute(f"CREATE TABLE {name} (id UInt8) ENGINE = MergeTree ORDER BY id")
    before = project.tables()
    project.execute("DROP TABLE dropped, replaced SYNC")
    project.execute("RENAME TABLE renamed TO replaced")
    project.execute("DETACH TABLE away SYNC")
    project.execute("DETACH TABLE long_away PERMANENTLY SYNC")
    detached = {name: before[name] for name in ("away", "long_away")}
    assert read_detached(project.client) == detached
    assert read_identities(project.client) == {**detached, "replaced": before["renamed"]}
    assert read_identities(project.client, "dropped") == {}


@pytest.mark.also_on_older
def test_columns_are_read_in_order_also_where_tuples_have_names(project):
    project.execute("CREATE TABLE some (z UInt8, a String ALIAS 'a', m Date) ENGINE = Memory")
    connection = replace(project.client.connection, settings={"enable_named_columns_in_function_tuple": 1})
    found = read_relations(Client(connection, project.database))["some"]
    assert found.columns == (Column("z", "UInt8"), Column("a", "String"), Column("m", "Date"))
    assert found.aliases == {"a"}
