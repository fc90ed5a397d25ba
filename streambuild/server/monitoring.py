"""/metrics and /healthz. They answer from memory, and need none of the threads that pages wait in."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from streambuild.watching import metrics
from streambuild.watching.watch import Watch


def monitoring_routes(watch: Watch) -> list[Route]:
    async def scrape(_: Request) -> Response:
        return Response(metrics.exposition(watch), media_type=metrics.CONTENT_TYPE)

    async def health(_: Request) -> Response:
        """An outage of ClickHouse does not fail it, since a restart of this server would not help."""
        reading, is_alive = watch.reading, watch.is_alive
        warehouse = "unknown" if reading is None else "down" if reading.outage else "up"
        state = {
            "status": "ok" if is_alive else "failed",
            "warehouse": warehouse,
            "leader": watch.lease.is_held,
        }
        return JSONResponse(state, 200 if is_alive else 503)

    return [Route("/metrics", scrape), Route("/healthz", health)]
