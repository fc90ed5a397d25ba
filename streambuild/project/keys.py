"""Every key of the project file, the local file, `pipeline.toml` and each kind of source."""

import re
from typing import Any, get_args

from streambuild.project import values
from streambuild.project.connection import CONNECTION, HOST
from streambuild.project.pipelines import SchemaPolicy
from streambuild.project.schema import Each, Invalid, Lazy, ListOf, NoEffect, Record, Rule
from streambuild.project.values import duration, flag, matching, one_of, plain_name, text

PROJECT_FILE = "streambuild_project.toml"
LOCAL_FILE = "streambuild_local.toml"
CONFIRMATION = r"[A-Za-z0-9][A-Za-z0-9._:-]*"


def _variables(value: Any) -> Any:
    if not isinstance(value, dict):
        raise Invalid("must be a table of keys and values", "Write [vars], then `name = value` lines.")
    return value


def _freshness(**limits: int) -> dict[str, int]:
    if limits.get("warn_after", 0) > limits.get("error_after", float("inf")):
        raise Invalid("has `warn_after` longer than `error_after`", "Swap them, or shorten `warn_after`.")
    return limits


def _landing_ttl(duration: int, cap_at: str | None = None, **_fixed: str) -> str:
    moment = "ifNull(_replay_timestamp, _replay_landed_at)"
    if cap_at:
        moment = f"least({moment}, _replay_landed_at)"
    units = (("DAY", 86400), ("HOUR", 3600), ("MINUTE", 60), ("SECOND", 1))
    unit, seconds = next(unit for unit in units if duration % unit[1] == 0)
    return f"toDateTime({moment}) + INTERVAL {duration // seconds} {unit}"


def _refresh(value: Any) -> str:
    pattern = r"([1-9][0-9]{0,5})\s+(SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|YEAR)S?"
    if not (match := re.fullmatch(pattern, text(value).upper())):
        raise Invalid("must be an interval", "Write a number and a unit, such as `5 MINUTE` or `1 HOUR`.")
    return f"{match[1]} {match[2]}"


def _brokers(value: Any) -> str:
    parts = value if isinstance(value, list) else text(value).split(",")
    brokers = [text(part) for part in parts]
    if not brokers or not all(re.fullmatch(r"(\w+://)?[\w.:\[\]-]+", broker) for broker in brokers):
        raise Invalid(
            "must list brokers as host:port", "Separate them by commas; credentials go in `settings`."
        )
    return ",".join(brokers)


def _tags(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(text, value if isinstance(value, list) else [value])))


_ADAPTER = one_of("clickhouse")
_PREFIX = matching(r"([A-Za-z_][A-Za-z0-9_]*)?", "is not a valid prefix", "Use letters, digits and `_`.")
_FRESHNESS = Record({"warn_after": duration, "error_after": duration}, (), _freshness)
_AUDITS: Rule = {
    "severity": one_of("error", "warning"),
    "warmup": duration,
    "every": NoEffect(),
    "scheduled": NoEffect(),
}
_KAFKA_RETENTION = Record(
    {
        "duration": values.lifetime,
        "timestamp": one_of("broker"),
        "fallback": one_of("landed"),
        "cap_at": one_of("landed"),
    },
    required=("duration",),
    build=_landing_ttl,
    optional=True,
)
_CROSS_REFERENCE = Record(
    {"upstream_pipeline": text, "downstream_pipeline": text}, ("upstream_pipeline", "downstream_pipeline")
)
# What a target may set again.
_TARGET_WIDE: dict[str, Rule] = {
    "connection": CONNECTION,
    "vars": _variables,
    "build": {"max_pipelines": values.count},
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
        "kafka_broker_list": Lazy(_brokers),
        "managed_source_ttl": values.expression,
        "model_ttl": values.expression,
        "sources": {"kafka": {"retention": _KAFKA_RETENTION, "naming_macro": plain_name}},
        "models": {"retention": values.MODEL_RETENTION},
        "replay_on_change": values.REPLAY_ON_CHANGE,
        "bounded_replay_fallback": values.FALLBACK,
        "freshness": _FRESHNESS,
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

ROLES_BY_MODE = {
    "offsets": ("_replay_partition", "_replay_offset", "_replay_timestamp"),
    "timestamp": ("_replay_timestamp",),
    "cursor": ("_replay_cursor", "_replay_timestamp"),
}
_ROLES: Rule = {role: text for roles in ROLES_BY_MODE.values() for role in roles}
_DECLARED: dict[str, Rule] = {"name": plain_name, "kind": text}

SOURCES = {
    "kafka": Record(
        {
            **_DECLARED,
            "broker_list": Lazy(_brokers),
            "topic": matching(
                r"[A-Za-z0-9._-]{1,249}",
                "is not the name of one Kafka topic",
                "Use letters, digits, `.`, `_` and `-`. Each topic needs a source of its own.",
            ),
            "consumer_group": text,
            "format": one_of("JSONAsString"),
            "ttl": values.expression,
            "retention": _KAFKA_RETENTION,
            "settings": Each(Lazy(values.scalar), key=plain_name),
            "replay_boundary": Record({"mode": one_of("offsets", "timestamp", "landed_at")}, ("mode",)),
            "freshness": _FRESHNESS,
        },
        required=("topic", "replay_boundary"),
    ),
    "stream_table": Record(
        {
            **_DECLARED,
            "table_name": matching(
                r"[^\s.`\"']+",
                "must be a bare table name",
                "Leave out quotes and the database: the table is looked up in the target's database.",
            ),
            "replay_boundary": Record({"mode": one_of(*ROLES_BY_MODE), "columns": _ROLES}, ("mode",)),
            "freshness": _FRESHNESS,
        },
        required=("name", "table_name", "replay_boundary"),
    ),
    "file": Record(
        {
            **_DECLARED,
            "path": text,
            "encoding": values.encoding,
            "columns": Each(values.column_type, key=text),
        },
        required=("name", "path"),
    ),
    "postgres": Record(
        {
            **_DECLARED,
            "host": HOST,
            "port": values.port,
            "database": text,
            "table": text,
            "user": text,
            "password_env": matching(
                r"[A-Za-z_][A-Za-z0-9_]*",
                "must be the name of an environment variable",
                "Write the name alone, such as PG_PASSWORD, and keep the password out of this file.",
            ),
            "refresh": _refresh,
            "append": flag,
        },
        required=("name", "host", "database", "table", "user", "refresh"),
    ),
}
