"""The table of the kinds of source, as the planner knows them."""

from typing import Any

from streambuild.planner.sources.adopted import AdoptedPlanner
from streambuild.planner.sources.file import FilePlanner
from streambuild.planner.sources.kafka import ManagedSource
from streambuild.planner.sources.kind import ShardBuild, SourcePlanner
from streambuild.planner.sources.postgres import PostgresPlanner
from streambuild.project.sources import AdoptedSource, FileSource, KafkaSource, PostgresSource, Source


class KafkaPlanner(SourcePlanner[KafkaSource]):
    def plan_build(self, build: ShardBuild) -> None:
        source = self.source
        managed = ManagedSource(build.draft, source, build.outside)
        managed.plan_build(build.setup, build.finish)
        build.staging.consumers[source.name] = build.direct.consumers[source.name] = (source, managed.group)


_PLANNERS: dict[type[Source], type[SourcePlanner[Any]]] = {
    KafkaSource: KafkaPlanner,
    AdoptedSource: AdoptedPlanner,
    FileSource: FilePlanner,
    PostgresSource: PostgresPlanner,
}


def planner_of(source: Source) -> SourcePlanner[Any]:
    return _PLANNERS[type(source)](source)
