"""File sources, through the command line."""

import json

import pytest

from streambuild.actions.builds import plan_build
from streambuild.errors import ProjectError
from streambuild.planner.gates import Approval
from streambuild.planner.request import BuildRequest
from tests.harness.project import KEYS
from tests.harness.traffic import traffic

LABELLED = """
    SELECT p.id::UInt64 AS id, n.label::String AS label FROM __ref("parsed") AS p
    LEFT JOIN __source("names", ref_type="reference") AS n ON p.key = n.key"""
LISTED = 'SELECT key::UInt64 AS key, label::String AS label FROM __source("names")'


def declare(project, path="lookups/names.csv", **columns):
    source = {"name": "names", "kind": "file", "path": path}
    source["columns"] = {"key": "UInt64", "label": "String", **columns}
    project.write("sources/names.yml", json.dumps({"sources": [source]}))


def label_all(project, label):
    project.write("lookups/names.csv", "key,label\n" + "".join(f"{key},{label}\n" for key in range(KEYS)))


def labels(project, table="tbl__labelled"):
    return dict(project.rows(f"SELECT label, count() FROM {table} GROUP BY label"))


@pytest.fixture
def listed(project):
    """A file and a view of it, with no stream."""
    declare(project)
    label_all(project, "old")
    project.model("listed", LISTED, "kind view")
    return project


@pytest.fixture
def joined(listed):
    listed.with_stream(adopted=True).model("labelled", LABELLED, 'order_by ["id"]')
    return listed


@pytest.mark.parametrize(
    ("suffix", "format"),
    [("csv", "CSVWithNames"), ("tsv", "TSVWithNames"), ("jsonl", "JSONEachRow"), ("parquet", "Parquet")],
)
@pytest.mark.also_on_older
def test_each_format_becomes_a_table(listed, suffix, format):
    content = listed.client.raw("SELECT number AS key, 'é' || toString(key) AS label FROM numbers(2)", format)
    (listed.root / f"lookups/names.{suffix}").write_bytes(content)
    declare(listed, f"lookups/names.{suffix}")
    listed.build()
    for table in ('__ref("listed")', '__source("names")'):
        assert listed.json("query", f"SELECT * FROM {table} ORDER BY key")["rows"] == [[0, "é0"], [1, "é1"]]


def test_a_file_from_a_spreadsheet_builds(listed):
    saved = "Price list\r\n\r\nPRICE;Label;Key\r\n1.234,50;Café;1\r\n;;\r\n"
    (listed.root / "lookups/names.csv").write_bytes(saved.encode("cp1252"))
    declare(listed, price="Decimal(9, 2)")
    listed.build()
    assert listed.rows("SELECT key, label, toString(price) FROM raw__names") == [(1, "Café", "1234.5")]


def test_a_guessed_encoding_warns_until_the_source_states_one(listed):
    def state(encoding):
        declare(listed)
        listed.edit("sources/names.yml", '"kind"', f'"encoding": "{encoding}", "kind"')

    file = listed.root / "lookups/names.csv"
    file.write_bytes("key,label\n1,Łódź\n".encode("cp1250"))
    assert "`encoding: windows-1250`" in listed.build()
    assert labels(listed, "raw__names") == {"£ódŸ": 1}
    # The first release stored this digest, so an upgrade reloads nothing.
    assert "03e952b3c78c75830c0e0c02cbf6939f967c4a90a82755085ecf513da88ff1ae" in listed.value(
        "SHOW CREATE raw__names"
    )

    state("Windows-1252")
    assert listed.json("plan", "--changed")["empty"]
    state("windows-1250")
    assert "guess" not in listed.build("--changed")
    assert labels(listed, "raw__names") == {"Łódź": 1}

    file.write_text("key,label\n1,Łódź\n2,Łódź\n", "utf-8-sig")
    listed.build("--changed")
    assert labels(listed, "raw__names") == {"Łódź": 2}
    file.write_text("key,label\n1,Kraków\n", "utf-8")
    assert "looks like UTF-8" in listed.run("compile").stderr
    state("klingon")
    assert "not a known encoding" in listed.run("compile", code=1).stderr


def test_it_is_loaded_only_when_it_changed_and_the_plan_names_who_joined_older_content(joined):
    joined.send(10)
    joined.build()
    before = joined.tables()
    label_all(joined, "old")
    assert joined.json("plan", "--changed")["empty"]

    label_all(joined, "new")
    plan = joined.json("plan", "--changed")
    assert [(change["action"], change["name"]) for change in plan["changes"]] == [("replace", "names")]
    assert "labelled joined older content of lookups/names.csv" in plan["notes"][0]
    joined.build("--changed")
    assert {name for name, uuid in joined.tables().items() if before[name] != uuid} == {"raw__names"}
    joined.send(5)
    assert labels(joined) == {"old": 10, "new": 5}

    # The note stays until its advice is taken.
    assert "--select names+" in joined.run("plan", "--changed").output
    joined.build("--select", "names+")
    assert labels(joined) == {"new": 15}
    assert joined.json("plan", "--changed")["notes"] == []


