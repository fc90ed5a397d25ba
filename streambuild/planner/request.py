"""What the user asks of a build, and the outside facts that planning needs besides the catalog."""

import re
import time
from collections.abc import Mapping
from dataclasses import field
from datetime import UTC, datetime
from itertools import product
from typing import Any

from streambuild.catalog import Column
from streambuild.catalog.spans import Span
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.settings import History
from streambuild.project.values import parse_duration
from streambuild.sql import names

_CONTRADICTIONS = (
    *product(("start_time", "end_time", "keep_history"), ("full_refresh", "forward_only")),
    ("forward_only", "full_refresh"),
)


@frozen
class BuildRequest:
    select: tuple[str, ...] = ()
    changed: bool = False
    include_missing_upstream: bool = False
    # As typed; see `parse_time`.
    start_time: str | None = None
    full_refresh: bool = False
    deployment_id: str | None = None
    prune: bool = False
    keep_history: bool = False
    forward_only: bool = False
    end_time: str | None = None
    allow_shrinking: bool = False

    def __post_init__(self) -> None:
        for first, second in _CONTRADICTIONS:
            if getattr(self, first) and getattr(self, second):
                message = f"{_flag(first)} and {_flag(second)} contradict each other."
                raise StreamBuildError(message, "Give one of them.")
        if self.span(int(time.time())).is_empty:
            raise StreamBuildError("--end-time must be later than --start-time.", "The end is not included.")
        if self.deployment_id and not re.fullmatch(names.RUN_ID, self.deployment_id):
            raise StreamBuildError(
                f"`{self.deployment_id}` is not a deployment id.",
                "Write it as YYYYMMDDTHHMMSSZ_<letters and digits>, such as 20260101T120000Z_tax.",
            )

    def span(self, now: int) -> Span:
        start, end = self.start_time, self.end_time
        return Span(
            parse_time(start, now, "--start-time") if start else None,
            parse_time(end, now, "--end-time") if end else None,
        )

    @property
    def history(self) -> History | None:
        """What the flags ask of every model, in place of what its files say."""
        if self.full_refresh:
            return "replay"
        return "keep" if self.keep_history else "forward_only" if self.forward_only else None

    @property
    def options(self) -> dict[str, Any]:
        """All but the selectors."""
        names = (
            "changed", "include_missing_upstream", "full_refresh", "keep_history", "forward_only", "prune",
            "start_time", "end_time", "deployment_id", "allow_shrinking",
        )  # fmt: skip
        return {name: getattr(self, name) for name in names}

    def arguments(self) -> list[str]:
        """The same request on the command line."""
        words = [word for selector in self.select for word in ("--select", selector)]
        for name, value in self.options.items():
            if value:
                words.append(_flag(name) + ("" if value is True else f"={value}"))
        return words


@frozen
class Lookup:
    digest: str
    columns: tuple[Column, ...]


@frozen
class Outside:
    """Read from files, the environment and the broker just before planning."""

    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    # Source to a one-way digest of its secrets, which shows a rotation.
    secret_digests: Mapping[str, str] = field(default_factory=dict)
    # Sources whose consumer group has committed offsets, asked only where the landing table is empty.
    used_groups: frozenset[str] = frozenset()


def parse_time(text: str, now: int, flag: str) -> int:
    """Whole seconds since 1970, from a date, an ISO time (UTC unless it has an offset) or an age."""
    if text.startswith("-") and (age := parse_duration(text[1:])) is not None:
        return now - age
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise StreamBuildError(
            f"{flag} `{text}` is not a time.",
            "Give a date (2026-03-01), an ISO time (2026-03-01T08:00:00+01:00) or an age (-24h).",
        ) from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
