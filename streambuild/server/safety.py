"""Refuses requests that do not come from this machine and from the UI's own pages.

Listening on loopback is not enough, because any web page in the user's browser can send requests there.
"""

import ipaddress
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_HEADER = "x-streambuild-token"
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
# Any port will do, since a tunnel may use another one.
_HOST = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:]+)\]|(?P<plain>[a-z0-9.]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Judges the host by its spelling, not by DNS, because anyone can point a name at loopback."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        objection = self._objection(scope["method"], Headers(scope=scope))
        app = PlainTextResponse(objection, 403) if objection else self.app
        await app(scope, receive, send_guarded)

    def _objection(self, method: str, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        named = _HOST.fullmatch(host)
        if not (named and is_loopback(named["bracketed"] or named["plain"])):
            return "This server answers only to localhost. From another machine, use an SSH tunnel."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This request came from another site."
        # Another site may link to a page. Any other request from it, such as an image or a form, is refused.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign and (method != "GET" or headers.get("sec-fetch-dest") != "document"):
            return "This request came from another site."
        given = headers.get(TOKEN_HEADER, "").encode()
        if method not in ("GET", "HEAD") and not secrets.compare_digest(given, self.token.encode()):
            return "This request lacks the page's token. Reload the page, and try again."
        return None