def test_readers_and_joins_see_one_whole_file_or_the_other(joined):
    joined.build()
    whole = f"SELECT throwIf(count() != {KEYS} OR uniqExact(label) != 1) FROM view__listed"
    with traffic(joined, reads=[whole]):
        for version in range(3):
            label_all(joined, version)
            joined.build("--changed")
    found = labels(joined)
    assert "" not in found and sum(found.values()) == joined.sent
    joined.assert_tidy()


def test_a_bad_value_names_row_and_column_and_loads_nothing(joined):
    joined.build()
    before = joined.tables()
    joined.write("lookups/names.csv", "key,label\n1,new\ntwo,new\n")
    output = joined.build(code=1)
    assert "lookups/names.csv:3" in output and "Column `key` (UInt64): 'two' is not a number" in output
    assert joined.tables() == before
    assert labels(joined, "raw__names") == {"old": KEYS}


def test_a_file_edited_while_the_plan_waits_is_not_loaded(listed):
    workspace = listed.workspace()
    plan = plan_build(workspace, BuildRequest())
    label_all(listed, "unseen")
    with pytest.raises(ProjectError, match="changed since the plan"):
        workspace.apply(plan, Approval())
    assert listed.tables() == {}


def test_a_parquet_file_that_gains_a_column_while_the_plan_waits_is_not_loaded(listed):
    def save(columns):
        (listed.root / "lookups/names.parquet").write_bytes(listed.client.raw(f"SELECT {columns}", "Parquet"))

    listed.write("sources/names.yml", "sources: [{name: names, kind: file, path: lookups/names.parquet}]")
    save("1 AS key, 'a' AS label")
    workspace = listed.workspace()
    plan = plan_build(workspace, BuildRequest())
    save("1 AS key, 'a' AS label, 2 AS more")
    with pytest.raises(ProjectError, match="changed since the plan"):
        workspace.apply(plan, Approval())
    assert listed.tables() == {}


@pytest.mark.parametrize(("suffix", "format"), [("csv", "CSVWithNames"), ("parquet", "Parquet")])
def test_a_file_with_no_rows_is_loaded_with_a_warning(listed, suffix, format):
    assert "no rows" not in listed.build()
    path = f"lookups/names.{suffix}"
    (listed.root / path).write_bytes(listed.client.raw("SELECT 1 AS key, 'a' AS label LIMIT 0", format))
    declare(listed, path)
    assert f"{path} has no rows, so joins to it will match nothing." in listed.build("--changed")
    assert labels(listed, "view__listed") == {}


def test_a_column_changes_together_with_the_models_that_read_it(joined):
    joined.send(10)
    joined.build()
    joined.write("lookups/names.csv", "key,label\n" + "".join(f"{key},5\n" for key in range(KEYS)))
    declare(joined, label="UInt8")
    assert "~ label String -> UInt8" in joined.build("--changed")
    joined.send(5)
    assert labels(joined) == {"5": 15}


def test_a_virtual_pipeline_joins_a_file(joined):
    joined.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
    joined.send(10)
    joined.build("--deployment-id", "20260101T000000Z_a")
    joined.send(5)
    assert labels(joined, "tbl__labelled__20260101T000000Z_a") == {"old": 15}


def test_a_file_drives_no_table(listed):
    listed.model("listed", LISTED, 'order_by ["key"]')
    assert "cannot drive a table model" in listed.build(code=1)


@pytest.mark.parametrize("path", ["../outside.csv", "lookups/link.csv", "{outside}"])
def test_a_path_cannot_leave_the_project(listed, path):
    outside = listed.root.parent / "outside.csv"
    outside.write_text("key,label\n1,private\n")
    (listed.root / "lookups/link.csv").symlink_to(outside)
    declare(listed, path.format(outside=outside))
    output = listed.build(code=1)
    assert "sources/names.yml" in output and "project" in output
    assert listed.tables() == {}


def test_a_removed_file_source_stays_until_pruned(listed):
    listed.with_stream(adopted=True).build()
    (listed.root / "sources/names.yml").unlink()
    (listed.root / "pipelines/pl__main/listed.sql").unlink()
    listed.build("--changed")
    assert "raw__names" in listed.tables()
    listed.build("--changed", "--prune")
    assert not {"raw__names", "view__listed"} & listed.tables().keys()


@pytest.mark.slow
def test_a_large_file_is_loaded_in_little_memory(listed, peak_megabytes):
    with (listed.root / "lookups/names.csv").open("w") as file:
        file.write("key,label\n")
        file.writelines(f"{key},{'x' * 4000}\n" for key in range(50_000))
    assert peak_megabytes(listed, "build", "--auto-approve") < 150
    assert listed.value("SELECT sum(length(label)) FROM raw__names") == 200_000_000
