import socket

import pytest


@pytest.fixture(scope="module")
def servers(two_shards):
    return two_shards


@pytest.mark.slow
def test_reports_cover_every_shard(project):
    project.with_stream(adopted=True)
    project.execute("INSERT INTO incoming (id, key) SELECT number, number % 7 FROM numbers(10)")
    project.build()
    second = project.clients[1]
    second.execute(f"INSERT INTO {project.database}.incoming (id) VALUES (100)")
    project.write("audits/small.sql", 'AUDIT ();\nSELECT id FROM __ref("parsed") WHERE id > 8')
    project.write(
        "audits/once.sql", 'AUDIT ();\nSELECT id FROM __ref("parsed") GROUP BY id HAVING count() > 1'
    )

    def violations():
        return {found["name"]: found["violations"] for found in project.json("audit", code=1)["audits"]}

    assert violations() == {"once": 0, "small": 3}
    project.configure(target='cluster = "sandbox"')
    assert violations() == {"once": 10, "small": 3}
    assert project.json("status")["models"][0]["rows"] == project.json("verify")["models"][0]["rows"] == 21

    second.execute(f"INSERT INTO {project.database}.tbl__totals VALUES (1, 1, 0)")
    second.execute(f"DROP TABLE {project.database}.mv__parsed")
    totals = project.json("verify", code=1)["models"][1]
    assert [(found["shard"], found["doubled"]) for found in totals["differences"]] == [(2, 1)]
    assert [problem["shard"] for problem in project.json("status", code=1)["models"][0]["problems"]] == [2]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        first = f"shards]]\nport = {project.client.connection.port}"
        project.edit("streambuild_project.toml", first, f"shards]]\nport = {closed.getsockname()[1]}")
        status, doctor = project.json("status", code=1), project.json("doctor", code=1)
    assert ([problem["shard"] for problem in status["problems"]], status["models"][0]["rows"]) == ([1], 11)
    assert [(it["kind"], it["shard"]) for it in doctor["findings"]] == [
        ("unreachable_shard", 1),
        ("not_fed", 2),
    ]


def test_a_message_that_landed_on_two_shards_fails_verify(project):
    project.with_stream().build()
    insert = f"INSERT INTO {project.database}.raw__events (_replay_offset) SELECT number FROM numbers"
    project.clients[0].execute(f"{insert}(0, 5000)")
    project.clients[1].execute(f"{insert}(5000, 10)")
    assert project.json("verify")["sources"][0]["on_several_shards"] == 0
    project.clients[1].execute(f"{insert}(4997, 3)")
    assert "3 messages landed on several shards" in project.run("verify", code=1).stdout
