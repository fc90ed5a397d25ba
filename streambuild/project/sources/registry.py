"""`schema_registry`: where the schemas of a topic's messages are kept."""

import re
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any
from urllib.parse import quote

from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.interpolation import read_now, read_together
from streambuild.project.schema import Invalid, Lazy, Record
from streambuild.project.sources.entry import Entry

# The setting through which ClickHouse finds the registry. With credentials, it is a secret.
URL_SETTING = "format_avro_schema_registry_url"


def registry_url(value: Any) -> str:
    url = values.text(value)
    if "@" in url:
        raise Invalid("holds credentials", "Give them as `username` and `password`, which are kept secret.")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?", url):
        raise Invalid("must be an HTTP address", "Write it as https://host:port.")
    return url.rstrip("/")


REGISTRY = Record(
    {"url": Lazy(registry_url), "username": Lazy(values.verbatim), "password": Lazy(values.verbatim)},
    ("url",),
)


@frozen
class SchemaRegistry:
    url: str
    has_login: bool = False
    # Gives `username` and `password`. It reads the environment, so it is called only on connect.
    login: Callable[[], Mapping[str, str]] = field(default=dict, repr=False, compare=False)

    def secrets(self) -> dict[str, str]:
        """The address with its credentials, and the password as it might show in an error."""
        if not self.has_login:
            return {}
        login = self.login()
        user, password = (quote(login[key], safe="") for key in ("username", "password"))
        scheme, _, address = self.url.partition("://")
        return {
            URL_SETTING: f"{scheme}://{user}:{password}@{address}",
            "schema_registry.password": login["password"],
            "schema_registry.quoted_password": password,
        }


def read_registry(entry: Entry, found: Mapping[str, Any]) -> SchemaRegistry:
    login = {key: value for key, value in found.items() if key != "url"}
    if len(login) == 1:
        hint = "Give both `username` and `password`, or neither."
        entry.refuse(("schema_registry",), "has half a login", hint)
    # The sandbox puts its own registry in place of this one.
    url = read_now(found["url"], may_be_missing=entry.configuration.settings.sandbox) or "http://sandbox"
    return SchemaRegistry(url, bool(login), lambda: read_together(login))
