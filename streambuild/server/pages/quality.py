"""The page /quality, which lists and runs tests and audits."""

from collections.abc import Iterable

from starlette.responses import Response

from streambuild.checks.audits import AuditResult
from streambuild.checks.sql_tests.report import run_tests
from streambuild.compiler.graph import Audit
from streambuild.errors import StreamBuildError
from streambuild.server.verdicts import Verdict, brought_up_to_date
from streambuild.server.visit import NotFound, Visit
from streambuild.watching.audit_history import read_results, store_results

_HISTORY = 20


def page(visit: Visit) -> Response:
    verdicts, graph = visit.site.verdicts, visit.graph
    return visit.render(
        "quality.html", tests=verdicts.of_tests(graph.tests), audits=verdicts.of_audits(graph.audits)
    )


def audits_panel(visit: Visit) -> Response:
    """The audits of the project or of one model, with the results that any server has stored."""
    model = visit.text("model") or None
    audits = [audit for audit in visit.graph.audits if model is None or model in audit.inputs]
    try:
        verdicts, is_offline = audit_verdicts(visit, audits, _HISTORY), False
    except StreamBuildError:
        verdicts, is_offline = visit.site.verdicts.of_audits(audits), True
    return visit.render("panels/audits.html", audits=verdicts, model=model, is_offline=is_offline)


def audit_verdicts(
    visit: Visit, audits: Iterable[Audit], history: int = 1
) -> list[Verdict[Audit, AuditResult]]:
    verdicts = visit.site.verdicts.of_audits(audits)
    stored = read_results(visit.workspace, history) if verdicts else {}
    if not any(each.result or each.check.name in stored for each in verdicts):
        return verdicts
    layout = visit.workspace.layouts()[0]
    return [brought_up_to_date(each, stored.get(each.check.name, ()), layout) for each in verdicts]


def run(visit: Visit, kind: str) -> Response:
    """Runs the tests or the audits. The page refreshes itself afterwards to show the results."""
    if kind not in ("tests", "audits"):
        raise NotFound("Only tests and audits can be run.")
    visit.require_compiling()
    workspace, selectors = visit.patient_workspace, visit.given.getlist("select")
    if kind == "tests":
        visit.site.verdicts.record_tests(visit.graph, run_tests(workspace, selectors))
    else:
        layout = workspace.layouts()[0]
        results = workspace.audit(*selectors, force=bool(visit.text("force"))).audits
        visit.site.verdicts.record_audits(layout, results)
        if visit.site.watch and layout.catalog.database_engine:
            store_results(workspace, layout, results, visit.person.name or "the UI")
    return Response(status_code=204)
