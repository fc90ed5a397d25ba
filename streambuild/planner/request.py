"""What the user asks of a build, and the outside facts that planning needs besides the catalog."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from streambuild.catalog import Column
from streambuild.errors import StreamBuildError
from streambuild.project.values import parse_duration
from streambuild.sql import names


@dataclass(frozen=True)
class BuildRequest:
    select: tuple[str, ...] = ()
    changed: bool = False
    include_missing_upstream: bool = False
    # As typed; see `parse_start_time`.
    start_time: str | None = None
    full_refresh: bool = False
    deployment_id: str | None = None
    prune: bool = False

    def __post_init__(self) -> None:
        if self.start_time and self.full_refresh:
            raise StreamBuildError(
                "--start-time and --full-refresh contradict each other.", "Give one of them."
            )
        if self.start_time:
            parse_start_time(self.start_time, 0)
        if self.deployment_id and not re.fullmatch(names.RUN_ID, self.deployment_id):
            raise StreamBuildError(
                f"`{self.deployment_id}` is not a deployment id.",
                "Write it as YYYYMMDDTHHMMSSZ_<letters and digits>, such as 20260101T120000Z_tax.",
            )

    @property
    def options(self) -> dict[str, Any]:
        """All but the selectors."""
        names = (
            "changed",
            "include_missing_upstream",
            "full_refresh",
            "prune",
            "start_time",
            "deployment_id",
        )
        return {name: getattr(self, name) for name in names}

    def arguments(self) -> list[str]:
        """The same request on the command line."""
        words = [word for selector in self.select for word in ("--select", selector)]
        for name, value in self.options.items():
            if value:
                words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        return words


@dataclass(frozen=True)
class Lookup:
    digest: str
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Outside:
    """Read from files, the environment and the broker just before planning."""

    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    # Source to a one-way digest of its secrets, which shows a rotation.
    secret_digests: Mapping[str, str] = field(default_factory=dict)
    # Sources whose consumer group has committed offsets, asked only where the landing table is empty.
    used_groups: frozenset[str] = frozenset()


def parse_start_time(text: str, now: int) -> int:
    """Whole seconds since 1970, from a date, an ISO time (UTC unless it has an offset) or an age."""
    if text.startswith("-") and (age := parse_duration(text[1:])) is not None:
        return now - age
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise StreamBuildError(
            f"--start-time `{text}` is not a time.",
            "Give a date (2026-03-01), an ISO time (2026-03-01T08:00:00+01:00) or an age (-24h).",
        ) from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
