"""The kinds of sink. Each has one file here, with its keys and the table through which its rows leave."""

from typing import TypeAlias, get_args

from streambuild.project.sinks.kafka import KafkaSink
from streambuild.project.sinks.postgres import PostgresSink
from streambuild.project.sinks.s3 import S3Sink

Sink: TypeAlias = KafkaSink | S3Sink | PostgresSink

SINK_KINDS: tuple[type[Sink], ...] = get_args(Sink)

__all__ = ["SINK_KINDS", "KafkaSink", "PostgresSink", "S3Sink", "Sink"]
