"""Keeps a rebuild exact while a batch has landed but is not committed, and so will be delivered once more."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module

from streambuild.concurrency import meanwhile
from streambuild.errors import StreamBuildError
from streambuild.executor.run import Session
from streambuild.project.sources import KafkaSource
from streambuild.project.sources.positions import Partition
from streambuild.sql import names
from streambuild.warehouse.arrivals import has_committed, is_at_rest, read_stalls
from streambuild.warehouse.broker import BrokerUnreachable
from streambuild.warehouse.kafka import PartitionOffsets, read_offsets
from streambuild.warehouse.uncommitted import read_batch_starts, read_committed_condition

# Partition to the first offset that has landed but is not committed.
Starts = dict[Partition, int]
_COMMIT_SECONDS = 30


class Stalls:
    def __init__(self, session: Session, consumers: Mapping[str, tuple[KafkaSource, str]]) -> None:
        self.session = session
        self.consumers = consumers
        # The sources that were stalled at their first hold.
        self.sources: set[str] = set()
        # Those whose batch the replay leaves out.
        self._awaited: dict[str, Starts] = {}

    def look_ahead(self) -> None:
        """Loads the Kafka client beside other work if the first hold may need it, to keep that hold short."""

        def load() -> None:
            if not all(has_committed(self.session.client, source) for source in self.consumers):
                import_module("confluent_kafka.admin")

        if self.consumers:
            meanwhile(load)

    def meet(self, source: str, *, replays_a_model: bool) -> Starts:
        """At the first hold. A model's table cannot be replayed from, since it may hold each retry."""
        if source not in self.consumers:
            return {}
        has_thrown = source in read_stalls(self.session.client)
        find = self._uncommitted if has_thrown else self._left_by_earlier_consumer
        if starts := find(source):
            # The hold has waited for the last batch to land, but not for its commit.
            self.session.wait_until(lambda: is_at_rest(self.session.client, source), _COMMIT_SECONDS)
            starts = find(source)
        if starts == {}:
            return {}
        self.sources.add(source)
        if replays_a_model:
            raise _stalled_meanwhile(source)
        if starts is None:
            self.session.warn(
                f"The broker of {source} cannot be reached from here, so the batch that stalled it "
                "will count twice when it comes again. Build a second time once it has."
            )
        return starts or {}

    def leave_out(self, source: str, starts: Starts) -> str:
        """The condition for the landed rows that will not come again."""
        self._awaited[source] = starts
        return read_committed_condition(self.session.client, source, starts)

    def refuse_new(self, held: Iterable[str]) -> None:
        """At the last hold. Copies of a batch that began to fail meanwhile are in the shadows already."""
        watched = (self.consumers.keys() & held) - self.sources
        for source in watched & read_stalls(self.session.client).keys() if watched else ():
            if self._uncommitted(source) != {}:
                raise _stalled_meanwhile(source)

    def refuse_expired(self) -> None:
        """At the last hold. What the broker has expired meanwhile would reach the shadows by neither way."""
        for source, starts in self._awaited.items():
            with suppress(BrokerUnreachable):
                offsets = self._offsets(source)
                if any(found.first > starts.get(found.place, found.first) for found in offsets):
                    raise StreamBuildError(
                        f"During this build, the broker expired messages that stall the source `{source}`.",
                        "Run the build again: it then takes them from the landing table.",
                    )

    def _left_by_earlier_consumer(self, source: str) -> Starts:
        """After `source update` or a server's restart, a stall shows only once the next try has failed."""
        client = self.session.client
        if has_committed(client, source) or not client.rows(f"SELECT 1 FROM {self._landing(source)} LIMIT 1"):
            return {}
        with suppress(BrokerUnreachable):
            offsets = self._offsets(source, timeout=1)
            # A group with no offsets at all may start anywhere, so nothing is sure to come again.
            if any(found.committed for found in offsets):
                return read_batch_starts(self.session.client, source, offsets)
        return {}

    def _uncommitted(self, source: str) -> Starts | None:
        """None if the broker cannot be asked."""
        try:
            return read_batch_starts(self.session.client, source, self._offsets(source))
        except BrokerUnreachable:
            return None

    def _offsets(self, source: str, timeout: float = 2.5) -> list[PartitionOffsets]:
        return read_offsets(*self.consumers[source], timeout, exact_lag=False)

    def _landing(self, source: str) -> str:
        return self.session.ddl.name(names.raw(source))


def _stalled_meanwhile(source: str) -> StreamBuildError:
    return StreamBuildError(
        f"A live model began to stall the source `{source}` during this build.",
        f"Run the build again, with --select source:{source}.",
    )
