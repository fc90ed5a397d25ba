"""SQL that only the server can parse is blamed where the author wrote it."""

import pytest

from streambuild.browsing.previews import preview
from streambuild.errors import ProjectError

JOINED = '__source("cities", ref_type="reference")'
# Each starts on line 2 of its file. Then come the line of the mistake, the text there and the hint.
MISTAKES = {
    "comma": (
        'SELECT id::UInt64 AS id,\nkey::UInt64 AS key\namount::UInt64 AS amount\nFROM __ref("parsed")',
        4,
        "amount",
        "comma",
    ),
    "jion": (
        f'SELECT p.id::UInt64 AS id\nFROM __ref("parsed") AS p\nJION {JOINED} AS c\nON p.key = c.key',
        4,
        "JION",
        "`JOIN`",
    ),
    "jion_as_alias": (
        f'SELECT id::UInt64\nFROM __ref("parsed") JION\n{JOINED} USING key',
        3,
        "JION",
        "`JOIN`",
    ),
    "whre": (
        "SELECT id::UInt64, 'Łódź'::String AS city FROM __ref(\"parsed\") WHRE\nid > 1",
        2,
        "WHRE",
        "`WHERE`",
    ),
    "below_macro": (
        'SELECT @long()::UInt64 AS id\nFROM __ref("parsed") AS p\nWHRE id > 1',
        4,
        "WHRE",
        "`WHERE`",
    ),
    "in_macro": ('SELECT id::UInt64 AS id,\n@broken()::UInt64 AS n\nFROM __ref("parsed")', 3, "@broken", ""),
    "short": ('SELECT id::UInt64 AS id\nFROM __ref("parsed")\nWHERE id >', 4, ">", ""),
}


@pytest.fixture
def shop(project):
    project.with_stream(adopted=True)
    project.write("cities.csv", "key,city\n1,Oslo\n")
    project.write(
        "sources/c.yml", "sources: [{name: cities, kind: file, path: cities.csv, columns: {key: UInt64}}]"
    )
    project.write("macros/m.py", "def long():\n    return '(id\\n+\\n1)'\ndef broken():\n    return '(id 2)'")
    return project


def test_check_and_plan_name_the_place_and_spare_the_readers(shop):
    for name, (sql, *_) in MISTAKES.items():
        shop.model(name, sql, 'order_by ["id"]')
    shop.model("reader", 'SELECT key::UInt64 AS key FROM __ref("comma")', "kind view")
    assert "SQL syntax was not checked. `streambuild compile --check`" in shop.run("compile").stdout
    for command in (["compile", "--check"], ["plan"]):
        errors = {found["file"]: found for found in shop.json(*command, code=1)["diagnostics"]}
        assert len(errors) == len(MISTAKES)
        for name, (_, line, text, hint) in MISTAKES.items():
            found = errors[f"pipelines/pl__main/{name}.sql"]
            assert found["line"] == line and found["column"], found
            assert found["excerpt"][found["column"] - 1 :].startswith(text), found
            assert hint in (found["hint"] or "")


def test_audits_tests_and_previews_blame_the_file_at_fault(shop):
    shop.build()
    shop.write("audits/rule.sql", 'AUDIT ();\nSELECT id FROM __ref("parsed")\nWHRE id < 0')
    shop.write(
        "tests/t.sql",
        "TEST ();\nWITH __ref__parsed AS (SELECT 1 AS key, 1 AS amount),\n"
        "__expected__totals AS (SELECT 1 AS key\n1 AS total)\nSELECT 1",
    )
    assert "audits/rule.sql:3:1" in shop.run("audit", code=1).output
    assert "audits/rule.sql:3:1" in shop.run("compile", "--check", code=1).output
    assert "tests/t.sql:4:1" in shop.run("test", code=1).output

    shop.edit("pipelines/pl__main/totals.sql", "GROUP BY", "\nGRUOP BY")
    assert "totals.sql:5:1" in shop.run("test", code=1).output
    workspace = shop.workspace()
    with pytest.raises(ProjectError, match=r"totals\.sql:5:1"):
        preview(workspace, workspace.graph.models["report"])
