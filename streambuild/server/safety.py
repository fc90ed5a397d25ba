"""Refuses requests that do not come from a known person, or from this machine, and from the UI's own pages.

Neither loopback nor a login is enough, because any web page in the user's browser can make use of them.
"""

import ipaddress
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streambuild.server.access import Access, Person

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
    def __init__(self, app: ASGIApp, token: str, access: Access, is_monitored: bool) -> None:
        self.app = app
        self.access = access
        self.token = token
        self.is_monitored = is_monitored

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        refusal = await self._refusal(HTTPConnection(scope))
        await (refusal or self.app)(scope, receive, send_guarded)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        """If there is none, the request's `state.person` is set."""
        path = request.scope["path"]
        is_public = path == "/healthz" or (path == "/metrics" and self.access.has_public_metrics)
        if is_public and self.is_monitored:
            request.state.person = Person(is_operator=False)
            return None
        if objection := self._objection(request.scope["method"], request.headers):
            return PlainTextResponse(objection, 403)
        found = request.state.person = await self.access.identify(request)
        return found if isinstance(found, Response) else None

    def _objection(self, method: str, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        named, origins = _HOST.fullmatch(host), [f"http://{host}"]
        if self.access.has_login:
            # A proxy may end TLS and rewrite the host. No page can forge the browser's own verdict.
            is_vouched_for = headers.get("sec-fetch-site") == "same-origin"
            origins += [f"https://{host}", *headers.getlist("origin") * is_vouched_for]
        elif not (named and is_loopback(named["bracketed"] or named["plain"])):
            return "This server answers only to localhost. From another machine, use an SSH tunnel."
        if headers.get("origin", origins[0]) not in origins:
            return "This request came from another site."
        # Another site may link to a page. Any other request from it, such as an image or a form, is refused.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign and (method != "GET" or headers.get("sec-fetch-dest") != "document"):
            return "This request came from another site."
        given = headers.get(TOKEN_HEADER, "").encode()
        if method not in ("GET", "HEAD") and not secrets.compare_digest(given, self.token.encode()):
            return "This request lacks the page's token. Reload the page, and try again."
        return None
