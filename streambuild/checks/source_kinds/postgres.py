"""Checks a PostgreSQL source."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from streambuild.checks.compile_check.empty_build import EmptyBuild, NeedsTarget
from streambuild.checks.source_kinds.base import Grant, SourceChecks
from streambuild.errors import Diagnostic
from streambuild.project.sources import PostgresSource
from streambuild.warehouse.client import Client


class PostgresChecks(SourceChecks[PostgresSource]):
    engines = ("PostgreSQL",)
    system_tables: ClassVar[Mapping[str, str]] = {"view_refreshes": "to see refreshes"}

    def grants(self, client: Client) -> Iterator[Grant]:
        yield Grant("POSTGRES ON *.*", "to link PostgreSQL tables")

    def create_empty(self, build: EmptyBuild, broker: str) -> list[Diagnostic]:
        name = self.source.name
        raise NeedsTarget(f"the columns of the PostgreSQL table behind `{name}` are unknown offline")
