"""Compares a Kafka source's `columns` with those of its live tables."""

from collections.abc import Sequence

from streambuild.catalog import Column, Relation
from streambuild.catalog.details import LandingDetails
from streambuild.sql.landing import LANDING_COLUMNS
from streambuild.sql.lexer import tokenize


class ColumnChanges:
    def __init__(self, wanted: Sequence[Column], landing: Relation | None, consumer: Relation | None) -> None:
        self._wanted = wanted
        self._read = [column.name for column in consumer.columns] if consumer and wanted else None
        # The server respells types, so the landing table's mark has them as they were written.
        written = dict(landing.details(LandingDetails).columns) if landing else {}
        self._landed = {
            column.name: written.get(column.name, column.type)
            for column in (landing.columns if landing else wanted)
            if column not in LANDING_COLUMNS
        }
        self._recorded = {name: type for name, type in written.items() if name in self._landed}

    @property
    def added(self) -> list[Column]:
        """Those that the landing table lacks."""
        return [column for column in self._wanted if column.name not in self._landed]

    @property
    def removed(self) -> list[str]:
        """Those that the consumer is to stop filling. The landing table keeps them."""
        wanted = {column.name for column in self._wanted}
        return [name for name in self._read or () if name not in wanted and name in self._landed]

    @property
    def record(self) -> tuple[tuple[str, str], ...]:
        """For the landing table's mark, once the changes are made."""
        return tuple((self._recorded | {column.name: column.type for column in self._wanted}).items())

    def retyped(self) -> list[str]:
        return [
            f"columns.{column.name}: {live} -> {column.type}"
            for column in self._wanted
            if _words(live := self._landed.get(column.name, column.type)) != _words(column.type)
        ]

    def updates(self) -> list[str]:
        """What `source update` applies."""
        wanted = [column.name for column in self._wanted]
        read = [name for name in (wanted if self._read is None else self._read) if name in self._landed]
        changes = [f"columns.{name}: added" for name in wanted if name not in read]
        changes += [f"columns.{name}: removed" for name in self.removed]
        # CSV goes by position.
        return changes or ["columns: reordered"] * (read != wanted)


def _words(type_text: str) -> list[str]:
    return [token.text for token in tokenize(type_text)]
