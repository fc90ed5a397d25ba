"""Setting where a Kafka source's consumer group stands."""

from collections.abc import Iterator
from dataclasses import dataclass

from streambuild.planner.operations.base import Operation, comment
from streambuild.project.sources import KafkaSource


@dataclass(frozen=True)
class StartGroup(Operation):
    source: KafkaSource
    group: str

    def script(self) -> Iterator[str]:
        yield comment(f"If the group {self.group} has no offsets, start it at {self.source.start_from.text}")
