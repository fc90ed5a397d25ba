"""The `[[notifications]]` of a project: who is told when something breaks."""

from typing import Any
from urllib.parse import urlsplit

from streambuild.project import values
from streambuild.project.interpolation import read_together
from streambuild.project.schema import Invalid, Lazy, ListOf, Record
from streambuild.project.settings import TOPICS, Receiver, Severity


def _address(value: Any) -> str:
    url = values.text(value)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise Invalid(
            "must be an http:// or https:// address", 'Keep it out of the file: "${ENV:WEBHOOK_URL}".'
        )
    return url


def _receiver(url: Any, on: tuple[str, ...] = TOPICS, severity: Severity = "error") -> Receiver:
    if not on:
        raise Invalid("has an empty `on`", "List what it should hear of, or leave `on` out for everything.")
    return Receiver(lambda: read_together({"url": url})["url"], frozenset(on), severity)


RECEIVER = Record(
    {
        "url": Lazy(_address),
        "on": ListOf(values.one_of(*TOPICS)),
        "severity": values.one_of("error", "warning"),
    },
    required=("url",),
    build=_receiver,
)
