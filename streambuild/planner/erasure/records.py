"""Reads the record of the rows that were removed from a source, for builds and `verify`."""

from collections.abc import Mapping

from streambuild.catalog import Catalog, Relation
from streambuild.catalog.details import RemovalDetails
from streambuild.sql import names
from streambuild.sql.quoting import identifier


def recorded_removals(catalog: Catalog, source: str | None) -> RemovalDetails:
    record = catalog.relations.get(names.removals(source or ""))
    return record.details(RemovalDetails) if record else RemovalDetails()


def residue(catalog: Catalog, table: Relation) -> Mapping[str, int]:
    """The most that a model's table may still hold because of removed rows, by the name of a proof's unit."""
    built, record = table.definition, recorded_removals(catalog, table.definition.source)
    amounts = record.residue.get(table.marked.name, {})
    if not amounts or table.uuid in record.tables or _took_rows_over(table):
        return amounts
    # It may have been filled from a parent that holds them.
    parent = catalog.relations.get(built.reads.get(built.driving or "", ""))
    return amounts if parent and parent.built and built.skipped and residue(catalog, parent) else {}


def _took_rows_over(table: Relation) -> bool:
    built = table.definition
    return built.kept is not None or built.beyond_source or (built.since is not None and not built.windowed)


def not_erased(catalog: Catalog, source: str, table: Relation) -> list[str]:
    """Conditions for the rows of an adopted table that builds may read. The erased ones are still there."""
    record, present = identifier(catalog.database, names.removals(source)), {c.name for c in table.columns}
    keys = recorded_removals(catalog, source).keys
    return [
        f"{key} NOT IN (SELECT key FROM {record})" for key, columns in keys if present.issuperset(columns)
    ]
