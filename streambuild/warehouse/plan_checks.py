"""Has the server try a plan's SELECTs and DDL, without creating anything."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from streambuild.errors import Diagnostic
from streambuild.planner.plan import Check
from streambuild.warehouse.blame import blame
from streambuild.warehouse.client import Client, ServerError

# A reader may plan; its checks are then made by the build.
_NOT_ALLOWED = ("ACCESS_DENIED", "READONLY")


def run_checks(client: Client, checks: Sequence[Check]) -> list[Diagnostic]:
    def attempt(check: Check) -> Diagnostic | None:
        try:
            client.execute(check.sql, secret=check.secret)
        except ServerError as error:
            is_telling = not (check.control and attempt(replace(check, sql=check.control, control=None)))
            if is_telling and error.name not in _NOT_ALLOWED:
                return blame(error, check.subject, check.file, check.line, check.authored, check.hint)
        return None

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(attempt, checks)))
