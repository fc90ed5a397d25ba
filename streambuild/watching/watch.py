"""The background work of `serve`. Each duty has a thread, so that none waits for another."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from streambuild.api import Workspace
from streambuild.browsing.bounded import BoundedWorkspace, ClientPool
from streambuild.compiler.graph import Graph
from streambuild.errors import Diagnostic, StreamBuildError
from streambuild.project.settings import Overrides
from streambuild.watching import webhooks
from streambuild.watching.couriers import Courier
from streambuild.watching.lease import RENEW_SECONDS, Lease
from streambuild.watching.readings import Reading, take_reading
from streambuild.watching.schedule import due_audits

_AUDITS_AT_ONCE = 4


class Watch:
    def __init__(
        self,
        current: Callable[[], tuple[Graph, Sequence[Diagnostic]]],
        overrides: Overrides,
        interval: float,
        say: Callable[[str], None],
    ) -> None:
        """`current` gives the last version of the project that compiled, and the present one's errors."""
        self.current = current
        self.overrides = overrides
        self.interval = interval
        self.say = say
        self.lease = Lease()
        self.reading: Reading | None = None
        # The duties whose last attempt failed, each with the cause.
        self.failures: dict[str, str] = {}
        self._stopping = threading.Event()
        # By the seconds that a query may take.
        self._pools = {seconds: ClientPool(seconds) for seconds in (5, 60, 600)}
        self._loops: list[threading.Thread] = []
        self._auditors = ThreadPoolExecutor(_AUDITS_AT_ONCE, "audit")
        self._audits: dict[str, Future[None]] = {}
        self._couriers: dict[object, Courier] = {}
        self._deliveries: dict[Courier, threading.Thread] = {}

    def start(self) -> None:
        duties = [
            ("Taking the lead", self.keep_lease, min(self.interval, RENEW_SECONDS)),
            ("Reading the warehouse", self.read, self.interval),
            ("Scheduling audits", self.start_audits, self.interval),
        ]
        self._loops = [threading.Thread(target=self._repeat, args=duty, daemon=True) for duty in duties]
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        """Lets a notification that is on its way arrive, and hands the lead to another server at once."""
        self._stopping.set()
        self._auditors.shutdown(wait=False, cancel_futures=True)
        deadline = time.monotonic() + webhooks.TIMEOUT_SECONDS + 1
        for thread in (*self._loops[:1], *self._deliveries.copy().values()):
            thread.join(max(0, deadline - time.monotonic()))
        wait(
            [run for run in self._audits.copy().values() if run.running()],
            max(0, deadline - time.monotonic()),
        )
        with suppress(StreamBuildError):
            if self.lease.is_held:
                workspace = self._open(5)
                self.lease.release(workspace.first_client, workspace.compiled.settings.name)

    @property
    def is_alive(self) -> bool:
        return all(loop.is_alive() for loop in self._loops)

    @property
    def notifications(self) -> Counter[str]:
        """How many this process has delivered, and how many it has given up on."""
        return sum((courier.outcomes.copy() for courier in self._couriers.copy().values()), Counter[str]())

    def keep_lease(self) -> None:
        workspace, led = self._open(5), self.lease.is_held
        self.lease.keep(workspace.first_client, workspace.compiled.settings.name)
        if self.lease.is_held != led:
            self.say(
                f"This server {'no longer' if led else 'now'} runs the audits and sends the notifications."
            )

    def read(self) -> None:
        """Takes a reading, and has each receiver that is not still busy told what is new in it."""
        graph, problems = self.current()
        earlier = self.reading
        reading = self.reading = take_reading(
            BoundedWorkspace(graph, self.overrides, self._pools[60]), problems
        )
        if reading.outage != (earlier and earlier.outage):
            self.say(reading.outage or "ClickHouse answers again.")
        for courier in self._couriers_of(graph):
            last = self._deliveries.get(courier)
            if earlier and not (last and last.is_alive()):
                report = partial(courier.report, earlier, reading, lambda: self._open(60).first_client)
                duty = (f"Notifying receiver {courier.number}", report)
                thread = threading.Thread(target=self._attempt, args=duty, daemon=True)
                thread.start()
                self._deliveries[courier] = thread

    def start_audits(self) -> None:
        """A slow audit is not started again while it runs, and does not delay the others."""
        # Noted before the results are read, which would lack that of an audit that ends meanwhile.
        busy = {name for name, run in self._audits.items() if not run.done()}
        for audit, task in due_audits(self._open(600)) if self.lease.is_held else ():
            if audit.name not in busy and not self._stopping.is_set():
                self._audits[audit.name] = self._auditors.submit(self._audit, task)

    def settle(self) -> None:
        """Waits for the audits and the notifications that have been started."""
        wait(self._audits.values())
        for thread in self._deliveries.values():
            thread.join()

    def _audit(self, task: Callable[[], None]) -> None:
        if self.lease.is_held:
            self._attempt("Running an audit", task)

    def _couriers_of(self, graph: Graph) -> list[Courier]:
        couriers = {}
        for number, receiver in enumerate(graph.settings.receivers, 1):
            key = (receiver, receiver.url())
            if key not in self._couriers:
                self._couriers[key] = Courier(
                    number, receiver, graph.settings, self.lease, self._stopping, self.say
                )
            couriers[key] = self._couriers[key]
        return list(couriers.values())

    def _open(self, seconds: int) -> Workspace:
        return BoundedWorkspace(self.current()[0], self.overrides, self._pools[seconds])

    def _repeat(self, duty: str, work: Callable[[], None], pause: float) -> None:
        while not self._stopping.is_set():
            self._attempt(duty, work)
            self._stopping.wait(pause)

    def _attempt(self, duty: str, work: Callable[[], None]) -> None:
        """A failure is said once, however often it recurs."""
        try:
            work()
        except Exception as error:
            is_known = isinstance(error, StreamBuildError)
            cause = str(error).partition("\n")[0] if is_known else f"Unexpected {type(error).__name__}."
            if self.failures.get(duty) != cause:
                self.failures[duty] = cause
                self.say(f"{duty} failed, and will be tried again: {cause}")
                if not is_known:
                    logging.getLogger(__name__).exception(duty)
        else:
            self.failures.pop(duty, None)
