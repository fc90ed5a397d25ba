"""The page /quality, which lists and runs tests and audits."""

from starlette.responses import Response

from streambuild.checks.sql_tests.report import run_tests
from streambuild.server.visit import NotFound, Visit


def page(visit: Visit) -> Response:
    verdicts, graph = visit.site.verdicts, visit.graph
    return visit.render(
        "quality.html", tests=verdicts.of_tests(graph.tests), audits=verdicts.of_audits(graph.audits)
    )


def run(visit: Visit, kind: str) -> Response:
    """Runs the tests or the audits. The page refreshes itself afterwards to show the results."""
    workspace, selectors = visit.patient_workspace, visit.given.getlist("select")
    if kind == "tests":
        visit.site.verdicts.record_tests(visit.graph, run_tests(workspace, selectors))
    elif kind == "audits":
        results = list(workspace.audit(*selectors, force=bool(visit.text("force"))).audits)
        visit.site.verdicts.record_audits(visit.graph, results)
    else:
        raise NotFound("Only tests and audits can be run.")
    return Response(status_code=204)
