"""The view that lands a Kafka table's messages, and the plain view that stands in for it during a pause.

A Kafka table that no materialized view reads consumes nothing, whoever starts it or restarts the server.
"""

from dataclasses import replace

from streambuild.catalog import Mark
from streambuild.catalog.details import IngestDetails
from streambuild.sql import names
from streambuild.sql.ddl import Ddl


def create_ingest(ddl: Ddl, select: str, mark: Mark, *, paused: bool) -> str:
    details = replace(mark.details_as(IngestDetails), paused_query=select)
    details = details if paused else replace(details, paused_query="", paused_by_seek=False)
    view, mark = names.feed(mark.name), replace(mark, details=details)
    return (
        ddl.create_record(view, mark) if paused else ddl.create_feed(view, names.raw(mark.name), select, mark)
    )
