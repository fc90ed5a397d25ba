"""Talks to a source's schema registry."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project.sources import KafkaSource

_NO_SUCH_SUBJECT = 40401


class RegistryError(StreamBuildError):
    pass


def subject_of(topic: str) -> str:
    return f"{topic}-value"


@contextmanager
def talking_to_registry(source: KafkaSource, timeout: float = 10) -> Iterator[Any]:
    """Gives confluent-kafka's client, and turns its errors into RegistryError."""
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError
    from httpx2 import HTTPError

    assert source.registry
    url, login = source.registry.url, source.registry.login()
    if not url:
        hint = "Start it anew: `streambuild sandbox down` stops it and deletes its data."
        raise RegistryError("This sandbox was started without a schema registry.", hint)
    settings = {"url": url, "timeout": timeout, "max.retries": 0}
    if login:
        settings["basic.auth.user.info"] = f"{login['username']}:{login['password']}"
    registry = f"schema registry of `{source.name}` at {url}"
    try:
        with SchemaRegistryClient(settings) as client:
            yield client
    except SchemaRegistryError as error:
        if error.http_status_code in (401, 403):
            hint = "Check `username` and `password` under `schema_registry`."
            raise RegistryError(f"The {registry} refused the login.", hint) from None
        raise RegistryError(f"The {registry} answered: {str(error)[:300]}.") from None
    except HTTPError as error:
        hint = "Check `schema_registry.url`, and that this machine can reach it."
        raise RegistryError(f"No answer from the {registry}: {error}.", hint) from None


def latest_version(client: Any, topic: str, format: str | None = None) -> Any:
    """The newest registered schema of a topic's values. None if there is none."""
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    try:
        return client.get_latest_version(subject_of(topic), format)
    except SchemaRegistryError as error:
        if error.error_code == _NO_SUCH_SUBJECT:
            return None
        raise


def avro_schema(client: Any, registered: Any) -> Any:
    """fastavro's form of a registered schema, in which the types that it refers to are written out."""
    from fastavro import parse_schema

    named: dict[str, Any] = {}

    def parse(schema: Any) -> Any:
        for reference in schema.references or ():
            if reference.name not in named:
                parse(client.get_version(reference.subject, reference.version).schema)
        return parse_schema(json.loads(schema.schema_str), named)

    return parse(registered)
