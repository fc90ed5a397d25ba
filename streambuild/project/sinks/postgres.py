"""`kind: postgres`: each new row is upserted into a table in PostgreSQL."""

from collections.abc import Mapping

from streambuild.catalog import Storage
from streambuild.catalog.sinks import Shape
from streambuild.frozen import frozen
from streambuild.project.schema import Record
from streambuild.project.sinks.base import COMMON_KEYS, BaseSink, column_names
from streambuild.project.sources.postgres import TABLE_KEYS, PostgresTable, read_password
from streambuild.sql.ddl import structure
from streambuild.sql.quoting import identifier, literal
from streambuild.sql.secrets import Reveal


@frozen(kw_only=True)
class PostgresSink(PostgresTable, BaseSink):
    kind = "postgres"
    engine = "PostgreSQL"
    privilege = "POSTGRES"
    keys = Record(
        {**COMMON_KEYS, **TABLE_KEYS, "key": column_names},
        required=("name", "model", "host", "database", "table", "user", "key"),
    )

    @property
    def address(self) -> str:
        return f"{self.database}.{self.table} at {self.host}:{self.port}"

    @property
    def guarantee(self) -> str:
        return f"at least once, as upserts by {', '.join(self.key)}: a repeat leaves the same row"

    def stand_in_storage(self, shape: Shape) -> Storage:
        engine = f"ReplacingMergeTree({identifier(shape.version) if shape.version else ''})"
        return Storage(engine, tuple(map(identifier, self.key)), settings={"allow_nullable_key": 1})

    def remote_table(self, shape: Shape, suffix: str, reveal: Reveal) -> str:
        schema = "" if "." in self.table else ", ''"
        arguments = f"{self.arguments(reveal)}{schema}, {literal(self._on_conflict(shape))}"
        return f"({structure(shape.delivered)})\nENGINE = PostgreSQL({arguments})"

    def _on_conflict(self, shape: Shape) -> str:
        others = [_quoted(column.name) for column in shape.columns if column.name not in self.key]
        action = f"UPDATE SET {', '.join(f'{name} = EXCLUDED.{name}' for name in others)}"
        if shape.version:
            # As in the model, a row that comes late does not replace a newer one.
            table, version = _quoted(self.table.rpartition(".")[2]), _quoted(shape.version)
            action += f" WHERE {table}.{version} IS NULL OR {table}.{version} <= EXCLUDED.{version}"
        return f"ON CONFLICT ({', '.join(map(_quoted, self.key))}) DO {action if others else 'NOTHING'}"

    def read_secrets(self) -> Mapping[str, str]:
        if self.stands_in:
            return {}
        return read_password(self.password_env, f"sink `{self.name}`", self.file, self.line)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
