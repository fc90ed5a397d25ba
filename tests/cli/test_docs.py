"""The manual says what the program does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from streambuild.cli.main import program
from streambuild.sandbox import control
from tests.harness.manual import DOCS, code_blocks
from tests.harness.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]
INDEX = DOCS / "README.md"
PAGES = [
    *sorted(REPOSITORY.glob("*.md")),
    *sorted(DOCS.rglob("*.md")),
    REPOSITORY / "example_project/README.md",
]


def commands(group=program, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_the_reference_has_every_command_with_exactly_its_options():
    page = (DOCS / "reference/cli.md").read_text("utf-8")
    shared, listed = (
        re.search(rf"(?s)## {title}\n(.*?)\n## ", page)[1] for title in ("Shared options", "Commands")
    )
    rows = dict(re.findall(r"(?m)^\| `([a-z ]*[a-z])[^`]*` \|([^|]*)\|", listed))
    documented = {name: set(re.findall(r"--[\w-]+", own)) for name, own in rows.items()}
    actual = {
        name: {option.opts[0] for option in command.params if isinstance(option, click.Option)}
        - set(re.findall(r"--[\w-]+", shared))
        for name, command in commands()
    }
    assert documented == actual


def test_every_command_and_option_has_help():
    for name, command in commands():
        assert command.help, name
        assert all(option.help for option in command.params if isinstance(option, click.Option)), name


def test_the_index_lists_every_page():
    index = INDEX.read_text("utf-8")
    pages = [page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md") if page != INDEX]
    assert [page for page in pages if f"({page})" not in index] == []
    assert "(docs/README.md)" in (REPOSITORY / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    folder = tmp_path

    def run(line):
        done = subprocess.run(
            line,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": path},
            input="y\n",
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    blocks = code_blocks(DOCS / "tutorial.md")
    try:
        for language, file, text in blocks:
            if file:
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).write_text(text)
            elif language == "sh":
                for line in text.splitlines():
                    if line.startswith("cd "):
                        folder /= line.removeprefix("cd ")
                    else:
                        run(line)
            else:
                # The output of the last command, once the events have flowed.
                wait_until(lambda line=line, text=text: run(line).split() == text.split())
        assert len(blocks) > 10 and not control.find(control.project_folder(folder))
    finally:
        control.stop(control.project_folder(folder))
