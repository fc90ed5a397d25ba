"""The project's configuration for one target, with every layer applied."""

from collections.abc import Callable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from streambuild.frozen import frozen
from streambuild.sql.quoting import Scalar

Mode: TypeAlias = Literal["direct", "virtual"]
Delivery: TypeAlias = Literal["exactly_once", "at_least_once"]
Severity: TypeAlias = Literal["error", "warning"]
History: TypeAlias = Literal["replay", "keep", "forward_only"]
Fallback: TypeAlias = Literal["full", "bounded_without_history"]


@frozen
class Overrides:
    """The values from the command line, which override those from files."""

    target: str | None = None
    vars: Mapping[str, Any] = field(default_factory=dict)
    database: str | None = None
    host: str | None = None
    port: int | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    sandbox: bool = False


@frozen
class Connection:
    host: str
    port: int
    username: str = "default"
    password: str = field(default="", repr=False)
    secure: bool = False
    verify: bool = True
    ca_cert: str | None = None
    settings: Mapping[str, Scalar] = field(default_factory=dict)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


@frozen
class ReplayPolicy:
    """The window of a bounded replay for each kind of change, in seconds. None replays everything."""

    breaking: int | None = None
    non_breaking: int | None = None
    fallback: Fallback = "full"


@frozen
class ModelRetention:
    seconds: int
    timestamp_column: str
    cap_at_column: str | None = None
    when_missing: Literal["error", "skip"] = "error"


@frozen
class AuditDefaults:
    severity: Severity = "error"
    warmup: int = 0
    every: int | None = None
    scheduled: bool | None = None


# What a notification can be about.
TOPICS = ("warehouse", "project", "source", "model", "refresh", "sink", "audit", "run")


@frozen
class Receiver:
    """A webhook that is sent notifications."""

    # It reads a secret, so call it only to send. Raises StreamBuildError.
    url: Callable[[], str] = field(repr=False, compare=False)
    on: frozenset[str]
    # The mildest trouble that it hears of.
    severity: Severity


@frozen
class ReadinessLimits:
    maximum_lag: int = 30
    minimum_staged_row_ratio: float = 0.5


@frozen
class Settings:
    """The project's settings for one target. Durations are in seconds, and sizes in bytes."""

    root: Path
    name: str
    target: str
    # None when neither the target nor a flag names one; only connecting needs it.
    database: str | None
    variables: Mapping[str, Any]
    # Gives one connection for each shard. It reads secrets, so call it only to connect. Raises
    # StreamBuildError.
    connections: Callable[[], tuple[Connection, ...]] = field(repr=False, compare=False)
    sandbox: bool = False
    production: bool = False
    cluster: str | None = None
    delivery: Delivery = "exactly_once"
    max_pipelines: int | None = None
    minimum_row_ratio: float = 0
    # SQL files, relative to the root.
    after_build: tuple[str, ...] = ()
    receivers: tuple[Receiver, ...] = ()
    max_table_size_to_drop: int | None = None
    readiness: ReadinessLimits = ReadinessLimits()
    pipeline_mode: Mode = "direct"
    pipeline_prefix: str = "pl__"
    pipeline_naming_macro: str | None = None
    reference_scope: Literal["project", "pipeline"] = "project"
    # Pairs of (upstream pipeline, downstream pipeline).
    allowed_cross_pipeline_references: frozenset[tuple[str, str]] = frozenset()
