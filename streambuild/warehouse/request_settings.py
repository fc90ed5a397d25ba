"""Decides which ClickHouse settings go with each request."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from streambuild.errors import StreamBuildError
from streambuild.project.settings import Connection
from streambuild.sql.quoting import Scalar
from streambuild.warehouse import inherited

Settings: TypeAlias = Mapping[str, Scalar]

_QUOTED_NUMBERS = "output_format_json_quote_64bit_integers"
# Sent only where the server lists them and lets this user change them.
_ALWAYS: Settings = {
    "max_query_size": 1 << 26,
    "max_ast_elements": 1 << 22,
    "flatten_nested": 0,
    "cancel_http_readonly_queries_on_client_close": 1,
    _QUOTED_NUMBERS: 0,
}
# Progress reports keep a long statement's connection busy. `connection.settings` may override these.
_PROGRESS: Settings = {"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 20_000}
# For times that a person has typed, which older servers would refuse. A replay must not have it.
_LENIENT = {"date_time_input_format": "best_effort"}
_WRITING: Settings = {
    "async_insert": 0,
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "insert_null_as_default": 0,
    # A kept row keeps its value in a MATERIALIZED column, which may have come from `now()`.
    "insert_allow_materialized_columns": 1,
    "max_partitions_per_insert_block": 0,
    # A plan checks dependents and sizes beforehand, so the server must not refuse halfway through a run.
    "check_table_dependencies": 0,
    "check_referential_table_dependencies": 0,
    "max_table_size_to_drop": 0,
    "max_partition_size_to_drop": 0,
}


class Setting(NamedTuple):
    """As the user's profile has it."""

    value: str
    is_fixed: bool
    built_in: str


class RequestSettings:
    def __init__(self, connection: Connection, known: Mapping[str, Setting]) -> None:
        self._connection = connection
        self._known = known
        progress = {name: connection.settings.get(name, usual) for name, usual in _PROGRESS.items()}
        self._own = {**_ALWAYS, **progress}
        # The user's own values of the settings in which a live view differs. They apply to queries that the
        # user wrote, but not to replays.
        self.personal: dict[str, Scalar] = {}
        self._require_plain_numbers()

    def value(self, name: str) -> str | None:
        """For this connection and user. None if the server does not know the setting."""
        known, asked = self._known.get(name), self._connection.settings.get(name)
        if known is None or asked is None:
            return known and known.value
        return str(int(asked) if isinstance(asked, bool) else asked)

    def changeable(self, values: Mapping[str, str]) -> dict[str, str]:
        """The settings in `values` that differ from this connection's, and that the user may change."""
        return {
            name: value
            for name, value in values.items()
            if self._may_change(name) and self.value(name) != value
        }

    @property
    def lenient(self) -> dict[str, str]:
        """For SQL of the user's that no live view runs. A value that the user has chosen stands."""
        return {
            name: value
            for name, value in self.changeable(_LENIENT).items()
            if name not in self._connection.settings and self.value(name) == self._known[name].built_in
        }

    def for_request(self, asked: Settings | None, *, writes: bool) -> dict[str, Scalar]:
        own = {**self._own, **(_WRITING if writes else {})}
        settings = {name: value for name, value in self._connection.settings.items() if name not in _PROGRESS}
        settings |= {name: value for name, value in own.items() if self._may_change(name)}
        settings |= asked or {}
        if "readonly" in self._known and self._known["readonly"].value != "0":
            # The server refuses to change `readonly` for a user who is already read-only.
            settings.pop("readonly", None)
        return settings

    def add(self, settings: Settings) -> None:
        """Sends them with every request, where the user may change them."""
        self._own |= settings

    def set_aside_inherited(self, elements: list[dict[str, Any]]) -> None:
        """`elements` are the rows of `inherited.PROFILE_ELEMENTS`."""
        asked = self._connection.settings
        users_values = {name: setting.value for name, setting in self._known.items()}
        built_in = {name: setting.built_in for name, setting in self._known.items()}
        live = self.changeable(inherited.live_values(asked, users_values, built_in, elements))
        own_values = {name: self.value(name) or "" for name in live if name not in self._own}
        self.personal = {**self.lenient, **own_values}
        self._own = {**live, **self._own}

    def require_whole_results(self) -> None:
        """Refuses a user whose profile fixes a setting with which a replay could leave out rows."""
        for name, value in inherited.WHOLE_RESULTS.items():
            if name not in self._own and (fixed := self.value(name)) not in (None, value):
                raise StreamBuildError(
                    f"The profile of `{self._connection.username}` fixes {name} at {fixed}, "
                    "with which a replay could leave out rows.",
                    f"Set it to {value or 'nothing'}, or let this user change it.",
                )

    def _require_plain_numbers(self) -> None:
        """Older servers quote large integers unless told not to, and a count of "0" would be true."""
        quoting = self._known.get(_QUOTED_NUMBERS)
        if quoting and quoting.is_fixed and quoting.value != "0":
            raise StreamBuildError(
                f"The user `{self._connection.username}` may not change the setting {_QUOTED_NUMBERS}.",
                "Set it to 0 in the user's profile. For a user who only reads, set `readonly = 2`, not 1.",
            )

    def _may_change(self, name: str) -> bool:
        return name in self._known and not self._known[name].is_fixed
