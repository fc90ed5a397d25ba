"""Shortens the errors that the server keeps in its system tables."""

import re

from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError


def summary_of(client: Client, exception: str) -> str:
    text = re.split(r", Stack trace| \(version |\s0\. ", client.redact(exception))[0]
    # librdkafka logs one failure several times, with other names and timings.
    text = re.sub(r"^\[thrd:[^]]*\]: (\S+#consumer-\d+: )?| \(after \d+ms in state .*", "", text)
    cause = re.split(r"DB::Exception: |e\.what\(\) = ", text, maxsplit=1)[-1]
    return " ".join(ServerError(cause, "").summary.split())
