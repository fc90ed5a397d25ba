"""Follows each how-to page: saves its files, runs its commands, and compares what they print.

A block with `title="path"` is a file. An `sh` block holds commands, each of which must succeed unless it
ends in `# exits with 1`. A `text` block is the output of the command before it. An `sql` block without a
title is sent to ClickHouse. `$DIGEST` is the digest that the command before has printed.
"""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from streambuild.cli.main import program
from tests.harness.manual import DOCS, code_blocks
from tests.harness.waiting import wait_until

REGISTRY = "http://localhost:8081"


def run(line, *more):
    name, *arguments = [*shlex.split(line, comments=True), *more]
    assert name == "streambuild"
    result = CliRunner().invoke(program, arguments, input="y\n", catch_exceptions=False)
    assert result.exit_code == int(line.endswith("# exits with 1")), f"{line}\n{result.output}"
    return result.stdout


def words(output):
    """The pages call their database `shop`, and a test has one of its own."""
    return re.sub(r"\btest_[0-9a-f]{10}\b", "shop", output).split()


def expect(shown, line, printed):
    # Messages take a moment to reach the models, so a query may have come too early.
    if line.startswith("streambuild query"):
        with suppress(AssertionError):
            wait_until(lambda: words(run(line)) == words(shown))
        printed = run(line)
    assert words(printed) == words(shown), f"{line}\n{printed}"


def use_shared_servers(project):
    """Points both targets of a new project at the tests' servers, which saves starting a sandbox."""
    connection = project.servers.connections[0]
    login = f'username = "{connection.username}", password = "{connection.password}"'
    address = f'host = "{connection.host}", port = {connection.port}'
    target = f'sandbox = false\ndatabase = "{project.database}"\nconnection = {{ {address}, {login} }}\n'
    project.write("streambuild_local.toml", f"[targets.sandbox]\n{target}[targets.dev]\n{target}")
    project.edit("streambuild_project.toml", "localhost:9092", project.servers.broker)
    project.edit("sources/events.yml", "topic: events", f"topic: {project.topic}")
    project.create_topic(project.topic)


# After a `source update`, a seek or a take-over, the sandbox's broker makes the consumer wait ten seconds.
PAGES = [
    pytest.param(
        page,
        id=page.stem,
        marks=[pytest.mark.slow] * (page.stem in ("avro", "skip-a-bad-stretch", "move-an-installation")),
    )
    for page in sorted((DOCS / "how-to").glob("*.md"))
]


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs_as_written(page, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, is_imported = code_blocks(page), False
    assert any(language == "text" for language, _, _ in blocks)
    if any(REGISTRY in text for _, _, text in blocks) and not project.servers.registry:
        pytest.skip("These servers have no schema registry.")
    printed = ""
    for language, file, text in blocks:
        if file:
            project.write(file, text.replace(REGISTRY, project.servers.registry))
            for topic in re.findall(r"(?m)^ +topic: (\S+)", text):
                project.create_topic(topic)
        elif language == "sh":
            for line in text.splitlines():
                if line.startswith("cd "):
                    os.chdir(line.removeprefix("cd "))
                    project.root = Path.cwd()
                    if not is_imported:
                        use_shared_servers(project)
                elif line.startswith("streambuild import"):
                    connection, is_imported = project.servers.connections[0], True
                    monkeypatch.setenv("STREAMBUILD_CLICKHOUSE_PASSWORD", connection.password)
                    login = ("--host", connection.host, "--port", str(connection.port))
                    printed = run(
                        line, *login, "--username", connection.username, "--database", project.database
                    )
                elif line.startswith("rm "):
                    for path in line.split()[1:]:
                        os.remove(path)
                elif "$DIGEST" in line:
                    printed = run(line.replace("$DIGEST", re.search(r"Plan digest: `(\w+)`", printed)[1]))
                else:
                    printed = run(line)
        elif language == "sql":
            for topic in re.findall(r"kafka_topic_list = '(.*?)'", text):
                project.create_topic(topic)
            for sql in filter(str.strip, text.replace("localhost:9092", project.servers.broker).split(";\n")):
                project.execute(sql.replace(" shop.", " "))
        else:
            assert language == "text"
            expect(text, line, printed)
