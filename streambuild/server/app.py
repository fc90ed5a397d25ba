"""The routes.

A page needs only the compiled project, so it appears at once even if ClickHouse or the broker is down. The
page then loads its panels from /panels. A panel is a fragment that asks those servers, and can fail alone.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from streambuild.browsing.bounded import SandboxStopped, Unreachable
from streambuild.browsing.reading import Unwanted
from streambuild.errors import StreamBuildError
from streambuild.server.monitoring import monitoring_routes
from streambuild.server.pages import (
    deployments,
    lineage,
    models,
    overview,
    plans,
    quality,
    runs,
    sinks,
    sources,
)
from streambuild.server.safety import Guard
from streambuild.server.visit import Forbidden, NotFound, Site, Visit

Handler = Callable[..., Response]

_FAILURES = {"panels": "panels/failure.html", "actions": "panels/refusal.html"}
# This is below the number of threads, so that pages are served while panels wait for a silent server.
_PANELS_AT_ONCE = 16
_LARGEST_FORM = 1 << 20
_STATUSES = {Forbidden: 403, NotFound: 404, plans.PlanChanged: 409, Unreachable: 503, SandboxStopped: 503}


def _revision(visit: Visit) -> Response:
    return PlainTextResponse(visit.snapshot.revision)


def _missing(visit: Visit, rest: str) -> Response:
    raise NotFound("There is no such page.")


READS: dict[str, Handler] = {
    "/": overview.page,
    "/lineage": lineage.page,
    "/models": models.catalog,
    "/models/{name}": models.page,
    "/sources": sources.listing,
    "/sources/{name}": sources.page,
    "/sources/{name}/pause": sources.pause,
    "/sources/{name}/resume": sources.resume,
    "/sinks": sinks.listing,
    "/sinks/{name}": sinks.page,
    "/plan": plans.page,
    "/runs": runs.listing,
    "/runs/{run_id}": runs.page,
    "/deployments": deployments.listing,
    "/deployments/clean-up": deployments.clean_up,
    "/deployments/{deployment_id}": deployments.page,
    "/quality": quality.page,
    "/revision": _revision,
    "/panels/connection": overview.connection,
    "/panels/overview": overview.panel,
    "/panels/first-steps": overview.first_steps,
    "/panels/lineage": lineage.panel,
    "/panels/models": models.catalog_panel,
    "/panels/models/{name}/standing": models.standing,
    "/panels/models/{name}/difference": models.difference,
    "/panels/models/{name}/preview": models.preview,
    "/panels/rows/{name}": models.rows,
    "/panels/sources": sources.listing_panel,
    "/panels/sources/{name}/health": sources.health,
    "/panels/sources/{name}/throughput": sources.throughput,
    "/panels/sources/{name}/messages": sources.messages,
    "/panels/sinks": sinks.listing_panel,
    "/panels/sinks/{name}": sinks.health,
    "/panels/plans/{action}": plans.review,
    "/panels/audits": quality.audits_panel,
    "/panels/runs": runs.listing_panel,
    "/panels/runs/{run_id}": runs.panel,
    "/panels/deployments": deployments.listing_panel,
    "/panels/deployments/{deployment_id}": deployments.panel,
    "/panels/deployments/{deployment_id}/standing": deployments.standing,
    "/panels/deployments/{deployment_id}/diff": deployments.diff,
    "/panels/deployments/{deployment_id}/readiness": deployments.readiness,
    "/{rest:path}": _missing,
}
# A model may pass a message on whole, so its rows are as closed to viewers as messages are.
_SHOWING_ROWS = {"/panels/sources/{name}/messages", "/panels/rows/{name}", "/panels/models/{name}/preview"}
# With these, a rollback can be made and followed even if the models have not compiled since the server began.
_NEEDING_NO_MODELS = ("/deployments", "/runs", "/cancel", "/connection")
WRITES: dict[str, Handler] = {
    "/actions/apply/{action}": plans.apply,
    "/actions/cancel/{run_id}": runs.cancel,
    "/actions/feed/{name}": sources.feed,
    "/actions/check/{kind}": quality.run,
    "/actions/start-sandbox": overview.start_sandbox,
}


def create_app(site: Site) -> ASGIApp:
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    turns = asyncio.Semaphore(_PANELS_AT_ONCE)
    writes = [_route(site, turns, "POST", path, handler) for path, handler in WRITES.items()]
    reads = [_route(site, turns, "GET", path, handler) for path, handler in READS.items()]
    monitoring = monitoring_routes(site.watch) if site.watch else []
    return Guard(
        Starlette(routes=[static, *monitoring, *writes, *reads]), site.token, site.access, bool(monitoring)
    )


def _route(site: Site, turns: asyncio.Semaphore, method: str, path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                return PlainTextResponse("This form is too large.", 413)
        given = QueryParams(body) if method == "POST" else request.query_params
        if not path.startswith("/panels"):
            return await run_in_threadpool(answer, request, given)
        async with _noticing_departure(request) as left, turns:
            if not left.is_set():
                return await run_in_threadpool(answer, request, given, left)
        return Response(status_code=204)

    def answer(request: Request, given: QueryParams, left: threading.Event | None = None) -> Response:
        visit = Visit(site, site.project.snapshot(), request.scope["path"], given, request.state.person, left)
        if visit.snapshot.graph is None and any(part in path for part in _NEEDING_NO_MODELS):
            visit = visit.going_by_what_is_live()
        try:
            if method == "POST" or path in _SHOWING_ROWS:
                visit.require_operator("do this" if method == "POST" else "see messages and rows")
            return handler(visit, **request.path_params)
        except StreamBuildError as error:
            failure, status = error, _STATUSES.get(type(error), 422)
        except Unwanted:
            return Response(status_code=204)
        except Exception as error:
            logging.getLogger(__name__).exception("%s failed", path)
            message = f"StreamBuild hit an unexpected {type(error).__name__}."
            failure, status = StreamBuildError(message, f"The output of `{site.program}` has more."), 500
        template = _FAILURES.get(path.split("/")[1], "failure.html")
        return visit.render(template, status, error=failure, status=status)

    return Route(path, endpoint, methods=[method])


@asynccontextmanager
async def _noticing_departure(request: Request) -> AsyncIterator[threading.Event]:
    """Gives an event that is set when the browser hangs up."""

    async def watch() -> None:
        # The body has been read, so no other message can come.
        await request.receive()
        left.set()

    left = threading.Event()
    watching = asyncio.create_task(watch())
    try:
        yield left
    finally:
        watching.cancel()
