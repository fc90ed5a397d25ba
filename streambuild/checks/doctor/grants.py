"""The privileges that a build needs, and which of them the connected user lacks."""

from collections.abc import Iterator

from streambuild.checks.source_kinds import checks_of
from streambuild.checks.source_kinds.base import Grant
from streambuild.compiler.graph import Graph
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_database_engine

_ON_THE_DATABASE = {
    "SELECT, INSERT": "to replay history",
    "CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW": "to build and switch tables",
    "ALTER TABLE, ALTER VIEW, TRUNCATE, OPTIMIZE": "to take snapshots and catch up",
}
_SYSTEM_TABLES = {
    "detached_tables": "to see held sources",
    "parts": "to replay in chunks",
    "processes": "to wait for running inserts",
    "mutations": "to wait for mutations, and to see which tables were changed by hand",
    "disks": "to check free space",
    "clusters": "to count replicas",
    "server_settings": "to read the drop size limit",
}


def missing_grants(client: Client, graph: Graph) -> list[Grant] | None:
    """The grants that the user lacks. None on servers before 24.12, which have no CHECK GRANT."""
    try:
        return [grant for grant in _needed(client, graph) if not _is_granted(client, grant)]
    except ServerError as error:
        if error.name != "SYNTAX_ERROR":
            raise
        return None


def _is_granted(client: Client, grant: Grant) -> bool:
    # The statement takes no FORMAT clause.
    return client.raw(f"CHECK GRANT {grant.privilege}", None, {"default_format": "TSV"}).strip() == b"1"


def _needed(client: Client, graph: Graph) -> Iterator[Grant]:
    database = f"{identifier(client.database)}.*"
    tables = dict(_SYSTEM_TABLES)
    engines = {"MergeTree", "SummingMergeTree", "Null"}
    engines |= {
        model.storage.engine.partition("(")[0].strip() for model in graph.models.values() if model.storage
    }
    if (database_engine := read_database_engine(client)) is None:
        yield Grant(f"CREATE DATABASE ON {database}", "to create the database")
    for listed, purpose in _ON_THE_DATABASE.items():
        yield from (Grant(f"{privilege} ON {database}", purpose) for privilege in listed.split(", "))
    yield Grant("CREATE ARBITRARY TEMPORARY TABLE ON *.*", "to try each table's definition while planning")
    sources = [checks_of(source) for source in graph.sources.values()]
    yield from dict.fromkeys(grant for source in sources for grant in source.grants(client))
    for source in sources:
        tables |= source.system_tables
        engines.update(source.engines)
    if any(model.schedule for model in graph.models.values()):
        tables["view_refreshes"] = "to see refreshes"
        yield Grant(f"SYSTEM VIEWS ON {database}", "to run and stop refreshes")
    if any(model.dictionary for model in graph.models.values()):
        tables["dictionaries"] = "to see whether dictionaries load"
        for privilege in ("CREATE DICTIONARY", "DROP DICTIONARY", "dictGet"):
            yield Grant(f"{privilege} ON {database}", "to build and read dictionaries")
        yield Grant("SYSTEM RELOAD DICTIONARY ON *.*", "to load dictionaries")
    if graph.sinks:
        tables["view_refreshes"] = "to learn whether a sink's batch has arrived"
        engines |= {"CollapsingMergeTree", "ReplacingMergeTree", "Merge"}
        engines |= {sink.engine for sink in graph.sinks.values()}
        privileges = sorted({sink.privilege for sink in graph.sinks.values()})
        yield from (Grant(f"{name} ON *.*", "to write to a sink's destination") for name in privileges)
    if database_engine == "Replicated":
        tables["replicas"] = "to count a table's replicas"
        engines |= {f"Replicated{name}" for name in engines}
        yield Grant(f"SYSTEM SYNC REPLICA ON {database}", "to wait for other replicas")
    if graph.settings.cluster or database_engine == "Replicated":
        engines.add("Distributed")
        yield Grant("REMOTE ON *.*", "to read all shards")
    # Everybody has these, unless the server sets `table_engines_require_grant`.
    known = client.value("SELECT groupArray(name) FROM system.table_engines")
    yield from (Grant(f"TABLE ENGINE ON {name}", "to create tables") for name in sorted(engines & set(known)))
    yield from (Grant(f"SELECT ON system.{table}", purpose) for table, purpose in tables.items())
