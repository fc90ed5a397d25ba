"""Reads the relations again and again, for a process that stays up, without going stale.

With a thousand models, the server takes seconds to print every definition. So each reading lists the tables,
and asks for the definitions of only those that have changed.
"""

import threading
import time
from dataclasses import replace
from functools import lru_cache

from streambuild.catalog import Catalog, Relation
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import (
    IS_REFRESH_COPY,
    open_database,
    read_elsewhere,
    read_relations,
    with_relations,
)

# The panels of a page ask together, and may share a listing that began this many seconds before they did.
_TOGETHER = 0.1
_MOST_NAMES = 500


class _Cache:
    def __init__(self) -> None:
        self._reading = threading.Lock()
        self._began = self._ended = 0.0
        self._relations: dict[str, Relation] = {}
        # What the listing said of each when its definition was read.
        self._stamps: dict[str, str] = {}

    def read(self, client: Client) -> dict[str, Relation]:
        asked = time.monotonic()
        with self._reading:
            if asked >= min(self._began + _TOGETHER, self._ended):
                began = time.monotonic()
                self._update(client)
                self._began, self._ended = began, time.monotonic()
            return dict(self._relations)

    def _update(self, client: Client) -> None:
        listed = client.rows(f"""
            SELECT name, total_rows AS rows, ifNull(total_bytes, 0) AS bytes,
                dateDiff('second', metadata_modification_time, now()) AS age,
                concat(toString(uuid), toString(toUInt32(metadata_modification_time))) AS stamp
            FROM system.tables
            WHERE database = {literal(client.database)} AND NOT {IS_REFRESH_COPY} ORDER BY name""")
        changed = {row["name"] for row in listed if self._stamps.get(row["name"]) != row["stamp"]}
        fresh = read_relations(client, changed if len(changed) <= _MOST_NAMES else None) if changed else {}
        relations, stamps = {}, {}
        for row in listed:
            name, stamp = row.pop("name"), row.pop("stamp")
            if name not in changed:
                # As `dataclasses.replace`, in a third of the time.
                relations[name] = Relation(**vars(self._relations[name]) | row)
            elif name in fresh:
                relations[name] = fresh[name]
            # The time is in whole seconds, so a table that has just changed could change again unseen.
            if name in relations and row["age"] >= 2:
                stamps[name] = stamp
        self._relations, self._stamps = relations, stamps


def read_catalog_for_reports(client: Client) -> Catalog:
    """A catalog without what only a plan needs: limits, dependents, and the conditions of the tables."""
    catalog = open_database(client)
    if catalog.database_engine is None:
        return replace(catalog, relations=read_elsewhere(client, {}))
    return with_relations(catalog, client, read_changed_relations)


def read_changed_relations(client: Client) -> dict[str, Relation]:
    """Gives what `read_relations` does."""
    connection = client.connection
    return _cache_for(connection.address, connection.username, client.database, client.version).read(client)


@lru_cache(maxsize=64)
def _cache_for(*_place: object) -> _Cache:
    return _Cache()
