"""Tells a running consumer from one that was stopped by hand, which the server does not say outright."""

import time
from contextlib import suppress

from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.waiting import wait_until
from streambuild.warehouse.arrivals import is_at_rest
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

# A running consumer rests for half a second between two cycles.
_PATIENCE_SECONDS = 1.5


def has_worked(client: Client, source: str, since: float) -> bool:
    """Whether it has been at work after `since`, a monotonic time. True if the server will not say."""
    elapsed = int((time.monotonic() - since) * 1e6)
    try:
        return bool(
            client.value(f"""
                SELECT countIf(is_currently_used
                    OR toUnixTimestamp64Micro(last_used) > toUnixTimestamp64Micro(now64(6)) - {elapsed})
                FROM system.kafka_consumers
                WHERE database = {literal(client.database)} AND table = {literal(names.kafka(source))}""")
        )
    except ServerError:
        return True


def is_stopped_by_hand(client: Client, source: str) -> bool:
    since = time.monotonic()
    return not wait_until(lambda: has_worked(client, source, since), _PATIENCE_SECONDS)


def await_rest(client: Client, source: str) -> None:
    """Returns as soon as a stopped consumer has ended its cycle, or after a moment in any case."""
    with suppress(ServerError):
        wait_until(lambda: is_at_rest(client, source), _PATIENCE_SECONDS, longest_pause=0.004)
