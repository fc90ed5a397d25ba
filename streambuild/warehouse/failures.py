"""The two ways in which a request to ClickHouse fails, in words that say what to fix."""

import re

from streambuild.errors import StreamBuildError
from streambuild.project.settings import Connection


class ServerError(StreamBuildError):
    """ClickHouse answered with an error. `name` is the server's name for it, such as UNKNOWN_TABLE."""

    def __init__(self, message: str, name: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.name = name

    @property
    def summary(self) -> str:
        """The message, without the query that the server quotes in it."""
        text = re.sub(r"(?s)[.,]? [Ii]n scope .*?(?=\. Maybe you meant|\. \([A-Z_]+\)$|$)", "", self.message)
        text = re.sub(r"(?s): while (executing|pushing|converting) .*?(?=\. \([A-Z_]+\)$|$)", "", text)
        return text if len(text) < 600 else f"{text[:600]}..."


class Unreachable(StreamBuildError):
    """No answer came. A statement that was sent may or may not have run."""


def unreachable(text: str, connection: Connection, has_answered: bool) -> Unreachable:
    server = f"ClickHouse at {connection.address}"
    if distrust := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", text):
        if "mismatch" in distrust[1]:
            hint = "Set `connection.host` to a name that the certificate lists."
        elif re.search("expired|not yet valid", distrust[1]):
            hint = "Renew the certificate, or correct this machine's clock."
        else:
            hint = "Set `connection.ca_cert` to the PEM file of the authority that signed it."
        return Unreachable(f"The certificate of {server} is not trusted: {distrust[1]}.", hint)
    if connection.ca_cert and re.search(r"\[X509|PermissionError", text):
        return Unreachable(
            f"No certificate can be read from `connection.ca_cert`: {connection.ca_cert}.",
            "It must be a readable PEM file, with a line `-----BEGIN CERTIFICATE-----`.",
        )
    if not has_answered and re.search("WRONG_VERSION_NUMBER|record layer failure", text):
        return Unreachable(
            f"{server} does not speak TLS on that port.",
            "Set `connection.port` to its HTTPS port, usually 8443, or `connection.secure` to false.",
        )
    cause = re.search(r"Connection refused|timed out|Failed to resolve|\[SSL[^\]]*\]", text)
    hint = (
        f"Check that the server is up and that `connection` names its HTTP{'S' * connection.secure} port. "
        "To work without a server, add --sandbox."
    )
    if not (cause or has_answered or connection.secure):
        # A TLS port hangs up on plain HTTP.
        hint = f"If that port expects TLS, set `connection.secure` to true. {hint}"
    return Unreachable(
        f"No answer from {server}: {cause.group() if cause else 'the connection was lost'}.", hint
    )


def server_error(text: str, connection: Connection) -> ServerError:
    names = re.findall(r"\(([A-Z][A-Z0-9_]+)\)(?= \(version|\s*$)", text)
    name = names[-1] if names else ""
    if "Authentication failed" in text:
        return ServerError(
            f"ClickHouse at {connection.address} refused the user `{connection.username}`.",
            "AUTHENTICATION_FAILED",
            "Check `connection.username` and `connection.password`, or STREAMBUILD_CLICKHOUSE_PASSWORD.",
        )
    message = re.sub(r"(?s)^.*?DB::Exception: ", "", text, count=1)
    message = re.sub(r"(?s)\s*\(version \d.*$", "", message)
    hint = "`streambuild doctor` lists the missing grants." if name == "ACCESS_DENIED" else None
    return ServerError(message, name, hint)
