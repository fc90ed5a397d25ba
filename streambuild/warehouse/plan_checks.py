"""Has the server try a plan's SELECTs and DDL, without creating anything."""

from collections.abc import Sequence
from dataclasses import replace

from streambuild.concurrency import concurrently
from streambuild.errors import Diagnostic
from streambuild.planner.plan import Check
from streambuild.warehouse.blame import blame
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.syntax import place_syntax_error

# A read-only user may plan. Checks that the server refuses to run are skipped, and the build makes them.
_NOT_ALLOWED = ("ACCESS_DENIED", "READONLY")
_DESCRIBE = "DESCRIBE "
_BATCH = 20


def run_checks(client: Client, checks: Sequence[Check]) -> list[Diagnostic]:
    """Runs the checks, and returns their errors.

    If there are syntax errors, only those are returned, because a missing comma hides a column and so causes
    false errors downstream.
    """
    misparsed: set[Diagnostic] = set()

    def attempt(check: Check) -> Diagnostic | None:
        try:
            client.execute(_sql_of(check, client))
        except ServerError as error:
            is_telling = not (check.control and attempt(replace(check, sql=check.control, control=None)))
            is_telling = is_telling and (check.only_errors is None or error.name in check.only_errors)
            if is_telling and error.name not in _NOT_ALLOWED:
                place = (check.subject, check.file, check.line, check.authored)
                if found := place_syntax_error(error, check.sql, *place):
                    misparsed.add(found)
                return found or blame(error, *place, check.hint)
        return None

    errors = list(filter(None, concurrently(attempt, _without_accepted_queries(client, checks))))
    # A model's query is checked before its table, whose columns come from the same text.
    first_in_file = {error.file: error for error in reversed(errors) if error in misparsed}
    return list(reversed(first_in_file.values())) or errors


def _without_accepted_queries(client: Client, checks: Sequence[Check]) -> list[Check]:
    """Tries the queries in batches, which halves the server's work when none has an error."""

    def accepted(batch: Sequence[Check]) -> Sequence[Check]:
        queries = (_sql_of(check, client).removeprefix(_DESCRIBE) for check in batch)
        union = " UNION ALL ".join(f"SELECT ignore(*) FROM {query}" for query in queries)
        try:
            client.execute(f"{_DESCRIBE}({union})")
        except ServerError:
            return ()
        return batch

    described = [check for check in checks if check.sql.startswith(f"{_DESCRIBE}(") and not check.only_errors]
    batches = [described[start : start + _BATCH] for start in range(0, len(described), _BATCH)]
    passed = {check for batch in concurrently(accepted, batches) for check in batch}
    return [check for check in checks if check not in passed]


def _sql_of(check: Check, client: Client) -> str:
    return check.with_secrets(client.reveal) if check.with_secrets else check.sql
