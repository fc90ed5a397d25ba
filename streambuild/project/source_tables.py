"""Where each kind of source keeps its rows, and how their replay time is read."""

from streambuild.project.sources import Source, StreamSource


def source_table(source: Source) -> str:
    return source.relation


def replay_seconds(source: StreamSource, mode: str | None = None) -> str:
    return source.replay_seconds(mode)


def time_column(source: Source) -> str:
    return source.time_column
