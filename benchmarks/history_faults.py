"""Changes that keep history, for the fault benchmark. Each edits the project and gives a build's options."""

from itertools import count

from streambuild.wording import format_flag_time
from tests.harness.project import SUMMING, TOTALS
from tests.harness.waiting import wait_until

PARSED = "pipelines/pl__main/parsed.sql"
_numbers = count()


def add_column(project):
    project.edit(PARSED, "SELECT ", f"SELECT 1::UInt8 AS added_{next(_numbers)}, ")
    return ["--changed", "--forward-only"]


def keep_history(project):
    return ["--keep-history"]


def restate(project):
    now = "SELECT toUnixTimestamp(now())"
    # An earlier start could lie before the last edit or the loss of the source, and be refused.
    start = project.value(now) + 1
    wait_until(lambda: project.value(now) >= start)
    project.send(100)
    return ["--keep-history", "--start-time", format_flag_time(start), "--end-time", "2100-01-01"]


def re_sort(project):
    orders = ['order_by ["id"]', 'order_by ["key", "id"]']
    project.edit(PARSED, *(orders if orders[0] in (project.root / PARSED).read_text() else orders[::-1]))
    return ["--changed", "--forward-only"]


def change_codec(project):
    project.model("totals", TOTALS, f'{SUMMING}, columns (total (codec "ZSTD({1 + next(_numbers) % 9})"))')
    return ["--changed"]


CHANGES = (add_column, keep_history, restate, re_sort, change_codec)


def lose_the_source(project):
    """From here on, only the tables have the rows."""
    project.assert_exact()
    project.execute(f"TRUNCATE TABLE {'incoming' if project.adopted else 'raw__events'}")
