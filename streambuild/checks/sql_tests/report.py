"""Runs SQL tests. It writes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Literal, TypeAlias

from streambuild.checks.sql_tests.cases import DifferingRow as DifferingRow
from streambuild.checks.sql_tests.cases import RowDiff as RowDiff
from streambuild.checks.sql_tests.cases import compare_rows, returned_rows
from streambuild.checks.throwaway import throwaway_sandbox
from streambuild.compiler.graph import Assertion, Comparison, Graph, SqlTest
from streambuild.compiler.selectors import select
from streambuild.errors import Diagnostic, StreamBuildError, did_you_mean
from streambuild.sandbox import control
from streambuild.sql.column_types import as_stored
from streambuild.warehouse.blame import blame_block, blame_query, text_of
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError, Unreachable
from streambuild.warehouse.inspect import read_database_engine
from streambuild.warehouse.syntax import check_syntax, is_syntax_error, syntax_errors
from streambuild.workspace import Workspace

# `error`: the query could not be run.
TestOutcome: TypeAlias = Literal["passed", "failed", "error"]
_CANNOT_RUN = "ClickHouse cannot run this test"
_AT_ONCE = 4


@dataclass(frozen=True)
class CaseResult:
    # The expected model, the assertion, or `macro`.
    name: str
    kind: Literal["comparison", "assertion"]
    outcome: TestOutcome
    diff: RowDiff = field(default_factory=RowDiff)
    error: Diagnostic | None = None


@dataclass(frozen=True, kw_only=True)
class SqlTestResult:
    name: str
    file: str
    line: int
    models: tuple[str, ...]
    outcome: TestOutcome
    cases: tuple[CaseResult, ...]


def run_tests(
    workspace: Workspace, selectors: Sequence[str] = (), paths: Sequence[Path] = ()
) -> list[SqlTestResult]:
    """With selectors, the tests of those models; with paths, the tests in those files and folders."""
    graph = workspace.compiled
    tests = _tests_in(graph, paths) if paths else graph.tests
    if selectors:
        selected = select(graph, selectors)
        tests = tuple(test for test in tests if not selected.isdisjoint(test.models))
    if not tests:
        return []
    with _test_client(workspace) as client, ThreadPool(_AT_ONCE) as pool:
        return list(pool.imap(partial(_run_test, client, graph), tests))


def _tests_in(graph: Graph, paths: Sequence[Path]) -> tuple[SqlTest, ...]:
    root = graph.settings.root.resolve()
    files = {test.file: (root / test.file).resolve() for test in graph.tests}
    chosen: set[str] = set()
    for path in paths:
        places = (path.resolve(), (root / path).resolve())
        inside = {name for name, file in files.items() if any(map(file.is_relative_to, places))}
        if not inside:
            hint = did_you_mean(str(path), files) or "Name a file or folder under tests/."
            raise StreamBuildError(f"There are no tests in {path}.", hint)
        chosen |= inside
    return tuple(test for test in graph.tests if test.file in chosen)


@contextmanager
def _test_client(workspace: Workspace) -> Iterator[Client]:
    settings = workspace.compiled.settings
    with ExitStack() as stack:
        if settings.sandbox and not control.find(control.project_folder(workspace.root)):
            own = stack.enter_context(throwaway_sandbox()).connections[0]
            connection = replace(own, settings=settings.connections()[0].settings)
        else:
            connection = workspace.connections[0]
        client = workspace.connect(connection, settings.database or "default")
        # A model may call a dictionary of the target by its bare name.
        if engine := read_database_engine(client):
            client.enter_database(engine)
        yield client


def _run_test(client: Client, graph: Graph, test: SqlTest) -> SqlTestResult:
    cases = tuple(_run_case(client, graph, test, case) for case in test.cases)
    outcomes = {case.outcome for case in cases}
    outcome: TestOutcome = "error" if "error" in outcomes else "failed" if "failed" in outcomes else "passed"
    return SqlTestResult(
        name=test.name, file=test.file, line=test.line, models=test.models, outcome=outcome, cases=cases
    )


def _run_case(client: Client, graph: Graph, test: SqlTest, case: Comparison | Assertion) -> CaseResult:
    result = CaseResult(case.name, "assertion" if isinstance(case, Assertion) else "comparison", "error")
    try:
        if isinstance(case, Assertion):
            diff = returned_rows(client, case.sql)
        else:
            diff = compare_rows(client, as_stored(case.actual, case.columns), case.expected)
    except ServerError as error:
        misparsed = _find_syntax_error(client, graph, test, case) if is_syntax_error(error) else None
        return replace(result, error=misparsed or _diagnose_test(graph, test, error))
    except Unreachable:
        raise
    except StreamBuildError as error:
        return replace(result, error=replace(error.diagnostics[0], file=test.file, line=test.line))
    return replace(result, outcome="failed" if diff.missing or diff.unexpected else "passed", diff=diff)


def _find_syntax_error(
    client: Client, graph: Graph, test: SqlTest, case: Comparison | Assertion
) -> Diagnostic | None:
    """Finds a syntax error in the models that the test runs, or else in the test's own SQL."""
    upstream = graph.upstream(test.models)
    models = (model for model in graph.models.values() if model.name in upstream)
    if in_models := syntax_errors(client, models):
        return next(iter(in_models.values()))
    authored = text_of(graph.settings.root, test)
    for sql in [case.sql] if isinstance(case, Assertion) else [case.actual, case.expected]:
        if found := check_syntax(client, sql, _CANNOT_RUN, test.file, test.line, authored):
            return found
    return None


def _diagnose_test(graph: Graph, test: SqlTest, error: ServerError) -> Diagnostic:
    """Places an error in the test. An unknown name that is not in the test is looked for in its models."""
    found = blame_block(error, _CANNOT_RUN, graph.settings.root, test)
    if found.column is None and error.name.startswith("UNKNOWN_"):
        upstream = graph.upstream(test.models)
        for model in (model for model in graph.models.values() if model.name in upstream):
            inside = blame_query(error, _CANNOT_RUN, model)
            if inside.column:
                return inside
    return found
