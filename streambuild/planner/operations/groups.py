"""Setting where a Kafka source's consumer group stands, and recording what it has read."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from streambuild.catalog.details import ProgressDetails
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.sql import names

# Gives the statement that stores a source's progress.
Record: TypeAlias = Callable[[ProgressDetails], str]


@frozen
class GroupOperation(Operation):
    source: KafkaSource
    group: str

    def _recording(self, what: str) -> str:
        return comment(f"Replace the view {names.progress(self.source.name)}, to record {what}")


@frozen
class StartGroup(GroupOperation):
    record: Record | None

    def script(self) -> Iterator[str]:
        yield comment(f"If the group {self.group} has no offsets, start it at {self.source.start_from.text}")
        yield from [self._recording("where it begins")] if self.record else ()


@frozen
class AwaitCommit(Operation):
    source: str

    def script(self) -> Iterator[str]:
        yield comment(f"Wait until the consumer of {self.source} has committed its last batch")


@frozen
class RecordEnd(GroupOperation):
    progress: ProgressDetails
    # The group has read at least this far, whatever it has committed.
    reached: Mapping[Partition, int]
    record: Record

    def script(self) -> Iterator[str]:
        yield self._recording(f"the offsets that the group {self.group} has read")


@frozen
class MoveGroup(GroupOperation):
    targets: Mapping[Partition, int]

    def script(self) -> Iterator[str]:
        places = (f"{topic}:{number}:{offset}" for (topic, number), offset in self.targets.items())
        yield comment(f"Commit these offsets for the group {self.group}: {', '.join(places)}")


@frozen
class RecordBeginning(GroupOperation):
    record: Record

    def script(self) -> Iterator[str]:
        yield self._recording(f"where the group {self.group} goes on")
