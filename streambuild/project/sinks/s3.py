"""`kind: s3`: the rows of each period become one file in a bucket."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

from streambuild.catalog.sinks import PERIOD, Shape
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.interpolation import read_together
from streambuild.project.schema import Invalid, Lazy, Record
from streambuild.project.sinks.base import COMMON_KEYS, BaseSink
from streambuild.project.sources.entry import Entry
from streambuild.sql.ddl import structure
from streambuild.sql.outbox import Pace
from streambuild.sql.quoting import literal
from streambuild.sql.secrets import Reveal

EXTENSIONS = {
    "Parquet": "parquet", "JSONEachRow": "jsonl", "CSV": "csv", "CSVWithNames": "csv", "TSV": "tsv",
    "TSVWithNames": "tsv", "Avro": "avro", "ORC": "orc", "Arrow": "arrow", "Native": "native",
}  # fmt: skip
# Both are required. Without them ClickHouse would search its environment, and ask the cloud, for others.
_CREDENTIALS = ("access_key_id", "secret_access_key")
# A file takes the sender two turns, so it could never catch up with shorter periods.
_SHORTEST_PERIOD = 5
_URL = values.matching(
    r"(https?|s3)://[\w.:\[\]-]+(/[\w./=+!()-]*)?",
    "must be the address of a folder in a bucket",
    "Write it like this: https://my-bucket.s3.eu-west-1.amazonaws.com/sales/. StreamBuild names the files.",
)


def _period(value: Any) -> int:
    if (seconds := values.duration(value)) < _SHORTEST_PERIOD:
        raise Invalid(f"must be at least {_SHORTEST_PERIOD}s", 'Write a duration such as "15m" or "1h".')
    return seconds


@frozen(kw_only=True)
class S3Sink(BaseSink):
    kind = "s3"
    engine = "S3"
    privilege = "S3"
    keys = Record(
        {
            **COMMON_KEYS,
            "url": _URL,
            "format": values.one_of(*EXTENSIONS),
            "every": _period,
            **dict.fromkeys(_CREDENTIALS, Lazy(values.text)),
        },
        required=("name", "model", "url", "every", *_CREDENTIALS),
    )

    url: str
    format: str = "Parquet"
    # In seconds.
    every: int
    secrets: Callable[[], Mapping[str, str]] = field(default=dict, repr=False, compare=False)

    @classmethod
    def convert(cls, entry: Entry, found: dict[str, Any]) -> dict[str, Any]:
        credentials = {key: found.pop(key, None) for key in _CREDENTIALS}
        return found | {"secrets": lambda: read_together(credentials)}

    @property
    def address(self) -> str:
        return f"{self.url.rstrip('/')}/"

    @property
    def guarantee(self) -> str:
        return "each row in exactly one file: a retry overwrites the file of its period"

    @property
    def pace(self) -> Pace:
        return Pace(period=self.every)

    def remote_table(self, shape: Shape, suffix: str, reveal: Reveal) -> str:
        url = f"{self.address}{{_partition_id}}_{suffix}.{EXTENSIONS[self.format]}"
        arguments = (url, *(reveal(self.name, key) for key in _CREDENTIALS), self.format)
        return (
            f"({structure(shape.delivered)})\nENGINE = S3({', '.join(map(literal, arguments))})\n"
            f"PARTITION BY formatDateTime({PERIOD.name}, '%Y%m%dT%H%i%SZ', 'UTC')\n"
            # The sender retries anyway. ClickHouse's own 500 attempts would hide the error from `status`.
            "SETTINGS s3_retry_attempts = 2, "
            # A row group is written from memory.
            f"output_format_parquet_row_group_size_bytes = {64 << 20}"
        )

    def read_secrets(self) -> Mapping[str, str]:
        return {} if self.stands_in else self.secrets()
