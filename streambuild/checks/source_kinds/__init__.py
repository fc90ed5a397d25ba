"""What `status`, `doctor` and `compile --check` know of each kind of source."""

from typing import Any

from streambuild.checks.source_kinds.adopted import AdoptedChecks
from streambuild.checks.source_kinds.base import SourceChecks
from streambuild.checks.source_kinds.file import FileChecks
from streambuild.checks.source_kinds.kafka import KafkaChecks
from streambuild.checks.source_kinds.postgres import PostgresChecks
from streambuild.project.sources import AdoptedSource, FileSource, KafkaSource, PostgresSource, Source

_CHECKS: dict[type[Source], type[SourceChecks[Any]]] = {
    KafkaSource: KafkaChecks,
    AdoptedSource: AdoptedChecks,
    FileSource: FileChecks,
    PostgresSource: PostgresChecks,
}


def checks_of(source: Source) -> SourceChecks[Any]:
    return _CHECKS[type(source)](source)
