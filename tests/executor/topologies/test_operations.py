"""What docs/reference/operations.md says of versions, grants and disk space."""

import os
import re
import signal
from contextlib import suppress
from dataclasses import replace

import pytest

from streambuild.errors import StreamBuildError
from streambuild.warehouse import client as client_module
from streambuild.warehouse.client import Client
from tests.harness.servers import REPOSITORY
from tests.harness.waiting import wait_until

MANUAL = (REPOSITORY / "docs/reference/operations.md").read_text("utf-8")
READ_ONLY = "<reading><readonly>2</readonly></reading><frozen><readonly>1</readonly></frozen>"


def test_the_version_is_checked_on_connect(project, monkeypatch):
    assert "ClickHouse {}.{} or later".format(*client_module.OLDEST_VERSION) in MANUAL
    project.with_stream(adopted=True)
    monkeypatch.setattr(client_module, "OLDEST_VERSION", (99, 1))
    assert "needs 99.1 or later" in project.build(code=1)
    assert list(project.tables()) == ["incoming"]


def test_the_plan_checks_the_disk(project, pretend):
    project.with_stream(adopted=True).send(5000)
    assert project.workspace().catalogs()[0].free_bytes > 0
    # The size of a first build is a guess, so it is never refused.
    pretend(free_bytes=100)
    assert "The disk holds both copies" in project.build()
    before = project.tables()
    assert "Free some space" in project.build(code=1)
    assert project.tables() == before
    size = project.value(
        "SELECT total_bytes FROM system.tables WHERE database = currentDatabase() AND name = 'tbl__parsed'"
    )
    pretend(free_bytes=size * 3 // 2)
    assert "The disk holds both copies" in project.json("plan")["warnings"][0]
    pretend(free_bytes=size * 3)
    assert project.json("plan")["warnings"] == []


def add_users(folder, servers, users):
    """The embedded engine reads its users only as it starts, and the sandbox restarts one that ends."""
    for home in folder.glob("shard*"):
        file = home / "users.xml"
        text = file.read_text().replace("<profiles>", f"<profiles>{READ_ONLY}")
        file.write_text(text.replace("<users>", f"<users>{''.join(users.values())}"))
        os.kill(int((home / "pid").read_text()), signal.SIGKILL)

    def signs_in(connection):
        with suppress(StreamBuildError):
            return Client(replace(connection, username=next(iter(users))), "default")

    wait_until(lambda: all(map(signs_in, servers.connections)))


@pytest.fixture(scope="module")
def with_users(two_servers, shards_folder):
    """`builder` has the manual's grants, on every test's database. The others can only read."""

    def user(name, profile, grants):
        login = f"<password>{two_servers.connections[0].password}</password><profile>{profile}</profile>"
        queries = "".join(f"<query>{grant.replace('shop.*', 'test_*.*')}</query>" for grant in grants)
        return f"<{name}>{login}<grants>{queries}</grants></{name}>"

    reading = ["GRANT SELECT ON shop.*", "GRANT SELECT ON system.detached_tables"]
    users = {
        "builder": user("builder", "default", re.findall(r"(?ms)^(GRANT .*?) TO builder;", MANUAL)),
        "reader": user("reader", "reading", reading),
        "frozen": user("frozen", "frozen", reading),
    }
    add_users(shards_folder, two_servers, users)


@pytest.mark.slow
def test_the_listed_grants_are_enough(with_users, sharded):
    user = ["--username", "builder"]
    sharded.with_stream(adopted=True).kafka_source("unread")
    source = "{name: names, kind: file, path: a.csv, columns: {a: Int8}}"
    sharded.write("sources/names.yml", f"sources: [{source}]")
    sharded.write("a.csv", "a\n1\n")
    sharded.send(10)
    sharded.build(*user)
    sharded.build(*user)
    assert sharded.json("doctor", *user)["findings"] == []
    assert sharded.json("query", 'SELECT events FROM __ref("report")', *user)["rows"] == [[10]]
    sharded.run("verify", *user)
    sharded.assert_tidy()


@pytest.mark.long
def test_a_read_only_user_can_query_and_export(with_users, sharded):
    sharded.with_stream(adopted=True).configure()
    sharded.send(10)
    sharded.build()
    query = ["query", 'SELECT events FROM __ref("report")', "--username", "reader"]
    assert sharded.json(*query)["rows"] == [[10]]
    sharded.run(*query, "--output", sharded.root / "out.csv")
    assert (sharded.root / "out.csv").read_text() == '"events"\n10\n'
    assert "readonly = 2" in sharded.run(*query[:-1], "frozen", code=1).output
