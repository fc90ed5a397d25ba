"""The names of the relations that StreamBuild creates."""

import hashlib
import os
import re
import time

from streambuild.catalog import WORK_PREFIX, Mark

LOCK = "_streambuild_lock"
ENTRIES_PREFIX = "_streambuild_entries_"
RUNS = "_streambuild_runs"
AUDIT_RESULTS = "_streambuild_audits"
NOTIFICATIONS = "_streambuild_notifications"
# The `purpose` that `work` is given for a journal.
JOURNAL = "journal"
RUN_ID = r"\d{8}T\d{6}Z_[A-Za-z0-9]{1,32}"


def new_run_id() -> str:
    """An id such as `20260301T090000Z_4f2a1c`. Deployment ids have the same form."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}_{os.urandom(3).hex()}"


def kafka(source: str) -> str:
    return f"kafka__{source}"


def raw(source: str) -> str:
    """A managed source's landing table, a file's table, or the link to a PostgreSQL table."""
    return f"raw__{source}"


def feed(name: str, deployment: str | None = None) -> str:
    """The materialized view that fills a landing table, a stream or a model."""
    return staged(f"mv__{name}", deployment)


def pipe(model: str) -> str:
    """The materialized view that passes a model's rows into another model's table."""
    return f"_streambuild_pipe__{model}"


def elsewhere(database: str, table: str) -> str:
    """The name under which a catalog lists an adopted table of another database."""
    return f"`{database}`.`{table}`"


def split_elsewhere(relation: str) -> tuple[str, str] | None:
    found = relation.startswith("`") and re.fullmatch(r"`([^`]+)`\.`([^`]+)`", relation)
    return (found[1], found[2]) if found else None


def stream(source: str) -> str:
    return f"stream__{source}"


def tally(source: str) -> str:
    return f"_streambuild_tally__{source}"


def tally_feed(source: str) -> str:
    return f"_streambuild_count__{source}"


def progress(source: str) -> str:
    return f"_streambuild_progress__{source}"


def removals(source: str) -> str:
    return f"_streambuild_removals__{source}"


def entries(model: str, run_id: str) -> str:
    """The view that a dictionary loads from. Each build of the dictionary has its own."""
    return f"{ENTRIES_PREFIX}{run_id.partition('_')[2]}__{model}"


def distributed(model: str) -> str:
    return f"dist__{model}"


def staged(relation: str, deployment: str | None) -> str:
    return f"{relation}__{deployment}" if deployment else relation


def deployment_record(deployment: str) -> str:
    return f"_streambuild_deployment__{deployment}"


def hooks_record(project: str) -> str:
    return f"_streambuild_hooks__{_slug(project)}"


def watch_term(project: str, number: int | str) -> str:
    return f"_streambuild_watch__{_slug(project)}_{number}"


def _slug(project: str) -> str:
    """Several projects may share a database, and a project's name may be any text."""
    return hashlib.sha256(project.encode(errors="replace")).hexdigest()[:8]


def fits(mark: Mark, relation: str) -> bool:
    """Whether the relation has the name that its mark implies.

    It does not if it is someone's copy of one of our tables, since `CREATE TABLE ... AS` copies the comment
    too.
    """
    if relation.startswith(WORK_PREFIX):
        return True
    if mark.definition:
        return relation == staged(mark.definition.relation, mark.deployment)
    naming = {
        "kafka": kafka,
        "landing": raw,
        "lookup": raw,
        "postgres": raw,
        "stream": stream,
        "distributed": distributed,
    }
    return mark.role not in naming or relation == naming[mark.role](mark.name)


def work(run_id: str, purpose: str, name: str = "") -> str:
    """The name of a run's temporary table or view.

    The next writing command may drop whatever has such a name.
    """
    return f"{work_prefix(run_id)}{purpose}__{name}"


def work_prefix(run_id: str) -> str:
    return f"{WORK_PREFIX}{run_id.partition('_')[2]}__"
