"""`kind: stream_table`: somebody else's table, which StreamBuild reads and never alters."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from streambuild.frozen import frozen
from streambuild.project.schema import Record, Rule, listing
from streambuild.project.sources.base import COMMON_KEYS, FRESHNESS, IDENTIFIERS, BaseStream, read_freshness
from streambuild.project.sources.entry import Entry
from streambuild.project.values import matching, one_of, text
from streambuild.sql import landing, mocks, names
from streambuild.sql.ddl import Ddl
from streambuild.sql.quoting import identifier

_ROLES_BY_MODE = {
    "offsets": ("_replay_partition", "_replay_offset", "_replay_timestamp"),
    "timestamp": ("_replay_timestamp",),
    "cursor": ("_replay_cursor", "_replay_timestamp"),
    "none": (),
}
_ROLES: Rule = {role: text for roles in _ROLES_BY_MODE.values() for role in roles}


@frozen(kw_only=True)
class AdoptedSource(BaseStream):
    kind = "stream_table"
    keys = Record(
        {
            **COMMON_KEYS,
            "table_name": matching(
                r"[^\s.`\"']+",
                "must be a bare table name",
                "Leave out quotes. For a table in another database than the target's, add `database`.",
            ),
            "database": matching(r"[^`]+", "must be a bare database name", "Leave out the quotes."),
            "replay_boundary": Record({"mode": one_of(*_ROLES_BY_MODE), "columns": _ROLES}, ("mode",)),
            "freshness": FRESHNESS,
            "identifiers": IDENTIFIERS,
        },
        required=("name", "table_name", "replay_boundary"),
    )

    table_name: str
    # None for the target's own.
    database: str | None = None
    # Maps each role, such as `_replay_offset`, to the table's own column.
    roles: Mapping[str, str]

    @classmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        boundary = found.get("replay_boundary", {})
        roles = boundary.get("columns", {})
        if missing := [role for role in _ROLES_BY_MODE.get(boundary.get("mode"), ()) if role not in roles]:
            message = f"needs {listing(missing, 'and')} in `{boundary['mode']}` mode"
            entry.refuse(("replay_boundary", "columns"), message, "Map each role to a column of the table.")
        if entry.failures:
            return None
        database = found.get("database")
        return cls(
            **entry.declared,
            table_name=found["table_name"],
            database=None if database == entry.configuration.settings.database else database,
            mode=boundary["mode"],
            roles=roles,
            freshness=read_freshness(entry, found),
            identifiers=found.get("identifiers", {}),
        )

    @property
    def origin(self) -> str:
        return f"{self.database}.{self.table_name}" if self.database else self.table_name

    def manifest(self, database: str | None) -> dict[str, Any]:
        return {"replay_boundary": self.mode, "roles": dict(self.roles)}

    def listing(self, ddl: Ddl) -> str:
        return (
            f"-- {self.origin!r} is adopted and never altered. "
            "A build passes the columns that models read\n"
            f"-- through {names.feed(self.name)} into {self.stream}.\n"
        )

    @property
    def relation(self) -> str:
        return names.elsewhere(self.database, self.table_name) if self.database else self.table_name

    @property
    def alias(self) -> str:
        return self.table_name

    @property
    def stream(self) -> str:
        return names.stream(self.name)

    @property
    def replay_columns(self) -> frozenset[str]:
        return frozenset(self.roles)

    def listed_rows(self, ddl: Ddl, *, drives: bool) -> str:
        roles = "".join(f", {identifier(column)} AS {role}" for role, column in self.roles.items())
        return f"(SELECT *{roles} FROM {ddl.name(self.stream if drives else self.relation)})"

    def mocked_rows(self, rows: str, given: Sequence[str] | None) -> str:
        return mocks.with_both_names(rows, self.roles, given or ())

    def replay_seconds(self, mode: str | None = None) -> str:
        return landing.column_seconds(self.arrival_order[0]) if self.arrival_order else "toInt64(0)"

    @property
    def arrival_order(self) -> tuple[str, ...]:
        return (self.roles["_replay_timestamp"],) if "_replay_timestamp" in self.roles else ()

    @property
    def stored_times(self) -> frozenset[str]:
        return frozenset(self.arrival_order)
