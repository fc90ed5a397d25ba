"""A pipeline directory and its `pipeline.toml`, with project defaults applied."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, TypeAlias

from streambuild.frozen import frozen
from streambuild.project.settings import AuditDefaults, History, Mode, ModelRetention, ReplayPolicy
from streambuild.sql.quoting import Scalar

SchemaPolicy: TypeAlias = Literal["allow_all", "allow_columns", "block"]


@frozen
class Protection:
    warning: str
    confirmation: str


@frozen
class Pipeline:
    name: str
    # Relative to the project, with forward slashes, as are the model files (sorted).
    directory: str
    model_files: tuple[str, ...]
    mode: Mode = "direct"
    protection: Protection | None = None
    history: History = "replay"
    replay_policy: ReplayPolicy = field(default_factory=ReplayPolicy)
    table_prefix: str = "tbl__"
    view_prefix: str = "view__"
    audit_defaults: AuditDefaults = field(default_factory=AuditDefaults)
    replay_settings: Mapping[str, Scalar] = field(default_factory=dict)
    # What a model inherits when it sets neither; at most one is set.
    model_ttl: str | None = None
    model_retention: ModelRetention | None = None
    schema_policy: SchemaPolicy = "allow_all"
    tags: tuple[str, ...] = ()
    enabled: bool = True
