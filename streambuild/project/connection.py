"""Works out, on connect, the address and credentials of each shard."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project import values
from streambuild.project.interpolation import read_together
from streambuild.project.schema import Invalid, Lazy, Rule
from streambuild.project.settings import Connection, Overrides

HOST = values.matching(
    r"[\w.-]+|\[?[0-9A-Fa-f]*(:[0-9A-Fa-f.]*){2,7}\]?",
    "must be a host name or address alone",
    "Leave out the scheme, user, port and path: each has a key of its own.",
)
_OVERRIDABLE = {"host": HOST, "port": values.port, "username": values.text, "password": values.verbatim}
CONNECTION: dict[str, Rule] = {
    **{key: Lazy(convert) for key, convert in _OVERRIDABLE.items()},
    "secure": Lazy(values.flag),
    "verify": Lazy(values.flag),
    "ca_cert": Lazy(values.text),
    "settings": values.SERVER_SETTINGS,
}


def read_connections(
    root: Path, target: str, shards: Sequence[Mapping[str, Any]], overrides: Overrides
) -> tuple[Connection, ...]:
    """One connection for each shard.

    `shards` has the files' values, which the environment and flags override.
    """
    above = _above_files(overrides)
    layered = [{**shard, **above} for shard in shards]
    read = read_together({(n, key): value for n, shard in enumerate(layered) for key, value in shard.items()})
    connections = tuple(
        _connection(root, target, {key: read[n, key] for key in shard}) for n, shard in enumerate(layered)
    )
    addresses = [connection.address for connection in connections]
    if repeated := next((address for address in addresses if addresses.count(address) > 1), None):
        raise StreamBuildError(
            f"Two shards of target `{target}` have the address {repeated}.",
            "Give each its own host or port. --host, --port and their environment variables set every shard.",
        )
    return connections


def _above_files(overrides: Overrides) -> dict[str, Any]:
    found = {}
    for key, convert in _OVERRIDABLE.items():
        origin, value = f"--{key}", getattr(overrides, key)
        if value is None:
            origin = f"STREAMBUILD_CLICKHOUSE_{key.upper()}"
            value = os.environ.get(origin)
        if value is None or (value == "" and key != "password"):
            continue
        try:
            found[key] = convert(value)
        except Invalid as invalid:
            raise StreamBuildError(f"{origin} {invalid.message}.", invalid.hint) from None
    return found


def _connection(root: Path, target: str, keys: dict[str, Any]) -> Connection:
    if "host" not in keys:
        raise StreamBuildError(
            f"Target `{target}` names no ClickHouse host.",
            f"Set `host` under [targets.{target}.connection], pass --host, or try it with --sandbox.",
        )
    # `ca_cert` implies TLS, because whoever sets it does not expect the password to travel unencrypted.
    keys.setdefault("secure", "ca_cert" in keys)
    keys.setdefault("port", 8443 if keys["secure"] else 8123)
    if "ca_cert" in keys:
        keys["ca_cert"] = os.path.join(root, os.path.expanduser(keys["ca_cert"]))
        if not os.path.isfile(keys["ca_cert"]):
            hint = "A relative path starts at the project's folder."
            raise StreamBuildError(f"`connection.ca_cert` names no file: {keys['ca_cert']}.", hint)
    return Connection(**keys)
