"""The table of the kinds of source, as the planner knows them."""

from typing import Any

from streambuild.planner.sources.adopted import AdoptedPlanner
from streambuild.planner.sources.file import FilePlanner
from streambuild.planner.sources.kafka import KafkaPlanner
from streambuild.planner.sources.kind import SourcePlanner
from streambuild.planner.sources.postgres import PostgresPlanner
from streambuild.project.sources import AdoptedSource, FileSource, KafkaSource, PostgresSource, Source

_PLANNERS: dict[type[Source], type[SourcePlanner[Any]]] = {
    KafkaSource: KafkaPlanner,
    AdoptedSource: AdoptedPlanner,
    FileSource: FilePlanner,
    PostgresSource: PostgresPlanner,
}


def planner_of(source: Source) -> SourcePlanner[Any]:
    return _PLANNERS[type(source)](source)
