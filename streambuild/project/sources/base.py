"""The questions that every kind of source answers. The defaults suit a plain table, `raw__<name>`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from streambuild.catalog import Column, Schedule
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.schema import Each, Invalid, Record, Rule
from streambuild.project.sources.entry import Entry
from streambuild.sql import mocks, names
from streambuild.sql.ddl import Ddl
from streambuild.sql.query import RefType

COMMON_KEYS: dict[str, Rule] = {"name": values.plain_name, "kind": values.text}


class Objection(NamedTuple):
    message: str
    hint: str


@frozen(kw_only=True)
class BaseSource(ABC):
    # Its `kind` in a source file, and the keys that it takes there.
    kind: ClassVar[str]
    keys: ClassVar[Record]
    # Whether rows keep arriving and can be replayed. Such a kind derives from BaseStream.
    is_stream: ClassVar[bool] = False

    name: str
    file: str
    line: int

    @classmethod
    @abstractmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        """Makes the source from the valid keys of an entry. Any mistake is reported on the entry."""

    @property
    @abstractmethod
    def origin(self) -> str:
        """What the source reads, such as a topic or a path."""

    @abstractmethod
    def manifest(self, database: str | None) -> dict[str, Any]:
        """The source's fields in the manifest, other than its kind, file and origin."""

    @abstractmethod
    def listing(self, ddl: Ddl) -> str:
        """Readable DDL, as a first build sends it, but without marks and secrets."""

    @property
    def relation(self) -> str:
        """The table that holds its rows."""
        return names.raw(self.name)

    @property
    def alias(self) -> str:
        """The name that qualifies its columns in a query that gives it no other."""
        return self.relation

    @property
    def stream(self) -> str:
        """The table that its models' materialized views read from."""
        return self.relation

    @property
    def known_columns(self) -> Sequence[Column]:
        """The source's columns. Empty if only the warehouse knows them."""
        return ()

    @property
    def replay_columns(self) -> frozenset[str]:
        """The replay columns, such as `_replay_timestamp`, that a model can read from the source."""
        return frozenset()

    @property
    def time_column(self) -> str:
        """The column in which a model passes the replay time on."""
        return "_replay_timestamp"

    @property
    def refresh_schedule(self) -> Schedule | None:
        """The schedule on which its models run their whole query. None if they run on each insert."""
        return None

    @property
    def project_files(self) -> tuple[Path, ...]:
        """The files in the project that hold the source's rows or its schema."""
        return ()

    @property
    def readable(self) -> str | None:
        """SQL for the rows that models get, if its table also keeps messages that could not be read."""
        return None

    def readable_rows(self, table: str) -> str:
        """SQL for the rows of `table` that models get. `table` has the columns of its own."""
        return table

    def listed_rows(self, ddl: Ddl, *, drives: bool) -> str:
        """The SQL that stands for the source in the readable DDL of a model."""
        return self.readable_rows(ddl.name(self.relation))

    def mocked_rows(self, rows: str, given: Sequence[str] | None) -> str:
        """Gives a test's mock the columns of the source. `given` names the mock's own columns, if known."""
        return mocks.with_columns(rows, self.known_columns)

    def read_secrets(self) -> Mapping[str, str]:
        """Reads the source's secrets from the environment.

        Call it only to connect. Raises StreamBuildError.
        """
        return {}

    def in_sandbox(self, broker: str, registry: str = "") -> Self:
        return self

    def objection_to_table(self, ref_type: RefType | None, virtual_pipeline: str | None) -> Objection | None:
        """Why a streaming model cannot read the source in this way. No `ref_type` means as its driver."""
        return None

    def objection_to_pipeline(self, virtual_pipeline: str | None) -> Objection | None:
        """Why no table or dictionary of that pipeline can read the source. None stands for a direct one."""
        return None

    def objection_to_joining(self, model: str, *, merged: bool) -> Objection | None:
        """Why a streaming model cannot join `model`, which this source drives.

        `merged` says whether the read sees each key only once.
        """
        return None

    def objection_to_audit(self) -> Objection | None:
        return None


@frozen
class Freshness:
    """Limits on the time since the last arrival, in seconds."""

    warn_after: int | None = None
    error_after: int | None = None


def _freshness(**limits: int) -> dict[str, int]:
    if limits.get("warn_after", 0) > limits.get("error_after", float("inf")):
        raise Invalid("has `warn_after` longer than `error_after`", "Swap them, or shorten `warn_after`.")
    return limits


FRESHNESS = Record({"warn_after": values.duration, "error_after": values.duration}, (), _freshness)

IDENTIFIERS = Each(values.expression, key=values.plain_name)


def read_freshness(entry: Entry, found: Mapping[str, Any]) -> Freshness:
    own = found.get("freshness", {})
    merged = Freshness(**entry.configuration.table("defaults", "freshness") | own)
    # An inherited limit gives way where it contradicts the source's own.
    crossed = merged.error_after is not None and (merged.warn_after or 0) > merged.error_after
    return Freshness(**own) if crossed else merged


@frozen(kw_only=True)
class BaseStream(BaseSource):
    is_stream = True

    # The `mode` of its `replay_boundary`.
    mode: str
    freshness: Freshness = Freshness()
    # For `erase`: the name of a column in the models, to SQL that gives its value for a row of the source.
    identifiers: Mapping[str, str] = field(default_factory=dict)

    @abstractmethod
    def replay_seconds(self, mode: str | None = None) -> str:
        """SQL for a stored row's replay time in seconds since 1970, in its own mode unless given one."""

    @property
    @abstractmethod
    def arrival_order(self) -> tuple[str, ...]:
        """Columns that sort its table by arrival. The first, if there is any, is a time."""

    @property
    @abstractmethod
    def stored_times(self) -> frozenset[str]:
        """The time columns that its table must have."""
