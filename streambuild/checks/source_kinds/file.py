"""Checks a file source."""

from collections.abc import Iterator

from streambuild.catalog import Storage
from streambuild.catalog.details import FileDetails
from streambuild.checks.compile_check.empty_build import EmptyBuild
from streambuild.checks.shards import Shard
from streambuild.checks.source_kinds.base import BUILD, Difference, SourceChecks
from streambuild.errors import Diagnostic, StreamBuildError
from streambuild.project.sources import FileSource


class FileChecks(SourceChecks[FileSource]):
    def differences(self, shard: Shard) -> Iterator[Difference]:
        from streambuild.warehouse.lookups import describe_file

        source, mark = self.source, shard.catalog.relations[self.source.relation].mark
        try:
            if mark and mark.details_as(FileDetails).digest != describe_file(shard.client, source)[0]:
                yield Difference(f"{source.relative_path} has changed", BUILD)
        except StreamBuildError as error:
            yield Difference(f"{source.relative_path} cannot be read", error.diagnostics[0].message)

    def create_empty(self, build: EmptyBuild, broker: str) -> list[Diagnostic]:
        from streambuild.warehouse.lookups import describe_file

        columns = describe_file(build.client, self.source)[1]
        build.client.execute(build.ddl.create_table(self.source.relation, columns, Storage()))
        return []
