"""The last results of the tests and audits that were run here, for every page that mentions one."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from streambuild.checks.audits import AuditResult, blank_result
from streambuild.checks.sql_tests.report import SqlTestResult
from streambuild.compiler.graph import Audit, Graph, SqlTest
from streambuild.errors import Diagnostic
from streambuild.planner.layout import Layout
from streambuild.watching.audit_history import StoredResult, definition_of, tables_of

Check = TypeVar("Check", Audit, SqlTest)
Result = TypeVar("Result", AuditResult, SqlTestResult)


@dataclass(frozen=True)
class Verdict(Generic[Check, Result]):
    check: Check
    # None if the check has not been run since it was last edited.
    result: Result | None = None
    at: float = 0
    # The rest is for audits. A digest of the tables that the result is about, and whether those are gone.
    tables: str = ""
    is_outdated: bool = False
    # The stored results, the latest first.
    history: Sequence[StoredResult] = ()

    @property
    def outcome(self) -> str:
        return "outdated" if self.is_outdated else self.result.outcome if self.result else "not_run"

    @property
    def rank(self) -> int:
        """Its place in a list that starts with the worst."""
        return {"error": 0, "failed": 0, "warned": 1}.get(self.outcome, 2)


class Verdicts:
    """Remembers results until their check is edited. Editing a model counts as editing its tests."""

    def __init__(self) -> None:
        self._tests: dict[tuple[str, str], Verdict[SqlTest, SqlTestResult]] = {}
        self._audits: dict[tuple[str, str], Verdict[Audit, AuditResult]] = {}

    def record_tests(self, graph: Graph, results: Iterable[SqlTestResult]) -> None:
        tests = {(test.file, test.name): test for test in graph.tests}
        for result in results:
            key = (result.file, result.name)
            self._tests[key] = Verdict(tests[key], result, time.time())

    def record_audits(self, layout: Layout, results: Iterable[AuditResult]) -> None:
        audits = {audit.name: audit for audit in layout.graph.audits}
        for result in results:
            audit = audits[result.name]
            self._audits[audit.file, audit.name] = Verdict(
                audit, result, time.time(), tables_of(audit, layout)
            )

    def of_tests(self, tests: Iterable[SqlTest]) -> list[Verdict[SqlTest, SqlTestResult]]:
        return _recall(self._tests, tests)

    def of_audits(self, audits: Iterable[Audit]) -> list[Verdict[Audit, AuditResult]]:
        return _recall(self._audits, audits)


def brought_up_to_date(
    verdict: Verdict[Audit, AuditResult], history: Sequence[StoredResult], layout: Layout
) -> Verdict[Audit, AuditResult]:
    """Takes the stored result if that is the later one, and notes whether the tables have been replaced."""
    audit, own = verdict.check, verdict.result
    if history and (last := history[0]).definition == definition_of(audit):
        # Only a result from this process has the failing rows, so it stays while it says the same.
        is_same = own and (own.outcome, own.violations, verdict.tables) == (
            last.outcome,
            last.violations,
            last.tables,
        )
        if last.at > verdict.at:
            verdict = Verdict(
                audit, own if is_same and last.actor else _restored(audit, last), last.at, last.tables
            )
    is_outdated = verdict.result is not None and verdict.tables != tables_of(audit, layout)
    return replace(verdict, is_outdated=is_outdated, history=history)


def _restored(audit: Audit, stored: StoredResult) -> AuditResult:
    return replace(
        blank_result(audit),
        outcome=stored.outcome,
        violations=stored.violations,
        reason=None if stored.has_run else stored.detail,
        error=Diagnostic(stored.detail, audit.file, audit.line) if stored.outcome == "error" else None,
    )


def _recall(
    kept: dict[tuple[str, str], Verdict[Check, Result]], checks: Iterable[Check]
) -> list[Verdict[Check, Result]]:
    found = ((check, kept.get((check.file, check.name))) for check in checks)
    return [verdict if verdict and verdict.check == check else Verdict(check) for check, verdict in found]
