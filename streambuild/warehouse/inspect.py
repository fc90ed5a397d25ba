"""Reads the catalog, in the same few queries however large the project is."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from streambuild.catalog import WORK_PREFIX, Catalog, Column, Dependent, Mark, Relation
from streambuild.catalog.details import StreamDetails
from streambuild.concurrency import meanwhile
from streambuild.sql import additions, removal
from streambuild.sql.names import RUN_ID, elsewhere, fits, split_elsewhere
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import READ_ONLY, Client, Row
from streambuild.warehouse.failures import ServerError

# True for a row of system.tables if StreamBuild made that relation.
IS_MARKED = """startsWith(comment, '{"streambuild":')"""
# A refresh fills a copy of its table, mark and all, and then swaps it in.
IS_REFRESH_COPY = "startsWith(name, '.tmp')"
# Until they restart, older servers list the tables that they have dropped as detached.
_FIRST_VERSION_TO_FORGET_DROPPED = (25, 4)
_DETAILS = f"""engine_full, as_select AS `select`, partition_key, sorting_key, primary_key, storage_policy,
    total_rows AS rows, ifNull(total_bytes, 0) AS bytes,
    dateDiff('second', metadata_modification_time, now()) AS age,
    if(endsWith(engine, 'MergeTree') AND match(create_table_query, {literal(additions.PATTERN)}),
        create_table_query, '') AS definition,
    if({IS_MARKED}, '', create_table_query) AS statement"""
_USUAL_DROP_LIMIT = "50000000000"


def read_catalog(client: Client, read: Callable[[Client], dict[str, Relation]] | None = None) -> Catalog:
    """`read` takes the place of `read_relations`."""
    catalog = open_database(client)
    engine = catalog.database_engine
    reading = meanwhile(partial(read or read_relations, client)) if engine else dict
    facts = _read_limits(client)
    catalog = replace(
        catalog,
        # A Replicated database is also a cluster of its name. One that cannot be counted may be any size.
        replicas=(facts.get("replicas") or 2) if engine == "Replicated" else 1,
        cloud=client.settings.value("cloud_mode") == "1",
        clusters=facts.get("clusters") or {},
        drop_limit=_own_drop_limit(client, facts.get("drop_limit") or 0),
        free_bytes=facts.get("free_bytes"),
    )
    if engine is None:
        return replace(catalog, relations=read_elsewhere(client, {}))
    conditions, detached = _read_conditions(client, client.database), read_detached(client)
    relations = _with_conditions(client, reading(), client.database, conditions)
    return replace(
        catalog,
        relations=relations | read_elsewhere(client, relations),
        detached=detached,
        dependents=_read_dependents(client, relations),
    )


def open_database(client: Client) -> Catalog:
    """Enters the database if it exists. The catalog has its engine and the time, and no relations yet."""
    about = f"""
        SELECT toUnixTimestamp(now()) AS now, groupArray(engine) AS engines
        FROM system.databases WHERE name = {literal(client.database)}"""
    try:
        (server,) = client.rows(about)
    except ServerError as error:
        if error.name != "UNKNOWN_DATABASE":
            raise
        client.leave_database()
        (server,) = client.rows(about)
    if engine := next(iter(server["engines"]), None):
        client.enter_database(engine)
    return Catalog(
        database=client.database, version=client.version, now=server["now"], database_engine=engine
    )


def read_inventory(client: Client) -> Catalog:
    """A catalog with only names, columns and marks, which is all that a run needs once it has a plan."""
    return with_relations(
        Catalog(database=client.database, version=client.version, now=0),
        client,
        partial(read_relations, briefly=True),
    )


def with_relations(
    catalog: Catalog, client: Client, read: Callable[[Client], dict[str, Relation]]
) -> Catalog:
    reading = meanwhile(partial(read, client))
    detached, relations = read_detached(client), reading()
    return replace(catalog, relations=relations | read_elsewhere(client, relations), detached=detached)


def read_elsewhere(client: Client, relations: dict[str, Relation]) -> dict[str, Relation]:
    """The tables of other databases that the project adopts, or that a live relay reads."""
    relayed = (relation.details(StreamDetails).table_name for relation in relations.values())
    found = {}
    for database, table in filter(None, map(split_elsewhere, {*client.source_tables, *relayed})):
        read = read_relations(client, [table], database=database)
        for relation in _with_conditions(client, read, database, _read_conditions(client, database)).values():
            name = elsewhere(database, table)
            found[name] = replace(relation, name=name, mark=None)
    return found


def _own_drop_limit(client: Client, servers: int) -> int:
    """A setting of the connection or the user's profile takes the place of the server's limit."""
    name = "max_table_size_to_drop"
    own = client.settings.value(name)
    is_set = own is not None and (name in client.connection.settings or own != _USUAL_DROP_LIMIT)
    # The server knows best what a value such as `50G` comes to.
    return (
        int(client.value(f"SELECT value FROM system.settings WHERE name = '{name}'")) if is_set else servers
    )


def _read_limits(client: Client) -> Row:
    """Reads the clusters, replicas, free space and drop limit. Leaves out any that the user may not read."""
    database = literal(client.database)
    queries = {
        "clusters": "SELECT maxMap(map(cluster, shard_num)) FROM system.clusters",
        "replicas": f"SELECT count() FROM system.clusters WHERE cluster = {database}",
        # An object store that this database does not use must not hide a full disk.
        "free_bytes": f"""SELECT maxOrNull(free_space) FROM system.disks WHERE name = 'default'
            OR name IN (SELECT disk_name FROM system.parts WHERE database = {database} AND active)""",
        "drop_limit": """SELECT sum(toUInt64OrZero(value)) FROM system.server_settings
            WHERE name = 'max_table_size_to_drop'""",
    }
    outputs = [f"({sql}) AS {name}" for name, sql in queries.items()]
    rows = _all_or_each(client, outputs, lambda some: f"SELECT {', '.join(some)}")
    return {name: value for row in rows for name, value in row.items()}


def read_database_engine(client: Client) -> str | None:
    engine: str | None = client.value(
        f"SELECT engine FROM system.databases WHERE name = {literal(client.database)}"
    )
    return engine


def read_output_types(client: Client, sql: str) -> dict[str, str]:
    return dict(read_output_columns(client, f"SELECT * FROM {subquery(sql)}"))


def read_output_columns(client: Client, sql: str) -> list[tuple[str, str]]:
    """The name and type of each output, in order."""
    rows = client.rows(f"DESCRIBE {subquery(sql)}", READ_ONLY)
    # A long type comes on several lines.
    return [(row["name"], re.sub(r"\n *", "", row["type"].replace(",\n", ", \n"))) for row in rows]


def read_table_engine(client: Client, table: str) -> str | None:
    where = "database = {} AND name = {}".format(*map(literal, client.ddl.locate(table)))
    engine: str | None = client.value(f"SELECT engine FROM system.tables WHERE {where}")
    return engine


def read_relations(
    client: Client,
    names: Collection[str] | None = None,
    prefix: str = "",
    database: str | None = None,
    *,
    briefly: bool = False,
) -> dict[str, Relation]:
    """`briefly` leaves out sizes and definitions, which take the server most of the time."""

    def scope(column: str) -> str:
        chosen = f"has({literal(list(names))}, {column})" if names is not None else "1"
        here = literal(database or client.database)
        return f"database = {here} AND startsWith({column}, {literal(prefix)}) AND {chosen}"

    tables = client.rows(f"""
        SELECT name, engine, toString(uuid) AS uuid, comment{"" if briefly else f", {_DETAILS}"}
        FROM system.tables WHERE {scope("name")} AND NOT {IS_REFRESH_COPY} ORDER BY name""")
    # Arrays, since some servers write a tuple as an object.
    described = client.rows(f"""
        SELECT table, arraySort((column, place) -> place,
            groupArray([name, type, default_kind]), groupArray(position)) AS columns
        FROM system.columns WHERE {scope("table")} AND default_kind != 'EPHEMERAL' GROUP BY table""")
    columns = {row["table"]: row["columns"] for row in described}
    relations = {}
    for row in tables:
        listed = columns.get(row["name"], ())
        mark = Mark.parse(comment := row.pop("comment"), f"{client.database}.{row['name']}")
        relations[row["name"]] = Relation(
            mark=mark if mark and fits(mark, row["name"]) else None,
            columns=tuple(Column(name, type_) for name, type_, _ in listed),
            comment="" if mark else comment,
            aliases=frozenset(name for name, _, kind in listed if kind == "ALIAS"),
            additions=tuple(additions.additions(row.pop("definition", ""))),
            **row,
        )
    return relations


def read_detached(client: Client, only: str | None = None) -> dict[str, str]:
    """The UUID of each detached table, by name."""
    where = f"database = {literal(client.database)}" + (f" AND table = {literal(only)}" if only else "")
    detached = f"SELECT table, toString(uuid) AS id, is_permanently FROM system.detached_tables WHERE {where}"
    if client.version >= _FIRST_VERSION_TO_FORGET_DROPPED:
        return {row["table"]: row["id"] for row in client.rows(detached)}
    # A table that is renamed to a dropped one's name leaves that entry standing.
    attached = f"SELECT name FROM system.tables WHERE database = {literal(client.database)}"
    return {
        row["table"]: row["id"]
        for row in client.rows(f"{detached} AND table NOT IN ({attached})")
        if row["is_permanently"] or _is_defined(client, row["table"])
    }


def _is_defined(client: Client, table: str) -> bool:
    """Whether a listed table is detached and not dropped.

    Tables with one-off names, such as work tables, count as dropped, because there are too many to ask about.
    """
    if re.search(rf"^{WORK_PREFIX}|^[._]tmp|__{RUN_ID}$", table):
        return False
    return bool(_optional(client, f"SHOW CREATE TABLE {client.ddl.name(table)}"))


def read_identities(client: Client, only: str | None = None) -> dict[str, str]:
    """The UUID of each table by name, whether it is detached or not."""
    where = f"database = {literal(client.database)}" + (f" AND name = {literal(only)}" if only else "")
    rows = client.rows(f"SELECT name, toString(uuid) AS id FROM system.tables WHERE {where}")
    return read_detached(client, only) | {row["name"]: row["id"] for row in rows}


def _read_conditions(client: Client, database: str) -> list[Row]:
    """Each a `table`, and a `condition` that holds for it."""
    here = f"database = {literal(database)}"
    conditions = {
        "mutated": f"""system.mutations WHERE {here} AND match(command, '^[(]?(DELETE|UPDATE)')
            AND NOT position(command, {literal(removal.TAG)})""",
        "trimmed": f"system.parts WHERE {here} AND active GROUP BY table HAVING min(min_block_number) > 1",
        # A patch lingers for a while after it is applied; by then every part of its partition is newer.
        "has_patches": f"""system.parts WHERE {here} AND active
            GROUP BY table, replaceRegexpOne(partition_id, '^patch-[^-]*-', '')
            HAVING maxIf(data_version, startsWith(partition_id, 'patch-'))
                > minIfOrNull(data_version, NOT startsWith(partition_id, 'patch-'))""",
    }
    selects = [
        f"SELECT DISTINCT table, '{name}' AS condition FROM {where}" for name, where in conditions.items()
    ]
    return _all_or_each(client, selects, " UNION ALL ".join)


def _with_conditions(
    client: Client, relations: dict[str, Relation], database: str, conditions: list[Row]
) -> dict[str, Relation]:
    here = f"database = {literal(database)}"
    for row in conditions:
        if (name := row["table"]) in relations:
            changes: Row = {row["condition"]: True}
            relations[name] = replace(relations[name], **changes)
    if replicated := [name for name, found in relations.items() if found.engine.startswith("Replicated")]:
        counted = _optional(client, f"SELECT table, total_replicas FROM system.replicas WHERE {here}")
        replicas = {row["table"]: row["total_replicas"] for row in counted}
        for name in replicated:
            relations[name] = replace(relations[name], replicas=replicas.get(name, 2))
    return relations


def _read_dependents(client: Client, relations: dict[str, Relation]) -> tuple[Dependent, ...]:
    here = literal(client.database)
    # The server prints the statement of every table that it cannot rule out by its database and name.
    foreign = [
        name for name, found in relations.items() if not (found.mark or name.startswith("_streambuild_"))
    ]
    places = [f"database NOT IN ({here}, 'system', 'information_schema', 'INFORMATION_SCHEMA')"]
    places += [f"database = {here} AND has({literal(foreign)}, name) AND NOT {IS_MARKED}"] if foreign else []
    selects = (
        f"""SELECT database, name, create_table_query AS statement, as_select AS `select` FROM system.tables
        WHERE {place} AND engine IN ('View', 'MaterializedView', 'Dictionary')
            AND position(create_table_query, {here}) > 0"""
        for place in places
    )
    rows = client.rows(f"SELECT * FROM ({' UNION ALL '.join(selects)}) ORDER BY database, name")
    return tuple(Dependent(**row) for row in rows)


def _all_or_each(client: Client, parts: list[str], join: Callable[[list[str]], str]) -> list[Row]:
    """Asks for all parts in one query. If that fails, it asks for each, and leaves out those that fail."""
    try:
        return client.rows(join(parts))
    except ServerError:
        return [row for part in parts for row in _optional(client, join([part]))]


def _optional(client: Client, sql: str) -> list[Row]:
    """The query's rows, or none if it fails.

    A user may lack the grant for a system table, or a server may lack it.
    """
    try:
        return client.rows(sql)
    except ServerError as error:
        if error.name == "TOO_MANY_SIMULTANEOUS_QUERIES":
            raise
        return []
