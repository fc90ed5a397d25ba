"""The keys that a Kafka source and a Kafka sink share: brokers, a topic and the engine's settings."""

import re
from typing import Any

from streambuild.project import kafka_security, values
from streambuild.project.interpolation import read_now
from streambuild.project.schema import Invalid, Lazy
from streambuild.project.secrecy import is_secret
from streambuild.project.sources.entry import Entry
from streambuild.project.values import matching, text

# The Kafka settings that decide which messages arrive. Each comes from a key of the source.
IDENTITY_SETTINGS = {
    "kafka_broker_list": "broker_list",
    "kafka_topic_list": "topic",
    "kafka_group_name": "consumer_group",
    "kafka_format": "format",
}


def _broker_list(value: Any) -> str:
    parts = value if isinstance(value, list) else text(value).split(",")
    brokers = [text(part) for part in parts]
    if not brokers or not all(re.fullmatch(r"(\w+://)?[\w.:\[\]-]+", broker) for broker in brokers):
        raise Invalid(
            "must list brokers as host:port", "Separate them by commas; credentials go in `settings`."
        )
    return ",".join(brokers)


BROKERS = Lazy(_broker_list)
TOPIC = matching(
    r"[A-Za-z0-9._-]{1,249}",
    "is not the name of one Kafka topic",
    "Use letters, digits, `.`, `_` and `-`. Write several topics as a list: [orders, refunds].",
)


def read_brokers(entry: Entry, found: dict[str, Any]) -> str | None:
    configuration = entry.configuration
    inherited = configuration.project.written("defaults", "kafka_broker_list")
    if entry.written.get("broker_list") is None and inherited is None:
        hint = (
            f"Add `broker_list`, or set `kafka_broker_list` under [defaults] in {configuration.project.file}."
        )
        entry.refuse((), "names no broker", hint)
    listed = found.get("broker_list", configuration.table("defaults").get("kafka_broker_list"))
    sandbox = configuration.settings.sandbox
    # The sandbox puts its own broker in place of this one.
    return read_now(listed, may_be_missing=sandbox) or ("sandbox" if sandbox else None)


def read_kafka_settings(entry: Entry, written: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    settings, secrets = {}, {}
    project = entry.configuration.settings
    for key, value in written.items():
        try:
            kafka_security.check_name(key)
            if owner := IDENTITY_SETTINGS.get(key.lower()):
                raise Invalid("may not be set here", f"Use the {entry.noun}'s own `{owner}` key.")
            if is_secret(key):
                secrets[key] = value
            elif (value := read_now(value, may_be_missing=project.sandbox)) is not None:
                settings[key] = kafka_security.checked_value(key, values.setting(value), project.root)
        except Invalid as invalid:
            entry.refuse(("settings", key), invalid.message, invalid.hint)
    if settings.get("kafka_handle_error_mode", "stream") != "stream":
        hint = "Remove it. In any other mode, a message that cannot be read would not land."
        entry.refuse(("settings", "kafka_handle_error_mode"), "must be `stream`", hint)
    return settings, secrets
