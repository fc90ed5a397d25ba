"""What a database holds, and the few questions that an import asks its server. All of them only read."""

from functools import cache

from streambuild.catalog import Relation
from streambuild.errors import StreamBuildError
from streambuild.sql.quoting import literal
from streambuild.sql.stored import Place, handwritten_views, inner_table
from streambuild.warehouse.client import READ_ONLY, Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_catalog, read_output_columns, read_relations


class Inexpressible(Exception):
    """The message completes "It is left alone, because"."""


class Installation:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.database = client.database
        self.catalog = read_catalog(client)
        if self.catalog.database_engine is None:
            known = client.value("SELECT groupArray(name) FROM system.databases")
            raise StreamBuildError(
                f"There is no database `{self.database}`.", f"This user can see {', '.join(known)}."
            )
        self.relations = {name: found for name, found in self.catalog.relations.items() if not found.is_work}
        self.views = handwritten_views(self.catalog)
        # An import goes over the objects several times.
        self.find = cache(self._find)
        self.formatted = cache(self._formatted)
        self.outputs = cache(self._outputs)

    def here(self, name: str) -> Place:
        return Place(self.database, name)

    def table_behind(self, name: str) -> Relation | None:
        """The relation of this name or, for a view with an inner table, that table."""
        found = self.relations.get(name)
        inner = found and inner_table(name, found.uuid, self.relations)
        return self.relations[inner] if inner else found

    def _find(self, place: Place) -> Relation | None:
        if place.database == self.database:
            return self.relations.get(place.name)
        return read_relations(self.client, [place.name], database=place.database).get(place.name)

    def _formatted(self, select: str) -> str:
        """The server stores a query on one line."""
        return str(self.client.value(f"SELECT formatQuery({literal(select)})", READ_ONLY))

    def _outputs(self, select: str) -> list[tuple[str, str]]:
        try:
            return read_output_columns(self.client, select)
        except ServerError as error:
            raise Inexpressible(f"ClickHouse rejects its query: {error.summary.rstrip('.')}") from None
