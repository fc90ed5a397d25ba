"""The header of a model that describes an existing table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from streambuild.catalog import Column, Storage


def table_header(
    columns: Sequence[Column], storage: Storage, comments: Mapping[str, str], outputs: Collection[str]
) -> dict[str, Any]:
    """`outputs` names the columns that the model's query gives."""
    keys = {
        "default": storage.defaults,
        "materialized": storage.materialized,
        "alias": storage.aliases,
        "codec": storage.codecs,
        "ttl": storage.column_ttls,
        "description": comments,
    }
    last_output = max(at for at, column in enumerate(columns) if column.name in outputs)
    described: dict[str, dict[str, Any]] = {}
    for at, column in enumerate(columns):
        about: dict[str, Any] = {} if column.name in outputs else {"type": column.type}
        about |= {"position": at + 1} if about and at < last_output else {}
        about |= {key: given[column.name] for key, given in keys.items() if column.name in given}
        described |= {column.name: about} if about else {}
    return {
        "engine": storage.engine if "(" in storage.engine else f"{storage.engine}()",
        **({"order_by": storage.order_by} if storage.family.endswith("MergeTree") else {}),
        "primary_key": storage.primary_key,
        "partition_by": storage.partition_by,
        "sample_by": storage.sample_by,
        "ttl": storage.ttl,
        "settings": storage.settings,
        "indexes": storage.indexes,
        "projections": storage.projections,
        "columns": described,
    }
