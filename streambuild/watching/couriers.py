"""Tells one receiver what has broken and what has recovered. The warehouse keeps what it was told."""

import hashlib
import html
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from streambuild.project.settings import Receiver, Settings
from streambuild.sql.names import NOTIFICATIONS
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client, Row
from streambuild.warehouse.logs import Log, read_log, server_time
from streambuild.watching import webhooks
from streambuild.watching.lease import Lease
from streambuild.watching.readings import Reading
from streambuild.watching.troubles import Trouble, could_hide, troubles_in
from streambuild.wording import without_values

_COLUMNS = {
    "receiver": "LowCardinality(String)", "topic": "LowCardinality(String)", "subject": "String",
    "at": "Float64", "state": "LowCardinality(String)", "failure": "String",
}  # fmt: skip
_LOG = Log(NOTIFICATIONS, _COLUMNS, ("receiver", "topic", "subject", "at"))
# The row that says since when the receiver is known. Runs that failed before that are not its news.
_FIRST_SEEN = ("receiver", "")
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class _Notice:
    trouble: Trouble
    has_recovered: bool
    # When the receiver last heard of this subject. It tells one notice from the next.
    after: float

    @property
    def state(self) -> str:
        return "ok" if self.has_recovered else self.trouble.severity


class Courier:
    """One thread at a time may use it."""

    def __init__(
        self,
        number: int,
        receiver: Receiver,
        settings: Settings,
        lease: Lease,
        stopping: threading.Event,
        say: Callable[[str], None],
    ) -> None:
        self.number = number
        self.receiver = receiver
        self.lease = lease
        self.stopping = stopping
        self.say = say
        self.outcomes: Counter[str] = Counter()
        self._url = receiver.url()
        # One-way, and slow to guess, since the address may hold a password.
        salt = repr((settings.name, sorted(receiver.on), receiver.severity)).encode()
        self._id = hashlib.scrypt(self._url.encode(), salt=salt, n=1 << 14, r=8, p=1, dklen=8).hex()
        self._created = time.time()
        self._unrecorded: list[Row] = []
        # An outage cannot be written to the warehouse, so whoever reports it also reports its end.
        self._outage: _Notice | None = None

    def report(self, earlier: Reading, reading: Reading, connect: Callable[[], Client]) -> None:
        """A change counts once two readings in a row show it, so that a blip wakes nobody."""
        self._report_outage(earlier, reading)
        if reading.outage:
            return
        client = connect()
        self._record(client)
        if not self.lease.is_held:
            return
        for notice in list(self._news(self._read_told(client), earlier, reading)):
            if self.stopping.is_set() or not self.lease.is_held:
                return
            failure = self._send(notice, reading)
            # If a stop cut the retries short, the next server sends it.
            if not (failure and self.stopping.is_set()):
                row = {
                    "topic": notice.trouble.topic,
                    "subject": notice.trouble.subject,
                    "state": notice.state,
                }
                self._unrecorded.append({**row, "failure": failure or ""})
                self._record(client)

    def _report_outage(self, earlier: Reading, reading: Reading) -> None:
        if self._outage and not (earlier.outage or reading.outage):
            self._send(replace(self._outage, has_recovered=True), reading)
            self._outage = None
        is_mine = "warehouse" in self.receiver.on and not self.lease.is_standby
        if is_mine and earlier.outage and reading.outage and not self._outage:
            self._outage = _Notice(
                Trouble("warehouse", "ClickHouse", "error", reading.outage), False, reading.at
            )
            self._send(self._outage, reading)

    def _news(
        self, told: dict[tuple[str, str], Row], earlier: Reading, reading: Reading
    ) -> Iterator[_Notice]:
        before, now = (self._wanted(each) for each in (earlier, reading))
        for key, trouble in now.items():
            last = told.get(key, {"state": "ok", "last": 0})
            is_new = last["state"] != trouble.severity
            is_steady = key in before and before[key].severity == trouble.severity
            is_old = trouble.happened_at is not None and trouble.happened_at < told[_FIRST_SEEN]["last"]
            if is_new and is_steady and not is_old:
                yield _Notice(trouble, False, last["last"])
        for key, last in told.items():
            is_open = last["state"] != "ok" and key[0] != "run" and key not in before and key not in now
            if is_open and not any(could_hide(each, *key, last["last"]) for each in (earlier, reading)):
                yield _Notice(Trouble(*key, last["state"], ""), True, last["last"])

    def _wanted(self, reading: Reading) -> dict[tuple[str, str], Trouble]:
        return {
            key: trouble
            for key, trouble in troubles_in(reading).items()
            if trouble.topic in self.receiver.on and trouble.severity in ("error", self.receiver.severity)
        }

    def _send(self, notice: _Notice, reading: Reading) -> str | None:
        failure = webhooks.post(self._url, _body(notice, reading), self.stopping)
        self.outcomes["failed" if failure else "delivered"] += 1
        about = f"{notice.trouble.topic} {notice.trouble.subject} ({notice.state})"
        fate = f"was not told of {about}: {failure}" if failure else f"was told of {about}"
        self.say(f"Receiver {self.number} {fate}.")
        return failure

    def _read_told(self, client: Client) -> dict[tuple[str, str], Row]:
        rows = read_log(
            client,
            f"""SELECT topic, subject, argMax(state, at) AS state, max(at) AS last
            FROM {client.ddl.name(NOTIFICATIONS)}
            WHERE receiver = {literal(self._id)} GROUP BY topic, subject""",
        )
        told = {(row["topic"], row["subject"]): row for row in rows}
        if _FIRST_SEEN not in told:
            told[_FIRST_SEEN] = {"state": "ok", "last": self._created}
            _LOG.append(
                client, [{"receiver": self._id, "topic": "receiver", "state": "ok", "at": self._created}]
            )
        return told

    def _record(self, client: Client) -> None:
        """If it fails, nothing more is sent until it has succeeded. So nothing is sent again."""
        if self._unrecorded:
            now = server_time(client)
            _LOG.append(client, ({**row, "receiver": self._id, "at": now} for row in self._unrecorded))
            self._unrecorded.clear()


def _body(notice: _Notice, reading: Reading) -> dict[str, object]:
    """Slack shows `text`, and passes over the rest."""
    trouble, settings = notice.trouble, reading.graph.settings
    event = "recovered" if notice.has_recovered else "failed" if trouble.topic == "run" else "broken"
    message = "" if notice.has_recovered else without_values(trouble.message)[:_LONGEST_MESSAGE]
    word = "Warning" if (event, trouble.severity) == ("broken", "warning") else event.capitalize()
    text = f"{word}: {trouble.topic} {trouble.subject} in {settings.name} ({settings.target})\n{message}"
    identity = (settings.name, settings.database, trouble.topic, trouble.subject, notice.state, notice.after)
    return {
        # Slack reads <...> as a link or a mention.
        "text": html.escape(_encodable(text.strip()), quote=False),
        "id": hashlib.sha256(repr(identity).encode()).hexdigest()[:16],
        "event": event,
        "topic": trouble.topic,
        "subject": trouble.subject,
        "severity": trouble.severity,
        "message": _encodable(message),
        "project": settings.name,
        "target": settings.target,
        "database": settings.database,
        "at": int(reading.at),
    }


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
