"""The last hold does little: unchanged views stay, and what is left goes in a few requests."""

import re
import signal
import threading

import pytest

from streambuild.warehouse.client import Client
from tests.harness.interference import before
from tests.harness.kills import Doomed
from tests.harness.project import SUMMING, TOTALS

BY_ID = 'order_by ["id"]'
UNCOUNTED = re.compile(r"_streambuild_lock|system.processes|^SELECT 1$")
VIEWS = ("mv__parsed", "mv__totals")


def renewed_by_a_build(project):
    old = project.tables()
    project.build()
    new = project.tables()
    assert all(new[name] != old.get(name) for name in ("tbl__parsed", "tbl__totals"))
    project.send(20)
    project.assert_exact()
    return [name for name in VIEWS if new[name] != old.get(name)]


@pytest.mark.also_on_older
@pytest.mark.parametrize("adopted", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_view_stays_unless_its_query_changed_and_feeds_the_new_table(project, adopted):
    project.with_stream(adopted).build()
    project.send(20)
    assert renewed_by_a_build(project) == []
    project.edit("pipelines/pl__main/totals.sql", "count()", "sum(1)")
    assert renewed_by_a_build(project) == ["mv__totals"]


@pytest.mark.slow
@pytest.mark.also_on_older
def test_a_view_that_was_broken_by_hand_is_made_again(built):
    built.execute("RENAME TABLE tbl__parsed TO aside")
    built.execute("RENAME TABLE aside TO tbl__parsed")
    renewed_by_a_build(built)
    query = f"SELECT key, 0::UInt64 AS events, amount AS total FROM {built.database}.tbl__parsed"
    built.execute(f"ALTER TABLE mv__totals MODIFY QUERY {query}")
    assert renewed_by_a_build(built) == ["mv__totals"]


@pytest.mark.slow
def test_a_view_that_runs_with_other_rights_is_made_again(built):
    built.outdate_view()
    assert renewed_by_a_build(built) == ["mv__parsed"]


@pytest.mark.slow
def test_a_view_is_made_again_when_a_function_in_it_has_changed(built):
    function = f"scaled_{built.database}"
    built.execute(f"CREATE FUNCTION {function} AS n -> n * 0")
    built.edit("pipelines/pl__main/totals.sql", "sum(amount)", f"sum({function}(amount))")
    built.build()
    built.execute(f"CREATE OR REPLACE FUNCTION {function} AS n -> n * 1")
    assert renewed_by_a_build(built) == ["mv__totals"]
    built.execute(f"DROP FUNCTION {function}")


@pytest.mark.slow
def test_healing_a_switch_that_had_ended_leaves_the_views_alone(built):
    old = built.tables()
    assert Doomed(built, ["build", "--auto-approve"], ["EXCHANGE", "__journal__"]).wait() == -signal.SIGKILL
    built.send(20)
    assert "Healed" in built.build("--changed")
    assert all(built.tables()[name] == old[name] for name in VIEWS)
    built.assert_exact()


def test_the_requests_of_the_last_hold_do_not_grow_with_the_models(built, monkeypatch):
    def requests_in_the_last_hold():
        built.build()
        for path in (built.root / "pipelines/pl__main").glob("totals*.sql"):
            path.write_text(path.read_text().replace("(amount", "(amount + 0"))
        sent, builder = [], threading.current_thread()

        def noting(send):
            def note_then_send(client, sql, *more, **named):
                # Other threads, the lock and the barriers keep their own time.
                if threading.current_thread() is builder and not UNCOUNTED.search(sql):
                    sent.append(sql.split()[0])
                return send(client, sql, *more, **named)

            return note_then_send

        with monkeypatch.context() as patch:
            patch.setattr(Client, "raw", noting(Client.raw))
            patch.setattr(Client, "execute", noting(Client.execute))
            built.build()
        start, end = (max(n for n, word in enumerate(sent) if word == w) for w in ("DETACH", "ATTACH"))
        return sent[start:end]

    few = requests_in_the_last_hold()
    for number in range(4):
        built.model(f"totals{number}", TOTALS, SUMMING)
    assert requests_in_the_last_hold() == few
    built.assert_exact()


@pytest.mark.slow
def test_an_error_among_joined_statements_names_its_model(built):
    built.model("copy", 'SELECT id::UInt64 AS id FROM __ref("parsed") WHERE id NOT IN banned', BY_ID)
    built.execute("CREATE TABLE banned (id UInt64) ENGINE = Memory")
    with before("CREATE TABLE", lambda: built.execute("DROP TABLE banned SYNC")):
        assert "pipelines/pl__main/copy.sql" in built.build(code=1)
    built.assert_tidy()


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["id != 105", pytest.param("0", marks=pytest.mark.also_on_older)])
def test_a_row_that_a_child_would_leave_out_is_still_tried_on_its_parent(built, condition):
    fragile = (
        "SELECT id::UInt64 AS id, throwIf(id = 105, 'not that one')::UInt8 AS bad FROM __source('events')"
    )
    built.model("fragile", fragile, BY_ID)
    built.model("picky", f'SELECT id::UInt64 AS id FROM __ref("fragile") WHERE {condition}', BY_ID)
    built.build()
    with before("EXCHANGE", lambda: built.send(10)):
        output = built.build(code=1)
    assert "`fragile` lacks rows" in output and "`parsed`" not in output
    built.assert_exact()
