"""Asks the brokers for offsets while a report reads the warehouse."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias

from streambuild.checks.shards import Shard
from streambuild.errors import StreamBuildError
from streambuild.warehouse.broker import BrokerRefused
from streambuild.warehouse.kafka import PartitionOffsets, read_offsets

# A source's offsets, or why they are unknown.
OffsetsOf: TypeAlias = Callable[[str], list[PartitionOffsets] | str]
# How long to wait for each answer. A silent broker costs one such wait, and a distant one up to `_REQUESTS`.
BROKER_SECONDS = 1.5
_REQUESTS = 5


@contextmanager
def asking_brokers(shard: Shard) -> Iterator[OffsetsOf]:
    """Asks for every built source at once and in the background, so that all share one wait."""
    pool = ThreadPoolExecutor(32)
    deadline = time.monotonic() + _REQUESTS * BROKER_SECONDS + 0.5
    answers = {
        source.name: pool.submit(read_offsets, source, shard.managed(source).group, BROKER_SECONDS)
        for source in shard.built_kafka_sources
    }

    def offsets_of(name: str) -> list[PartitionOffsets] | str:
        if name not in answers:
            return "It has no consumer."
        try:
            return answers[name].result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            return f"No answer from the broker of `{name}`."
        except BrokerRefused as error:
            return f"{error.diagnostics[0].message} {error.diagnostics[0].hint}"
        except StreamBuildError as error:
            return error.diagnostics[0].message

    try:
        yield offsets_of
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
