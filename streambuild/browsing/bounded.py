"""A workspace for the UI, which stays open for hours and whose queries must not run for long."""

import threading
import time
from functools import cached_property

from streambuild.api import Workspace
from streambuild.browsing.reading import BoundedClient
from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError
from streambuild.executor.lock import Holder, read_holder
from streambuild.project.settings import Connection, Overrides
from streambuild.sandbox import control
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import Unreachable as Unreachable
from streambuild.warehouse.inspect import read_catalog
from streambuild.warehouse.relation_cache import read_catalog_for_reports, read_changed_relations

# Seconds to reuse a client. It remembers the server's version and settings, which an upgrade changes.
_CLIENT_LIFE = 60
# Seconds to remember a failure to connect, so that queued requests do not each wait for the same timeout.
_FAILURE_LIFE = 1


class SandboxStopped(StreamBuildError):
    def __init__(self) -> None:
        super().__init__(
            "The sandbox is not running.", "Start it in the sidebar, or with `streambuild sandbox up`."
        )


class ClientPool:
    """Reuses clients, because connecting takes longer than most queries. Each query ends within `seconds`."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self._kept: list[tuple[float, Connection, str, BoundedClient | Unreachable]] = []

    def connect(self, connection: Connection, database: str) -> BoundedClient:
        self._kept = kept = [entry for entry in self._kept if entry[0] > time.monotonic()]
        found = next((entry[3] for entry in kept if entry[1:3] == (connection, database)), None)
        if found is None:
            try:
                found, life = BoundedClient(connection, database, self.seconds), _CLIENT_LIFE
            except Unreachable as error:
                found, life = error, _FAILURE_LIFE
            self._kept.append((time.monotonic() + life, connection, database, found))
        if isinstance(found, Unreachable):
            raise found
        return found


class BoundedWorkspace(Workspace):
    """A workspace in which every query has a time limit, whichever action sends it."""

    def __init__(
        self,
        graph: Graph,
        overrides: Overrides,
        pool: ClientPool,
        *,
        plans: bool = False,
        left: threading.Event | None = None,
    ) -> None:
        super().__init__(graph.settings.root, overrides, compiled=graph)
        self.pool = pool
        self.plans = plans
        self.left = left
        self._catalogs: dict[str, Catalog] = {}

    @cached_property
    def sandbox(self) -> control.Sandbox | None:
        """The running sandbox. This never starts one, because an open page must not undo `sandbox down`."""
        if not self.compiled.settings.sandbox:
            return None
        if running := control.find(control.project_folder(self.root)):
            return running
        raise SandboxStopped

    def connect(self, connection: Connection, database: str) -> Client:
        client = self.pool.connect(connection, database)
        return client.until(self.left) if self.left else client

    def catalog_of(self, client: Client) -> Catalog:
        """Read once, since a workspace lasts for one request or one reading."""
        address = client.connection.address
        if address not in self._catalogs:
            self._catalogs[address] = (
                read_catalog(client, read_changed_relations)
                if self.plans
                else read_catalog_for_reports(client)
            )
        return self._catalogs[address]


def current_writer(workspace: Workspace) -> Holder | None:
    """The running command that holds the lock, if any. Asks every shard, so it fails if one is down."""
    holders = [read_holder(client) for client in workspace.clients]
    return next((holder for holder in holders if holder and holder.is_alive), None)
