"""What a mark says beyond its role. Every field has a default, so that older marks can lack it."""

from collections.abc import Mapping
from dataclasses import field

from streambuild.catalog.shapes import Column
from streambuild.frozen import frozen


@frozen(kw_only=True)
class Details:
    """Each subclass belongs to one role; `marks.py` pairs them."""


@frozen(kw_only=True)
class ConsumerDetails(Details):
    """Of a Kafka table."""

    # A one-way digest of the secret settings, which shows a rotation.
    secrets: str = ""
    secret_keys: tuple[str, ...] = ()


@frozen(kw_only=True)
class LandingDetails(Details):
    """Where a landing table's rows came from, in case its Kafka table is lost."""

    kafka_broker_list: str = ""
    kafka_topic_list: str = ""
    kafka_group_name: str = ""
    kafka_format: str = ""
    # The typed columns, each a name and a type as it was written.
    columns: tuple[tuple[str, str], ...] = ()


@frozen(kw_only=True)
class IngestDetails(Details):
    """Of the view that lands a Kafka table's messages."""

    checks_json: bool = False
    # While the source is paused, a plain view stands in for the ingest view and keeps its query here.
    paused_query: str = ""
    # The seek that paused it has yet to resume it.
    paused_by_seek: bool = False


@frozen(kw_only=True)
class ProgressDetails(Details):
    """Which offsets a Kafka source has read. Only a source whose group StreamBuild has moved has this."""

    # Each a topic, a partition, a first offset, and the offset after the last.
    read: tuple[tuple[str, int, int, int], ...] = ()
    # The topic, partition and offset from which it has been reading since. None in the middle of a seek.
    began: tuple[tuple[str, int, int], ...] | None = ()
    # No message in `read` has a later timestamp. In milliseconds since 1970.
    sent_until: int = 0


@frozen(kw_only=True)
class RemovalDetails(Details):
    """What `erase` and `source seek` have removed from a source."""

    # For each model, the most that its tables still hold because of those rows, such as {"row": 3}.
    residue: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # The UUIDs of those tables.
    tables: tuple[str, ...] = ()
    # For an adopted table: SQL for the hashes that the record holds, each with the columns that it reads.
    keys: tuple[tuple[str, tuple[str, ...]], ...] = ()


@frozen(kw_only=True)
class StreamDetails(Details):
    """Of the Null table through which models read an adopted table."""

    table_name: str = ""
    table_uuid: str = ""
    roles: Mapping[str, str] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    # Names an unbroken life of the relay. Models built in an earlier one may have missed rows.
    generation: str = ""


@frozen(kw_only=True)
class TallyDetails(Details):
    mode: str = ""
    # It also counts the rows that the source held before the tally was made.
    complete: bool = False


@frozen(kw_only=True)
class FileDetails(Details):
    digest: str = ""
    # Each a name and a type.
    columns: tuple[tuple[str, ...], ...] = ()

    @property
    def loaded(self) -> list[Column]:
        return [Column(*column) for column in self.columns]


@frozen(kw_only=True)
class PostgresDetails(Details):
    address: str = ""
    secrets: str = ""


@frozen(kw_only=True)
class FeedDetails(Details):
    """Of the materialized view that fills a model's table."""

    target: str = ""
    reads: tuple[str, ...] = ()


@frozen(kw_only=True)
class EntriesDetails(Details):
    """Of the view that a dictionary loads from."""

    dictionary: str = ""


@frozen(kw_only=True)
class StableDetails(Details):
    """Of the view through which readers see a virtual model."""

    target: str = ""
    # The run that pointed it there.
    run: str = ""


@frozen(kw_only=True)
class DistributedDetails(Details):
    cluster: str = ""
    fingerprint: str = ""


@frozen(kw_only=True)
class Deployment(Details):
    """One whole state of the virtual pipelines."""

    id: str = ""
    created_at: int = 0
    # Model to its physical relation, shared ones included.
    members: Mapping[str, str] = field(default_factory=dict)
    # The models that it staged or removed, to the relation that was active then ("" for none).
    replaces: Mapping[str, str] = field(default_factory=dict)
    # Model to the rows of its source that the replaced table reflected and the staged one does not.
    lost: Mapping[str, int] = field(default_factory=dict)
    # The relations of direct models that it takes over, to their identities. Promoting it drops them.
    moves: Mapping[str, str] = field(default_factory=dict)
    # Rises with each promotion or rollback; the highest is active. 0 if it was never published.
    promotion: int = 0
    promoted_at: int | None = None


@frozen(kw_only=True)
class LockDetails(Details):
    command: str = "?"
    user: str = "?"
    host: str = "?"
    pid: int = 0
    # Process ids can be compared only where this is the same.
    machine: str = ""


@frozen(kw_only=True)
class CatchDetails(Details):
    """Of the table that catches an adopted table's rows during a hold."""

    # The run whose work names the hold uses.
    caught_by: str = ""
