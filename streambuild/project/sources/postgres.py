"""`kind: postgres`: a table in PostgreSQL, which the models that it drives copy on a schedule."""

import os
from collections.abc import Mapping
from typing import Any, Self

from streambuild.catalog import Schedule
from streambuild.errors import Diagnostic, ProjectError
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.connection import HOST
from streambuild.project.schema import Record, Rule
from streambuild.project.sources.base import (
    COMMON_KEYS,
    BaseSource,
    Objection,
)
from streambuild.project.sources.entry import Entry
from streambuild.project.values import flag, matching, text
from streambuild.sql import landing
from streambuild.sql.ddl import Ddl
from streambuild.sql.query import RefType
from streambuild.sql.secrets import Reveal, hidden

TABLE_KEYS: dict[str, Rule] = {
    "host": HOST,
    "port": values.port,
    "database": text,
    "table": text,
    "user": text,
    "password_env": matching(
        r"[A-Za-z_][A-Za-z0-9_]*",
        "must be the name of an environment variable",
        "Write the name alone, such as PG_PASSWORD, and keep the password out of this file.",
    ),
}


def read_password(variable: str | None, owner: str, file: str, line: int) -> dict[str, str]:
    """`owner` is such as "source `users`"."""
    if variable and variable not in os.environ:
        message = f"The {owner} takes its password from {variable}, which is not set."
        raise ProjectError([Diagnostic(message, file, line, hint=f"Set {variable} in the environment.")])
    return {"password": os.environ.get(variable or "", "")}


@frozen(kw_only=True)
class PostgresTable:
    """What a source and a sink both know of their table."""

    name: str
    host: str
    port: int = 5432
    database: str
    table: str
    user: str
    password_env: str | None = None

    def arguments(self, reveal: Reveal) -> str:
        """For the engine and the table function."""
        password = reveal(self.name, "password")
        return landing.postgres_arguments(
            self.host, self.port, self.database, self.table, self.user, password
        )


@frozen(kw_only=True)
class PostgresSource(PostgresTable, BaseSource):
    kind = "postgres"
    keys = Record(
        {
            **COMMON_KEYS,
            **TABLE_KEYS,
            "refresh": values.interval,
            "append": flag,
        },
        required=("name", "host", "database", "table", "user", "refresh"),
    )

    # A checked interval, such as `5 MINUTE`.
    refresh: str
    append: bool = True

    @classmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        return None if entry.failures else cls(**found | entry.declared)

    @property
    def origin(self) -> str:
        return f"{self.database}.{self.table}"

    def manifest(self, database: str | None) -> dict[str, Any]:
        return {"refresh": self.refresh, "append": self.append}

    def listing(self, ddl: Ddl) -> str:
        return (
            ddl.create_linked_table(self.relation, f"ENGINE = PostgreSQL({self.arguments(hidden)})") + ";\n"
        )

    @property
    def refresh_schedule(self) -> Schedule:
        return Schedule(self.refresh, self.append)

    def read_secrets(self) -> Mapping[str, str]:
        return read_password(self.password_env, f"source `{self.name}`", self.file, self.line)

    def objection_to_table(self, ref_type: RefType | None, virtual_pipeline: str | None) -> Objection | None:
        if ref_type:
            return Objection(
                f"`{self.name}` is in PostgreSQL, so a streaming model cannot join it.",
                "Copy it with a model that it drives, and join that model.",
            )
        return self.objection_to_pipeline(virtual_pipeline)

    def objection_to_pipeline(self, virtual_pipeline: str | None) -> Objection | None:
        if virtual_pipeline:
            return Objection(
                f"A model that PostgreSQL drives cannot be in the virtual pipeline `{virtual_pipeline}`.",
                'Set mode = "direct" in its pipeline.toml.',
            )
        return None

    def objection_to_joining(self, model: str, *, merged: bool) -> Objection | None:
        if self.append and not merged:
            return Objection(
                f"Each refresh appends to `{model}` again, so this would count rows twice.",
                f"Set `append: false` on `{self.name}`, or give `{model}` "
                "a ReplacingMergeTree engine and write FINAL here.",
            )
        return None

    def objection_to_audit(self) -> Objection:
        return Objection(
            f"An audit cannot read `{self.name}`, which is in PostgreSQL.", "Read a model that it drives."
        )
