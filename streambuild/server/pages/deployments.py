"""/deployments and /deployments/<id>. Their plans are reviewed and applied in plans.py."""

from starlette.responses import Response

from streambuild.deployments.diff import diff_deployments
from streambuild.deployments.inventory import list_deployments, show_deployment
from streambuild.deployments.readiness import audit_deployment
from streambuild.errors import StreamBuildError
from streambuild.server.visit import Visit


def listing(visit: Visit) -> Response:
    return visit.render("deployments.html")


def listing_panel(visit: Visit) -> Response:
    return visit.render("panels/deployments.html", deployments=list_deployments(visit.workspace))


def clean_up(visit: Visit) -> Response:
    return visit.render("clean_up.html")


def page(visit: Visit, deployment_id: str) -> Response:
    return visit.render("deployment.html", deployment_id=deployment_id)


def panel(visit: Visit, deployment_id: str) -> Response:
    catalogs = visit.workspace.catalogs()
    return visit.render(
        "panels/deployment.html",
        deployment=show_deployment(visit.workspace, deployment_id, catalogs),
        others=[found for found in list_deployments(visit.workspace, catalogs) if found.id != deployment_id],
    )


def standing(visit: Visit, deployment_id: str) -> Response:
    """What has become of the deployment that a run staged or published."""
    found = next((each for each in list_deployments(visit.workspace) if each.id == deployment_id), None)
    return visit.render("panels/deployment_standing.html", deployment_id=deployment_id, found=found)


def diff(visit: Visit, deployment_id: str) -> Response:
    found = diff_deployments(visit.patient_workspace, deployment_id, visit.text("from") or None)
    return visit.render("panels/comparison.html", diff=found)


def readiness(visit: Visit, deployment_id: str) -> Response:
    if visit.snapshot.problems:
        raise StreamBuildError(
            "Its readiness is unknown until the project compiles, since audits are part of it."
        )
    return visit.render(
        "panels/readiness.html", readiness=audit_deployment(visit.patient_workspace, deployment_id)
    )
