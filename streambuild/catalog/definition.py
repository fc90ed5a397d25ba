"""What a model's mark records of the build that made its table."""

from collections.abc import Mapping
from dataclasses import field

from streambuild.catalog.shapes import Column, Dictionary, ModelKind, Schedule, Storage
from streambuild.catalog.spans import Span
from streambuild.frozen import frozen


@frozen(kw_only=True)
class Kept:
    """What a table remembers of the rows that it took over."""

    # The column that the spans refer to.
    time_column: str | None = None
    # Where the present SQL wrote every row. None is everywhere.
    current: tuple[Span, ...] | None = None
    # Where its rows did not come from the table before it. None if all did.
    computed: Span | None = None
    # Until it went live, the table before it got the same new rows.
    stays_alike: bool = False
    # The last few queries that wrote the other rows.
    earlier_queries: tuple[str, ...] = ()

    def describe(self) -> str:
        """Such as "where day is from 2026-03-01 00:00:00 UTC on"."""
        return f"where {self.time_column} is {' or '.join(map(str, self.current or ()))}"


@frozen(kw_only=True)
class Definition:
    """A model as it was built."""

    pipeline: str
    # The name that readers use.
    relation: str
    # The model's, and then its schedule if it has one.
    fingerprint: str
    query: str
    columns: tuple[Column, ...]
    # None for a view or a dictionary.
    storage: Storage | None
    driving: str | None
    source: str | None
    passed_times: tuple[str, ...]
    # Logical name of each input to the relation that is read for it.
    reads: Mapping[str, str]
    # File source to the digest of the content that history was joined to.
    lookups: Mapping[str, str] = field(default_factory=dict)
    protection: Mapping[str, str] | None = None
    built_at: int = 0
    # The table keeps every row that the query emitted, so a child can be replayed from it.
    anchor: bool = False
    windowed: bool = False
    # Older rows were not replayed with this query: they were left out, or copied from the table before.
    since: int | None = None
    # Rows that had reached the source but were not replayed.
    skipped: int = 0
    # Of those, the ones from `since` on.
    skipped_since: int = 0
    # Of the skipped rows, the ones that were only a second arrival of a row that was replayed.
    repeats: int = 0
    # For a model that an adopted source drives: the generation of the relay that has fed it.
    gate: str | None = None
    # Why the table is known to lack rows.
    gap: str | None = None
    # What its build did with the rows of the table before it.
    history: str = "replay"
    # Set if it took rows over from the table before it.
    kept: Kept | None = None
    # It holds rows that its SQL would not give from its source, so a child must be filled from it.
    beyond_source: bool = False
    # It was filled from a parent that merges or expires its rows, and not from what that parent was fed.
    from_merged_rows: bool = False
    # Column to its `backfill` or `renamed_from`, as SQL. One that is listed here is not applied again.
    backfills: Mapping[str, str] = field(default_factory=dict)
    # Column to its comment. None for a table from before comments were written.
    comments: Mapping[str, str] | None = None
    rows: int = 0
    # A digest of the server's own spelling, which shows changes made by hand.
    seal: str = ""
    dictionary: Dictionary | None = None
    # The view that a dictionary loads from.
    entries: str | None = None

    @property
    def kind(self) -> ModelKind:
        return "table" if self.storage else "dictionary" if self.dictionary else "view"

    @property
    def schedule(self) -> Schedule | None:
        written = self.fingerprint.partition(" EVERY ")[2]
        return Schedule(written.removesuffix(" APPEND"), written.endswith(" APPEND")) if written else None
