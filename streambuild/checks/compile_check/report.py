"""`compile --check`: has a throwaway ClickHouse judge the project. No target or broker is touched."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from streambuild.catalog import Catalog, are_typed
from streambuild.checks.audits import diagnose_audit
from streambuild.checks.compile_check.empty_build import EmptyBuild, NeedsTarget
from streambuild.checks.source_kinds import checks_of
from streambuild.checks.throwaway import throwaway_sandbox
from streambuild.compiler.graph import Audit, Graph, Model
from streambuild.concurrency import AT_ONCE
from streambuild.errors import Diagnostic, StreamBuildError
from streambuild.planner.layout import Layout
from streambuild.project.sources import Source
from streambuild.sql.ddl import empty_select
from streambuild.sql.query import Binding, Query, Reference, subquery
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import Client
from streambuild.warehouse.syntax import standing_alone, syntax_errors
from streambuild.workspace import Workspace


@dataclass(frozen=True)
class CheckResult:
    problems: tuple[Diagnostic, ...]
    # For each model that could not be checked completely, the reason.
    unchecked: Mapping[str, str]


def check_project(workspace: Workspace) -> CheckResult:
    graph = workspace.compiled
    with throwaway_sandbox() as sandbox:
        client = Client(sandbox.connections[0], "streambuild_check")
        client.execute(f"CREATE DATABASE {identifier(client.database)}")
        client.enter_database("Atomic")
        return _Checker(graph, client, sandbox.broker).run()


class _Checker:
    def __init__(self, graph: Graph, client: Client, broker: str) -> None:
        self.graph = graph
        self.broker = broker
        self.build = EmptyBuild(client)
        self.layout = Layout(graph, Catalog(database=client.database, version=client.version, now=0))
        # For each input whose columns are not known, the reason.
        self.unknown: dict[str, str] = {}
        self.unchecked: dict[str, str] = {}
        # Models that have a Memory table here in place of their own. It would refuse FINAL.
        self.stood_in: set[str] = set()

    def run(self) -> CheckResult:
        misparsed = syntax_errors(self.build.client, self.graph.models.values())
        # A missing comma hides a column, so the readers of such a model cannot be judged.
        self.unknown |= {name: f"`{name}`, which it reads, has a syntax error" for name in misparsed}
        models = {name: model for name, model in self.graph.models.items() if name not in misparsed}
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = [list(misparsed.values()), *pool.map(self._create_source, self.graph.sources.values())]
            # Each model declares its columns, so a mistake in one hides none in its readers.
            found += pool.map(self._create_table, models.values())
            found += pool.map(self._check_model, models.values())
            found += pool.map(self._check_audit, self.graph.audits)
        problems = dict.fromkeys(problem for each in found for problem in each)
        return CheckResult(
            tuple(
                sorted(problems, key=lambda problem: (problem.file, problem.line or 0, problem.column or 0))
            ),
            {name: self.unchecked[name] for name in models if name in self.unchecked},
        )

    def _create_source(self, source: Source) -> list[Diagnostic]:
        try:
            return checks_of(source).create_empty(self.build, self.broker)
        except NeedsTarget as reason:
            self.unknown[source.name] = str(reason)
            return []
        except StreamBuildError as failure:
            self.unknown[source.name] = f"the source `{source.name}`, which it reads, has an error"
            return [
                found if found.file else replace(found, file=source.file, line=source.line)
                for found in failure.diagnostics
            ]

    def _create_table(self, model: Model) -> list[Diagnostic]:
        problems = []
        try:
            problems += self.build.create_table(model) if model.storage else []
        except NeedsTarget as reason:
            self.unchecked[model.name] = str(reason)
        if problems or model.name in self.unchecked:
            self.stood_in.add(model.name)
        if not self.build.create_stand_in(model):
            self.unknown[model.name] = f"`{model.name}`, which it reads, has a wrong column type"
        return problems

    def _check_model(self, model: Model) -> list[Diagnostic]:
        try:
            select = self._render(model.query)
            return self.build.check_query(model, select, has_table=model.name not in self.unknown)
        except NeedsTarget as reason:
            self.unchecked[model.name] = str(reason)
            return self.build.check_types(model)

    def _check_audit(self, audit: Audit) -> list[Diagnostic]:
        try:
            errors = list(self.build.mistakes_in(self._render(audit.query)))
        except NeedsTarget:
            unparsed = self.build.attempt(f"EXPLAIN AST {subquery(standing_alone(audit.query))}")
            errors = [unparsed] if unparsed else []
        return [diagnose_audit(self.build.client, self.graph, audit, error) for error in errors]

    def _render(self, query: Query) -> str:
        def bind(reference: Reference) -> Binding:
            if reference.name in self.unknown:
                raise NeedsTarget(self.unknown[reference.name])
            if source := self.graph.sources.get(reference.name):
                return self.layout.bind_source(source, self.build.ddl.name(source.relation))
            model = self.graph.models[reference.name]
            relation = model.relation
            if model.parameters or not are_typed(model.columns):
                return Binding(subquery(self._render(model.query)), relation, final=False)
            if reference.is_looked_up:
                return Binding(empty_select(model.columns), relation, key=model.key)
            final = False if reference.name in self.stood_in else None
            return Binding(self.build.ddl.name(relation), relation, final)

        return query.render(bind)
