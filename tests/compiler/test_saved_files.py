"""Files and names as people, editors and other systems leave them, and the limits on what they hold."""

import os
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest

from streambuild.compiler.compile import compile_project
from streambuild.compiler.selectors import select
from streambuild.project.limits import MAX_FILE_BYTES
from streambuild.project.settings import Overrides
from streambuild.sql.expressions import unformatted
from streambuild.sql.lexer import tokenize

EXAMPLE = Path(__file__).parents[2] / "example_project"
COMMENTS = {".sql": "--", ".py": "#", ".toml": "#", ".yml": "#"}
BODY = 'SELECT kafka_key::String AS k FROM __source("events")'


def meaning(root):
    graph = compile_project(root, Overrides())
    return (
        [(model.name, model.fingerprint, model.description) for model in graph.models.values()],
        [(source.name, source.kind) for source in graph.sources.values()],
        graph.pipelines,
        [(audit.name, audit.severity, unformatted(tokenize(audit.query.text))) for audit in graph.audits],
        [(test.name, test.models, len(test.cases)) for test in graph.tests],
        graph.warnings,
    )


def commented(text, suffix):
    ending = ";" * (suffix == ".sql")
    return f"{COMMENTS[suffix]} Zoë's; (file\n{text}{ending}\n{COMMENTS[suffix]} the end".encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text, _: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text, _: text.rstrip().encode("utf-16"),
        commented,
    ],
    ids=["bom crlf", "utf-16", "comments and semicolons"],
)
def test_every_kind_of_file_in_the_example(tmp_path, save):
    root = tmp_path / "Zoë's shop (copy)"
    shutil.copytree(EXAMPLE, root, ignore=shutil.ignore_patterns(".streambuild", "target"))
    for file in [file for file in root.rglob("*") if file.suffix in COMMENTS]:
        file.write_bytes(save(file.read_text("utf-8"), file.suffix))
        for litter in (".DS_Store", f"._{file.name}", f".{file.name}.swp", f"{file.name}~"):
            file.with_name(litter).write_bytes(b"\0\xff")
    assert meaning(root) == meaning(EXAMPLE)


@pytest.mark.parametrize("stored", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_accents_in_names_are_the_same_however_they_are_stored(project, stored, typed):
    on_disk, in_text = (unicodedata.normalize(form, "café 1") for form in (stored, typed))
    project.table(on_disk, pipeline=f"pl__{on_disk}").table("next", f'__ref("{in_text}")')
    project.write(f"audits/my folder/{on_disk}.sql", f"audit (); select 1 from __ref('{in_text}')")
    graph = project.compile()
    model = graph.models["café 1"]
    assert (model.relation, model.pipeline, graph.audits[0].name) == ("tbl__café 1", "pl__café 1", "café 1")
    assert select(graph, [f"{in_text}+"]) == {"café 1", "next"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not allow these names")
def test_names_that_other_systems_could_not_check_out(project):
    project.table("a", pipeline="pl__\u00e9").table("b", pipeline="pl__e\u0301").table(
        os.fsdecode(b"caf\xe9")
    )
    assert {error.message for error in project.errors()} == {
        "Two directories are named `pl__é`.",
        "This path is not UTF-8.",
    }


@pytest.mark.parametrize("written", ["8000", "8_000", "8e3", "8000.0"])
def test_numbers_in_settings(project, written):
    project.model("m", BODY, f"order_by [], settings (index_granularity {written}, ratio 0.5)")
    project.write("pipelines/pl__main/pipeline.toml", f"execution.replay.settings.max_block_size = {written}")
    model = project.compile().models["m"]
    assert repr(model.storage.settings) == "{'index_granularity': 8000, 'ratio': 0.5}"
    assert repr(model.replay_settings) == "{'max_block_size': 8000}"


def test_a_kafka_setting_may_group_its_digits_but_a_password_stays_as_typed(project):
    keys = "name: more, kind: kafka, topic: more, replay_boundary: {mode: offsets}"
    numbers = "kafka_max_block_size: 65_536, kafka_sasl_password: 1_000"
    project.write("sources/more.yml", f"sources: [{{{keys}, settings: {{{numbers}}}}}]")
    source = project.compile().sources["more"]
    assert (source.settings, source.secrets()) == (
        {"kafka_max_block_size": 65536},
        {"kafka_sasl_password": "1_000"},
    )


def test_curly_quotes_mean_what_they_mean_to_the_server(project):
    project.model("m", "SELECT kafka_key::String AS \u201cmy key\u201d FROM __source(\u2018events\u2019)")
    assert [column.name for column in project.compile().models["m"].columns] == ["my key"]


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        (f"```sql\nMODEL ();\n{BODY}\n```", 1, "Markdown fence"),
        (f"MODEL ();\n{BODY}\n#it's a note", 3, "only before a space"),
        (f"MODEL ();\n{BODY}\nWHERE k = \u2018a'", 3, "curly quote"),
        ("MODEL (kind view);\nSELECT k::String\nFROM {{ ref('a') }}", 3, "Jinja"),
        (f"MODEL ();\n<<<<<<< HEAD\n{BODY}\n=======\n{BODY}\n>>>>>>> main\n", 2, "merge conflict"),
    ],
    ids=["fence", "hash", "curly", "jinja", "conflict"],
)
def test_text_from_elsewhere_is_named(project, text, line, expected):
    error = project.write("pipelines/pl__main/m.sql", text).error()
    assert error.line == line
    assert expected in str(error)


def filled(start, piece):
    return start + piece * ((MAX_FILE_BYTES - len(start)) // len(piece))


@pytest.mark.parametrize(
    ("file", "start", "piece", "expected"),
    [
        ("pipelines/pl__main/m.sql", "MODEL (); SELECT ", "(", "more than 200 deep"),
        ("pipelines/pl__main/m.sql", "MODEL (tags ", "[", "more than 32 deep"),
        ("pipelines/pl__main/m.sql", "MODEL (); SELECT @m(", "\\'", "never closed"),
        ("tests/t.sql", "TEST (); SELECT ", "[", "more than 200 deep"),
        ("streambuild_local.toml", "vars.a = ", "[", "more than 50 deep"),
        ("sources/more.yml", "sources:\n", "- ", "more than 50 deep"),
        ("sources/more.yml", f"sources:\n- &long {'x' * 100_000}\n", "- *long\n", "8 MiB of text"),
    ],
    ids=["sql", "header", "macro call", "test", "toml", "yaml", "aliases"],
)
def test_a_file_of_the_largest_size_is_refused_at_the_limit_that_it_breaks(
    project, file, start, piece, expected
):
    assert expected in project.write(file, filled(start, piece)).error().message
