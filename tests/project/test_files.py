import os

import pytest

from streambuild.errors import ProjectError
from streambuild.project.files import find_files, read_text
from streambuild.project.limits import MAX_FILE_BYTES
from streambuild.project.problems import Problems

TEXT = "# Café €\nsecond\n"


def read(folder, content):
    problems = Problems(folder.write(files={"a.sql": content}).root)
    return read_text(folder.root, "a.sql", problems), problems.diagnostics


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends_make_no_difference(folder, encoding, newline):
    assert read(folder, ("\ufeff" + TEXT.replace("\n", newline)).encode(encoding)) == (TEXT, ())


def test_windows_1252_is_read_with_a_warning(folder):
    text, (warning,) = read(folder, TEXT.encode("cp1252"))
    assert (text, warning.severity, warning.excerpt) == (TEXT, "warning", "# Café €")


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (TEXT.encode() + b"\xff", 3, "not UTF-8"),
        ("SELECT".encode("utf-16-le"), 1, "not UTF-8"),
        (b" " * (MAX_FILE_BYTES + 1), None, "8 MiB"),
    ],
    ids=["damaged", "no mark", "large"],
)
def test_unreadable_content(folder, content, line, message):
    text, (error,) = read(folder, content)
    assert (text, error.line) == (None, line)
    assert message in error.message


def test_a_broken_link_or_a_pipe_is_an_error(folder):
    (folder.root / "link.sql").symlink_to("nowhere")
    os.mkfifo(folder.root / "pipe.sql")
    problems = Problems(folder.root)
    assert [read_text(folder.root, name, problems) for name in ("link.sql", "pipe.sql")] == [None, None]
    assert len(problems.diagnostics) == 2


def test_litter_is_skipped(folder):
    litter = [
        ".DS_Store",
        "._m.sql",
        ".m.sql.swp",
        "m.sql~",
        "#m.sql#",
        ".#m.sql",
        "pipeline.toml.bak",
        ".git/x.sql",
    ]
    files = {
        f"{parent}/{name}": b"\0" for name in litter for parent in ("pipelines", "pipelines/pl__a", "sources")
    }
    assert folder.write(files=files).load().pipelines["pl__a"].model_files == ("pipelines/pl__a/m.sql",)


def test_links_are_followed_without_loops_or_repeats(folder):
    folder.write(files={"tests/real/a.sql": "", "elsewhere/b.sql": ""})
    links = {"alias": "real", "real/loop": "..", "root": "..", "shared": "../elsewhere", "self": "self"}
    for name, target in links.items():
        (folder.root / "tests" / name).symlink_to(target)
    problems = Problems(folder.root)
    assert find_files(folder.root, "tests", ".sql", problems) == ["tests/real/a.sql", "tests/shared/b.sql"]
    assert find_files(folder.root, "absent", ".sql", problems) == []
    assert problems.diagnostics == ()


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("sources/x.yaml", None),
        ("sources/x.YML", None),
        ("sources/nested/x.yml", None),
        ("pipelines/x.sql", None),
        ("pipelines/pl__a/x.SQL", None),
        ("pipelines/pl__a/x.sql.txt", None),
        ("streambuild.local.toml", None),
        ("source/x.yml", "source"),
    ],
)
def test_near_misses_get_a_warning(folder, file, named):
    assert folder.write(files={file: ""}).problem("warning").file == (named or file)


def test_deep_toml_is_refused(folder):
    for text in ("vars.a = " + "[" * 5000 + "]" * 5000, "vars" + ".a" * 60 + " = 1"):
        assert "nested" in folder.write(text).problem().message


def test_problems_raise_errors_with_the_warnings_beside_them(folder):
    problems = Problems(folder.write(files={"a.sql": "SELECT\n  password, \x1b[2J"}).root)
    problems.warn("Odd.", "b.sql", 9)
    problems.raise_errors()
    problems.error("Wrong.", "a.sql", 2)
    problems.error("Wrong.", "a.sql", 2)
    with pytest.raises(ProjectError, match="Wrong") as raised:
        problems.raise_errors()
    assert [found.excerpt for found in raised.value.diagnostics] == ["  password, ?[2J", None]
    assert [found.message for found in problems.warnings] == ["Odd."]
