"""Input past a limit gets a short refusal."""

import pytest

from streambuild.project import variables
from streambuild.project.limits import MAX_ERRORS_PER_FILE, MAX_FILE_BYTES

LOCAL, SOURCES, MODEL = "streambuild_local.toml", "sources/more.yml", "pipelines/pl__main/m.sql"
LONG = f'[vars]\nlong = "{"x" * 999_000}"\n'
KAFKA = "kind: kafka, topic: t, replay_boundary: {mode: offsets}"


def lines(template, count):
    return "".join(template.replace("N+1", str(n + 1)).replace("N", str(n)) + "\n" for n in range(count))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({LOCAL: LONG + lines('vN = "N${long}"', 3000)}, "50,000,000 characters"),
        (
            {
                LOCAL: LONG,
                SOURCES: "sources:\n" + lines(f'- {{name: sN, {KAFKA}, settings: {{a: "N${{long}}"}}}}', 99),
            },
            "50,000,000 characters",
        ),
        ({LOCAL: "[vars]\n" + lines('vN = "${vN+1}"', 5000) + "v5000 = 1"}, "100 levels"),
        ({SOURCES: "sources:\n" + "- a\n" * (MAX_FILE_BYTES // 4 - 9)}, "100,000 keys"),
        ({LOCAL: "vars.a = [" + "1," * 1_000_000 + "]"}, "100,000 keys"),
        ({MODEL: "MODEL (tags [" + "a," * 1_000_000 + "]); SELECT 1"}, "100,000 keys"),
        ({LOCAL: "k" * 100_000 + " = 1"}, "Unknown key"),
    ],
    ids=["variables", "variables in sources", "chain", "yaml", "toml", "header", "long key"],
)
def test_one_short_error(project, files, expected):
    for file, text in files.items():
        project.write(file, text)
    error = project.error()
    assert expected in error.message and len(str(error)) < 1000


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (SOURCES, "sources:\n" + "- a\n" * 5000),
        (LOCAL, "[vars]\n" + lines('vN = "${wN}"', 200)),
        (MODEL, "MODEL (); SELECT " + lines("aN,", 500) + "b"),
    ],
    ids=["yaml", "toml", "sql"],
)
def test_a_file_full_of_mistakes_shows_only_the_first(project, file, text):
    *shown, last = project.write(file, text).errors()
    assert len(shown) == MAX_ERRORS_PER_FILE and "the rest are not shown" in last.message


def test_commas_in_text_and_comments_are_no_list_items(project):
    commas = "," * 110_000
    text = f'# {commas}\nvars.a = "\\"{commas}"\nvars.b = """\n"{commas}\n"""\nvars.c = \'{commas}\''
    assert project.write(LOCAL, text).compile().settings.variables["c"] == commas


def test_a_secret_that_is_read_again_and_again_counts_once(project, monkeypatch):
    monkeypatch.setattr(variables, "MAX_EXPANDED_TOTAL", 10)
    project.write(LOCAL, 'vars.p = "12345678"')
    project.write(SOURCES, f'sources: [{{name: s, {KAFKA}, settings: {{kafka_sasl_password: "x${{p}}"}}}}]')
    source = project.compile().sources["s"]
    assert source.secrets() == source.secrets() == {"kafka_sasl_password": "x12345678"}
