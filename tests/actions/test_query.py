"""`query` and its `--output`, through the command line."""

import pytest

ROWS = """SELECT key, '=' || toString(total) AS sum FROM __ref("totals") FINAL WHERE key < 2 ORDER BY key"""


@pytest.fixture
def built(project):
    project.with_stream(adopted=True).send(8)
    project.build()
    return project


def test_ref_reads_a_source_and_the_new_spelling_rebuilds_nothing(built):
    built.edit("pipelines/pl__main/parsed.sql", "__source(", "__ref(")
    assert built.json("plan", "--changed")["changes"] == []
    assert built.json("query", 'SELECT count() FROM __ref("events")')["rows"] == [[8]]
    built.build()
    built.assert_exact()
    assert built.json("verify")["models"][0]["outcome"] == "matches"


@pytest.mark.also_on_older
def test_the_extension_chooses_the_format_and_formulas_stay_text(built, tmp_path):
    def written(name, *flags):
        built.run("query", ROWS, "--output", tmp_path / name, *flags)
        return (tmp_path / name).read_bytes()

    assert written("a.csv") == b'"key","sum"\n0,"\'=7"\n1,"\'=1"\n'
    assert written("a.csv", "--raw") == b'"key","sum"\n0,"=7"\n1,"=1"\n'
    assert written("a.tsv") == b"key\tsum\n0\t'=7\n1\t'=1\n"
    assert written("a.jsonl") == b'{"key":0,"sum":"=7"}\n{"key":1,"sum":"=1"}\n'
    parquet = f"SELECT * FROM format(Parquet, unhex('{written('a.parquet').hex()}'))"
    assert built.rows(parquet) == [(0, "=7"), (1, "=1")]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT throwIf(number = 900, 'too far') FROM numbers(1000)", "too far"),
        ("SELECT nothing", "nothing"),
        ('SELECT * FROM __ref("totls")', "Did you mean `totals`?"),
        ("SELECT 1 FORMAT JSON", "Leave out FORMAT"),
        ("SELECT 'open", "never closed"),
        (" ; ", "empty"),
        ("DROP TABLE incoming", "only reads"),
    ],
)
def test_a_failure_is_explained_and_leaves_the_old_file(project, tmp_path, sql, cause):
    project.with_stream(adopted=True)
    path = tmp_path / "out" / "rows.csv"
    path.parent.mkdir()
    path.write_text("old")
    assert cause in project.run("query", sql, code=1).output
    assert cause in project.run("query", sql, "--output", path, code=1).output
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"
    assert "incoming" in project.tables()


def test_a_large_result_is_written_in_little_memory(project, peak_megabytes):
    project.with_stream(adopted=True)
    sql = "SELECT number, repeat('x', 1000) FROM numbers(300000) SETTINGS max_block_size = 5000"
    assert peak_megabytes(project, "query", sql, "--output", "big.csv") < 150
    assert (project.root / "big.csv").stat().st_size > 300_000_000
    (project.root / "big.csv").unlink()


def test_a_long_result_is_cut_on_screen_and_whole_in_json(project):
    project.with_stream(adopted=True)
    sql = "SELECT number FROM numbers(1500);"
    assert "1,000 rows shown" in project.run("query", "-", input=sql).output
    assert len(project.json("query", sql)["rows"]) == 1500


def test_a_model_that_is_not_built_is_named(project):
    project.with_stream(adopted=True)
    assert "`totals` has not been built" in project.run("query", ROWS, code=1).output


def test_no_number_is_rounded(project):
    project.with_stream(adopted=True)
    sql = "SELECT 0.1, toDecimal128('12345678901234567.89', 2), 18446744073709551615, 1 / 0"
    assert project.json("query", sql)["rows"] == [[0.1, "12345678901234567.89", 2**64 - 1, "inf"]]
