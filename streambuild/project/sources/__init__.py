"""The kinds of source. Each has one file here, which holds its keys and what others need to know of it."""

from typing import TypeAlias, get_args

from streambuild.project.sources.adopted import AdoptedSource
from streambuild.project.sources.base import Freshness
from streambuild.project.sources.file import FileSource
from streambuild.project.sources.kafka import KafkaSource
from streambuild.project.sources.kafka_keys import IDENTITY_SETTINGS
from streambuild.project.sources.postgres import PostgresSource

# The table of kinds. A new one is added to one of these two lines.
StreamSource: TypeAlias = KafkaSource | AdoptedSource
Source: TypeAlias = StreamSource | FileSource | PostgresSource

KINDS: tuple[type[Source], ...] = get_args(Source)

__all__ = [
    "IDENTITY_SETTINGS", "KINDS", "AdoptedSource", "FileSource", "Freshness", "KafkaSource", "PostgresSource",
    "Source", "StreamSource",
]  # fmt: skip
