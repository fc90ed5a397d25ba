"""Who sent a request, and whether they are an operator or only a viewer."""

import asyncio
import base64
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response

from streambuild.errors import StreamBuildError
from streambuild.server.passwords import PasswordFile

EVERYONE = "*"
_CHALLENGE = {"www-authenticate": 'Basic realm="StreamBuild", charset="UTF-8"'}


@dataclass(frozen=True)
class Person:
    # None where there is no login.
    name: str | None = None
    # An operator may write, and may see messages and rows.
    is_operator: bool = True


@dataclass
class Access:
    operators: frozenset[str] = frozenset()
    passwords: PasswordFile | None = None
    # The header in which a proxy names the person, and the addresses from which that is believed.
    user_header: str | None = None
    proxies: Sequence[IPv4Network | IPv6Network] = ()
    has_public_metrics: bool = False
    # One password is checked at a time, so that guessing can take only one core.
    _checking: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def has_login(self) -> bool:
        return bool(self.passwords or self.user_header)

    async def identify(self, request: HTTPConnection) -> Person | Response:
        """The person, or the answer that turns the request away."""
        if not self.has_login:
            return Person()
        try:
            name = self._named_by_proxy(request) or await self._logged_in(request)
        except StreamBuildError as error:
            logging.getLogger(__name__).error("%s", error)
            return PlainTextResponse("The password file cannot be used. The server's log says why.", 503)
        if name:
            return Person(name, not self.operators.isdisjoint((name, EVERYONE)))
        if self.passwords:
            return PlainTextResponse("Log in with your name and password.", 401, _CHALLENGE)
        return PlainTextResponse(
            "This request must come through the trusted proxy, which names its user.", 403
        )

    def _named_by_proxy(self, request: HTTPConnection) -> str | None:
        if not (self.user_header and request.client):
            return None
        peer, named = ip_address(request.client.host), request.headers.getlist(self.user_header)
        # A second header is the client's own, which a proxy has added to and not replaced.
        if len(named) != 1 or not any(peer in network for network in self.proxies):
            return None
        return named[0].encode("latin-1").decode(errors="replace").strip()

    async def _logged_in(self, request: HTTPConnection) -> str | None:
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        if not self.passwords or scheme.lower() != "basic":
            return None
        try:
            typed, _, password = base64.b64decode(encoded).partition(b":")
            name = typed.decode()
        except ValueError:
            return None
        if self.passwords.remembers(name, password):
            return name
        async with self._checking:
            # A page's requests come together, so one before this may just have been accepted.
            is_known = self.passwords.remembers(name, password)
            return (
                name if is_known or await asyncio.to_thread(self.passwords.accepts, name, password) else None
            )
