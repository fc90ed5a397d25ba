"""A project and the warehouse that its target names."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from streambuild.catalog import Catalog
from streambuild.compiler.compile import compile_for_recovery, compile_project
from streambuild.compiler.graph import Graph
from streambuild.concurrency import meanwhile
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.executor.apply import apply, recover
from streambuild.executor.heal import needs_healing
from streambuild.executor.lock import read_holder, refuse_live_holder
from streambuild.executor.run import Run as Run
from streambuild.planner.gates import Approval, require_open
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Plan
from streambuild.project.scaffold import write_new_files
from streambuild.project.settings import Connection, Overrides
from streambuild.project.sources import KafkaSource, PostgresSource
from streambuild.sandbox import control
from streambuild.sql import names
from streambuild.sql.secrets import hidden
from streambuild.warehouse.broker_threads import thread_warnings
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_catalog
from streambuild.warehouse.kafka import login_warnings
from streambuild.warehouse.plan_checks import run_checks
from streambuild.warehouse.topics import create_topics


class Workspace:
    """What `api.Workspace` is to the layers beneath it. It compiles and connects on first use, once."""

    def __init__(
        self,
        root: Path,
        overrides: Overrides,
        notify: Callable[[str], None] = lambda _: None,
        compiled: Graph | None = None,
    ) -> None:
        self.root = root
        self.overrides = overrides
        self.notify = notify
        # Who is using it, if that is not the user of this process. Run history names them.
        self.person: str | None = None
        if compiled:
            self.compiled = compiled

    @classmethod
    def for_recovery(cls, root: Path, overrides: Overrides, notify: Callable[[str], None]) -> Self:
        """For commands that need only what is live, which a half-written model must not block."""
        graph = compile_for_recovery(root, overrides)
        if graph.errors:
            first = graph.errors[0]
            notify(
                "Going by what is live, since the project does not compile. "
                f"{first.location}: {first.message}"
            )
        return cls(root, overrides, notify, graph)

    @cached_property
    def compiled(self) -> Graph:
        """The project as written. Needs no server."""
        return compile_project(self.root, self.overrides)

    @cached_property
    def sandbox(self) -> control.Sandbox | None:
        if not self.compiled.settings.sandbox:
            return None
        folder = control.project_folder(self.root)
        if running := control.find(folder):
            return running
        started = control.start(folder)
        self.notify("Started the sandbox. Stop it with `streambuild sandbox down`.")
        return started

    @cached_property
    def graph(self) -> Graph:
        """The project as it is built: in the sandbox, no source or sink reaches a real server."""
        graph, sandbox = self.compiled, self.sandbox
        if sandbox is None:
            return graph
        return replace(
            graph,
            sources={
                name: source.in_sandbox(sandbox.broker, sandbox.registry)
                for name, source in graph.sources.items()
            },
            sinks={name: sink.in_sandbox(sandbox.broker) for name, sink in graph.sinks.items()},
        )

    @property
    def database(self) -> str:
        settings = self.compiled.settings
        if settings.database is None:
            raise StreamBuildError(
                f"The target `{settings.target}` names no database.",
                f"Set `targets.{settings.target}.database`, or give --database.",
            )
        return settings.database

    @cached_property
    def connections(self) -> tuple[Connection, ...]:
        configured = self.compiled.settings.connections()
        if self.sandbox:
            return (replace(self.sandbox.connections[0], settings=configured[0].settings),)
        return configured

    @cached_property
    def clients(self) -> list[Client]:
        """One per shard. An unreachable shard fails here, before anything is changed."""
        clients = [self.connect(connection, self.database) for connection in self.connections]
        for client in clients:
            client.source_tables = {source.relation for source in self.compiled.sources.values()}
        return clients

    @cached_property
    def first_client(self) -> Client:
        """For the logs, which are on the first shard. It does not need the others to answer."""
        return self.connect(self.connections[0], self.database)

    def connect(self, connection: Connection, database: str) -> Client:
        return Client(connection, database)

    def catalog_of(self, client: Client) -> Catalog:
        return read_catalog(client)

    def catalogs(self, *, writing: bool = False) -> list[Catalog]:
        """One per shard. A writer is refused while another is running, and first heals after a dead one."""
        catalogs = [self.catalog_of(client) for client in self.clients]
        if not (writing and any(map(needs_healing, catalogs))):
            return catalogs
        self.refuse_other_writers()
        recover(self.clients, Run(names.new_run_id(), "heal", person=self.person))
        self.notify("Healed what an interrupted run had left behind.")
        return self.catalogs()

    def layouts(self, catalogs: Sequence[Catalog] | None = None) -> list[Layout]:
        """One per shard, from a fresh reading unless given one."""
        return [Layout(self.graph, catalog) for catalog in catalogs or self.catalogs()]

    def refuse_other_writers(self) -> None:
        for client in self.clients:
            if holder := read_holder(client):
                refuse_live_holder(holder)

    def read_secrets(self, sources: Iterable[str]) -> dict[str, str]:
        """Hands them to the clients, and returns a one-way digest for each source or sink that has any."""
        digests = {}
        problems: list[Diagnostic] = []
        for name in sources:
            try:
                secrets = (self.graph.sinks.get(name) or self.graph.sources[name]).read_secrets()
            except StreamBuildError as error:
                problems += error.diagnostics
                continue
            for client in self.clients:
                client.keep_secrets({hidden(name, key): value for key, value in secrets.items()})
            if secrets:
                salt = f"{self.graph.settings.name}/{self.database}/{name}".encode()
                digests[name] = hashlib.scrypt(
                    repr(sorted(secrets.items())).encode(), salt=salt, n=1 << 14, r=8, p=1, dklen=8
                ).hex()
        if problems:
            raise ProjectError(problems)
        return digests

    def hide_passwords(self) -> None:
        """Gives the clients the PostgreSQL passwords, to hide them in the server's stored errors."""
        for name, source in self.graph.sources_of(PostgresSource).items():
            with suppress(StreamBuildError):
                for client in self.clients:
                    client.keep_secrets({hidden(name, "password"): source.read_secrets()["password"]})

    def checked(self, plan: Plan) -> Plan:
        """The plan, once every shard has accepted its SQL."""
        changed = (self.graph.sources.get(change.name) for change in plan.changes if change.kind == "source")
        planned = [source for source in changed if isinstance(source, KafkaSource)]
        consumes = bool(self.graph.sources_of(KafkaSource))
        shortages = meanwhile(lambda: list(thread_warnings(self.clients, planned)) if consumes else [])
        found = (run_checks(client, checks) for client, checks in zip(self.clients, plan.checks, strict=True))
        if problems := dict.fromkeys(problem for shard in found for problem in shard):
            raise ProjectError(problems)
        return replace(plan, warnings=(*plan.warnings, *login_warnings(planned, self.database), *shortages()))

    def carry_out(self, plan: Plan, approval: Approval, run: Run) -> None:
        """Keep `run` to listen to it or to cancel it; make it with `Run(plan.run_id, plan.command)`."""
        if plan.ways_back:
            require_open(plan, approval)
            write_new_files(self.root, plan.ways_back)
        if self.sandbox:
            # A consumer that starts before its topic exists waits many seconds for partitions.
            changed = (self.graph.sources.get(change.name) for change in plan.changes)
            create_topics([source for source in changed if isinstance(source, KafkaSource)])
        apply(plan, approval, self.clients, run)
