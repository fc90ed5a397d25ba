"""The last results of the tests and audits that were run here, for every page that mentions one."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from streambuild.checks.audits import AuditResult
from streambuild.checks.sql_tests.report import SqlTestResult
from streambuild.compiler.graph import Audit, Graph, SqlTest

Check = TypeVar("Check", Audit, SqlTest)
Result = TypeVar("Result", AuditResult, SqlTestResult)


@dataclass(frozen=True)
class Verdict(Generic[Check, Result]):
    check: Check
    # None if the check has not been run since it was last edited.
    result: Result | None = None
    at: float = 0


class Verdicts:
    """Remembers results until their check is edited. Editing a model counts as editing its tests."""

    def __init__(self) -> None:
        self._tests: dict[tuple[str, str], Verdict[SqlTest, SqlTestResult]] = {}
        self._audits: dict[tuple[str, str], Verdict[Audit, AuditResult]] = {}

    def record_tests(self, graph: Graph, results: Iterable[SqlTestResult]) -> None:
        _record(self._tests, graph.tests, results)

    def record_audits(self, graph: Graph, results: Iterable[AuditResult]) -> None:
        _record(self._audits, graph.audits, results)

    def of_tests(self, tests: Iterable[SqlTest]) -> list[Verdict[SqlTest, SqlTestResult]]:
        return _recall(self._tests, tests)

    def of_audits(self, audits: Iterable[Audit]) -> list[Verdict[Audit, AuditResult]]:
        return _recall(self._audits, audits)


def _record(
    kept: dict[tuple[str, str], Verdict[Check, Result]], checks: Iterable[Check], results: Iterable[Result]
) -> None:
    by_key = {(check.file, check.name): check for check in checks}
    for result in results:
        key = (result.file, result.name)
        kept[key] = Verdict(by_key[key], result, time.time())


def _recall(
    kept: dict[tuple[str, str], Verdict[Check, Result]], checks: Iterable[Check]
) -> list[Verdict[Check, Result]]:
    found = ((check, kept.get((check.file, check.name))) for check in checks)
    return [verdict if verdict and verdict.check == check else Verdict(check) for check, verdict in found]
