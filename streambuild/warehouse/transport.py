"""Sends requests to ClickHouse's HTTP port, and says why none was answered.

The official driver is not used. It adds settings that change what a replay writes, and is slow to import.
"""

import http.client
import logging
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlencode
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3.exceptions import HTTPError, InsecureRequestWarning, ProtocolError

from streambuild import __version__
from streambuild.project.settings import Connection
from streambuild.sql.quoting import Scalar
from streambuild.warehouse.failures import Unreachable, unreachable

# Each progress report is a header, and a replay may send thousands. Python allows 100.
vars(http.client)["_MAXHEADERS"] = 100_000
# Its warnings repeat an error that is raised, or a choice that the user has made.
logging.getLogger("urllib3").setLevel(logging.ERROR)
urllib3.disable_warnings(InsecureRequestWarning)

_PROGRESS_HEADER = "x-clickhouse-progress"
# A request is sent again only if it never left.
_RETRIES = urllib3.Retry(total=None, connect=1, read=False, other=0, redirect=False)
# A server that vanishes during a long statement is noticed within minutes.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, vars(socket)[name], n) for name, n in _KEEP_ALIVE.items() if name in vars(socket)),
]


class ErrorAnswer(Exception):
    """Holds the text with which the server refused a request."""


class Transport:
    """Safe to share between threads."""

    def __init__(self, connection: Connection, read_timeout: int) -> None:
        self._connection = connection
        self._has_answered = False
        login = f"{connection.username}:{connection.password}"
        self._headers = {
            **(
                urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
                if connection.username
                else {}
            ),
            "User-Agent": f"streambuild/{__version__}",
            # Asks ClickHouse Cloud for one replica, since KILL QUERY and the system tables see only one.
            "X-ClickHouse-Replica-Tag": "streambuild",
        }
        host = connection.host.strip("[]")
        address = f"{f'[{host}]' if ':' in host else host}:{connection.port}"
        url = f"{'https' if connection.secure else 'http'}://{address}/"
        options: dict[str, Any] = {
            "maxsize": 8,
            "timeout": urllib3.Timeout(connect=3, read=read_timeout),
            "socket_options": _SOCKET_OPTIONS,
            "cert_reqs": "CERT_REQUIRED" if connection.verify else "CERT_NONE",
            "ca_certs": connection.ca_cert,
        }
        self._proxy = _proxy_for(connection, address)
        self._url = url if self._proxy else "/"
        with self._explaining():
            self._pool = (
                urllib3.ProxyManager(self._proxy, proxy_headers=_proxy_login(self._proxy), **options)
                if self._proxy
                else urllib3.PoolManager(**options).connection_from_url(url)
            )

    def read(self, sql: str, parameters: Mapping[str, Scalar]) -> bytes:
        """Asks a second time if the connection breaks, as when the server closes an idle one."""
        with self._explaining():
            try:
                return self._post(sql.encode(), parameters).data
            except ProtocolError:
                return self._post(sql.encode(), parameters).data

    def write(
        self, body: bytes | Iterable[bytes], parameters: Mapping[str, Scalar]
    ) -> urllib3.BaseHTTPResponse:
        """Never sends twice."""
        with self._explaining():
            return self._post(body, parameters)

    @contextmanager
    def stream(self, sql: str, parameters: Mapping[str, Scalar]) -> Iterator[Iterator[bytes]]:
        def chunks() -> Iterator[bytes]:
            with self._explaining():
                yield from response.stream(1 << 20)

        with self._explaining():
            response = self._post(sql.encode(), parameters, is_streamed=True)
        with response:
            yield chunks()

    def _post(
        self, body: bytes | Iterable[bytes], parameters: Mapping[str, Scalar], is_streamed: bool = False
    ) -> urllib3.BaseHTTPResponse:
        query = urlencode({name: int(it) if isinstance(it, bool) else it for name, it in parameters.items()})
        response = self._pool.urlopen(
            "POST",
            f"{self._url}?{query}",
            body=body,
            headers=self._headers,
            retries=_RETRIES,
            redirect=False,
            preload_content=not is_streamed,
        )
        # After a progress report has gone out, the status can no longer tell of a failure.
        has_failed = "X-ClickHouse-Exception-Code" in response.headers
        if has_failed or response.status >= 300:
            address, text = self._connection.address, response.data.decode(errors="backslashreplace").strip()
            if has_failed or "Exception: " in text:
                raise ErrorAnswer(text)
            if response.status >= 500 or response.status == 429:
                raise Unreachable(
                    f"No answer from ClickHouse at {address}: HTTP status {response.status}.",
                    "Check the server, and the proxy or load balancer in front of it.",
                )
            raise ErrorAnswer(f"{address} answered with HTTP status {response.status}: {text[:500]}")
        # Python takes a connection that breaks between two progress reports for a whole answer.
        if all(name.lower() == _PROGRESS_HEADER for name in response.headers):
            response.close()
            raise ProtocolError("The answer ended within its headers.")
        self._has_answered = True
        return response

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except HTTPError as error:
            if self._proxy and re.search("Proxy|LocationParse", repr(error)):
                raise Unreachable(
                    f"ClickHouse at {self._connection.address} cannot be reached through the proxy.",
                    "`http_proxy` or `https_proxy` must name a running HTTP proxy. "
                    "To go without it, add the host to `no_proxy`.",
                ) from None
            raise unreachable(str(error), self._connection, self._has_answered) from None


def _proxy_for(connection: Connection, address: str) -> str | None:
    proxies = getproxies_environment()
    if re.match(r"localhost:|127\.|\[::1\]", address) or proxy_bypass_environment(address, proxies):
        return None
    scheme = "https" if connection.secure and "https" in proxies else "http"
    # A server with a certificate from a private authority is not behind the proxy for plain HTTP.
    if scheme == "http" and connection.secure and (connection.ca_cert or not connection.verify):
        return None
    proxy = proxies.get(scheme)
    return f"{scheme}://{proxy}" if proxy and "://" not in proxy else proxy


def _proxy_login(proxy: str) -> dict[str, str]:
    login = urllib3.util.parse_url(proxy).auth
    return (
        urllib3.make_headers(proxy_basic_auth=unquote(login), proxy_basic_auth_encoding="utf-8")
        if login
        else {}
    )
