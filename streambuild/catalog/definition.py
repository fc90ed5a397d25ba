"""What a model's mark records of the build that made its table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streambuild.catalog.shapes import Column, Storage


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A model as it was built."""

    pipeline: str
    # The name that readers use.
    relation: str
    fingerprint: str
    query: str
    columns: tuple[Column, ...]
    # None for a view.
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
    rows: int = 0
    # A digest of the server's own spelling, which shows changes made by hand.
    seal: str = ""
