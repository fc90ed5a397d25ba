"""Reads how the refreshes of scheduled models and the loads of dictionaries stand."""

from contextlib import suppress

from streambuild.frozen import frozen
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.stored_errors import summary_of


@frozen
class Refresh:
    """Times are seconds since 1970."""

    last_success: int | None
    next: int | None
    error: str | None
    stopped: bool = False
    running: bool = False
    # The view of a scheduled model that it reads is gone, so its turn never comes.
    is_stranded: bool = False


def read_refreshes(client: Client) -> dict[str, Refresh]:
    """The state of each refreshable view, by name. Empty if the server will not say."""
    with suppress(ServerError):
        rows = client.rows(f"""
            SELECT view, toUnixTimestamp(last_success_time) AS success,
                toUnixTimestamp(next_refresh_time) AS next, exception, status
            FROM system.view_refreshes WHERE database = {literal(client.database)}""")
        return {
            row["view"]: Refresh(
                row["success"] or None,
                row["next"] or None,
                summary_of(client, row["exception"]) or None,
                stopped=row["status"] == "Disabled",
                running=row["status"].startswith(("Running", "Scheduling")),
                is_stranded=row["status"] == "MissingDependencies",
            )
            for row in rows
        }
    return {}


def read_loads(client: Client) -> dict[str, Refresh]:
    """The same for each dictionary."""
    with suppress(ServerError):
        rows = client.rows(f"""
            SELECT name, toUnixTimestamp(last_successful_update_time) AS success, last_exception
            FROM system.dictionaries WHERE database = {literal(client.database)}""")
        return {
            row["name"]: Refresh(
                row["success"] or None, None, summary_of(client, row["last_exception"]) or None
            )
            for row in rows
        }
    return {}
