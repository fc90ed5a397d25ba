"""Every key of the project file, the local file, `pipeline.toml` and each kind of source."""

from pathlib import PurePosixPath
from typing import Any, get_args

from streambuild.project import values
from streambuild.project.connection import CONNECTION
from streambuild.project.notifications import RECEIVER
from streambuild.project.pipelines import SchemaPolicy
from streambuild.project.schema import Each, Invalid, Lazy, ListOf, NoEffect, Record, Rule
from streambuild.project.sources import KINDS, kafka, kafka_keys
from streambuild.project.sources.base import FRESHNESS
from streambuild.project.values import duration, flag, matching, one_of, plain_name, text

PROJECT_FILE = "streambuild_project.toml"
LOCAL_FILE = "streambuild_local.toml"
CONFIRMATION = r"[A-Za-z0-9][A-Za-z0-9._:-]*"


def _variables(value: Any) -> Any:
    if not isinstance(value, dict):
        raise Invalid("must be a table of keys and values", "Write [vars], then `name = value` lines.")
    return value


def _tags(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(text, value if isinstance(value, list) else [value])))


def _hook_file(value: Any) -> str:
    path = PurePosixPath(text(value).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise Invalid("must be a file inside the project", 'Write a path such as "hooks/grants.sql".')
    return str(path)


_ADAPTER = one_of("clickhouse")
_PREFIX = matching(r"([A-Za-z_][A-Za-z0-9_]*)?", "is not a valid prefix", "Use letters, digits and `_`.")
_AUDITS: Rule = {
    "severity": one_of("error", "warning"),
    "warmup": duration,
    **values.AUDIT_SCHEDULE,
}
_CROSS_REFERENCE = Record(
    {"upstream_pipeline": text, "downstream_pipeline": text}, ("upstream_pipeline", "downstream_pipeline")
)
# The top-level keys that a target may override.
_TARGET_WIDE: dict[str, Rule] = {
    "connection": CONNECTION,
    "vars": _variables,
    "build": {"max_pipelines": values.count, "minimum_row_ratio": values.ratio},
    "hooks": {"after_build": ListOf(_hook_file)},
    "notifications": ListOf(RECEIVER),
    "delivery": {"require": one_of("exactly_once", "at_least_once")},
    "sensors": NoEffect(),
    "audit_scheduler": NoEffect(),
    "ui": NoEffect(),
}
_LOCAL_TARGET: dict[str, Rule] = {
    "database": Lazy(text),
    "connection": CONNECTION,
    "vars": _variables,
    "sandbox": flag,
}

PROJECT: dict[str, Rule] = {
    "name": text,
    "default_target": text,
    "adapter": _ADAPTER,
    **_TARGET_WIDE,
    "defaults": {
        "pipeline_mode": values.MODE,
        "kafka_broker_list": kafka_keys.BROKERS,
        "managed_source_ttl": values.expression,
        "model_ttl": values.expression,
        "sources": {"kafka": {"retention": kafka.RETENTION, "naming_macro": plain_name}},
        "models": {"retention": values.MODEL_RETENTION},
        "history": values.HISTORY,
        "replay_on_change": values.REPLAY_ON_CHANGE,
        "bounded_replay_fallback": values.FALLBACK,
        "freshness": FRESHNESS,
        "audits": _AUDITS,
        "deployment_readiness": {"maximum_lag": duration, "minimum_staged_row_ratio": values.ratio},
        "run_presumed_failed_after": NoEffect(),
    },
    "naming": {
        "pipeline_prefix": values.verbatim,
        "table_prefix": _PREFIX,
        "view_prefix": _PREFIX,
        "pipeline_naming_macro": plain_name,
    },
    "dependencies": {
        "model_reference_scope": one_of("project", "pipeline"),
        "allowed_cross_pipeline_references": ListOf(_CROSS_REFERENCE),
    },
    "targets": Each(
        {
            **_LOCAL_TARGET,
            **_TARGET_WIDE,
            "production": flag,
            "destruction": {"max_table_size_to_drop": values.size},
            "shards": ListOf(CONNECTION),
            "cluster": text,
        }
    ),
}

LOCAL: dict[str, Rule] = {
    "target": text,
    "adapter": _ADAPTER,
    "defaults": {"pipeline_mode": values.MODE},
    "connection": CONNECTION,
    "vars": _variables,
    "targets": Each(_LOCAL_TARGET),
}

PIPELINE: dict[str, Rule] = {
    "mode": values.MODE,
    "history": values.HISTORY,
    "replay_on_change": values.REPLAY_ON_CHANGE,
    "bounded_replay_fallback": values.FALLBACK,
    "naming": {"table_prefix": _PREFIX, "view_prefix": _PREFIX},
    "protection": {
        "warning": text,
        "confirmation": matching(
            CONFIRMATION,
            "is not a shell-safe token",
            "Start with a letter or digit, then use only letters, digits, `.`, `_`, `:` and `-`.",
        ),
    },
    "audit_defaults": _AUDITS,
    "execution": {"replay": {"settings": values.SERVER_SETTINGS}},
    "defaults": {"models": {"retention": values.MODEL_RETENTION}},
    "schema_policy": one_of(*get_args(SchemaPolicy)),
    "tags": _tags,
    "enabled": flag,
}

SOURCES = {kind.kind: kind.keys for kind in KINDS}
