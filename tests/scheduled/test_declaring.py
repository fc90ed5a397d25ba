import pytest

from streambuild.catalog import Dictionary, Schedule
from streambuild.compiler.compile import compile_project
from streambuild.errors import ProjectError
from streambuild.project.settings import Overrides

BASE = {
    "base": ('order_by ["id"]', 'SELECT 1::UInt64 AS id, 2::Int32 AS n FROM __source("events")'),
    "names": ('kind dictionary, key ["id"]', 'SELECT id::UInt64, n::Int32 FROM __ref("base")'),
    "hourly": ('refresh "1 hour"', 'SELECT count()::UInt64 AS id FROM __ref("base") FINAL'),
    "of_day": ("kind view", 'SELECT * FROM __ref("base") WHERE today() = {day:Date}'),
}
STREAMING = 'order_by ["id"]'


@pytest.fixture
def compiled(tmp_path):
    def compile_with(header, sql):
        (tmp_path / "streambuild_project.toml").write_text(
            'name = "shop"\ndefault_target = "t"\n[targets.t]\ndatabase = "d"'
        )
        (tmp_path / "sources").mkdir(exist_ok=True)
        (tmp_path / "sources/events.yml").write_text(
            "sources: [{name: events, kind: kafka, broker_list: 'k:1', topic: t, "
            "replay_boundary: {mode: offsets}}]"
        )
        folder = tmp_path / "pipelines/pl__main"
        folder.mkdir(parents=True, exist_ok=True)
        for name, (keys, body) in {**BASE, "m": (header, sql)}.items():
            (folder / f"{name}.sql").write_text(f"MODEL ({keys});\n{body}")
        return compile_project(tmp_path, Overrides())

    return compile_with


def test_a_scheduled_model_reads_anything_with_any_sql(compiled):
    graph = compiled(
        'refresh "5 minutes", append true',
        """SELECT now()::DateTime AS at, (row_number() OVER ())::UInt64 AS place
        FROM __ref("of_day")(day = today()) AS a JOIN __ref("hourly") AS b USING id,
            __source("events") LIMIT 3
        UNION ALL SELECT now(), dictGet(__ref("names"), 'n', 1)""",
    )
    model = graph.models["m"]
    assert (model.schedule, model.driving, model.storage.order_by) == (Schedule("5 MINUTE", True), None, ())
    assert {edge.upstream for edge in graph.edges if edge.downstream == "m"} == {
        "of_day",
        "hourly",
        "events",
        "names",
    }
    assert graph.scheduled_inputs(model) == ["hourly"]
    assert graph.warnings == ()


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('key "id"', Dictionary(("id",), "hashed", 300)),
        ('key ["id"], layout "FLAT()", lifetime 0', Dictionary(("id",), "flat", 0)),
        (
            'key ["n"], layout sparse_hashed, lifetime "2m"',
            Dictionary(("n",), "complex_key_sparse_hashed", 120),
        ),
        ('key ["id", "n"], lifetime "1 HOUR"', Dictionary(("id", "n"), "complex_key_hashed", 3600)),
    ],
)
def test_a_dictionary_gets_a_layout_that_fits_its_key(compiled, header, expected):
    graph = compiled(
        f"kind dictionary, {header}", 'SELECT id::UInt64, n::Int32, 1::UInt8 AS v FROM __ref("base")'
    )
    assert (graph.models["m"].dictionary, graph.models["m"].relation) == (expected, "dict__m")


@pytest.mark.parametrize(
    ("header", "sql", "message"),
    [
        ('refresh "soon"', "SELECT 1::UInt8 AS id", "must be an interval"),
        (f"{STREAMING}, append true", 'SELECT id::UInt64 FROM __ref("base")', "only to a scheduled model"),
        ('refresh "1 DAY", history keep', "SELECT 1::UInt8 AS id", "never replayed"),
        ('refresh "1 DAY"', "SELECT 1 AS id", "has no type"),
        ('kind view, refresh "1 DAY"', "SELECT 1", "does not apply to a view"),
        ('kind view, key ["id"]', "SELECT 1", "only to a dictionary"),
        ("kind dictionary", "SELECT 1::UInt8 AS id, 2::UInt8 AS v", "needs a `key`"),
        ('kind dictionary, key ["ide"]', "SELECT 1::UInt8 AS id, 2::UInt8 AS v", "not an output"),
        ('kind dictionary, key ["id"]', "SELECT 1::Nullable(UInt8) AS id, 2::UInt8 AS v", "Nullable"),
        ('kind dictionary, key ["id"]', "SELECT 1::UInt8 AS id", "besides its key"),
        ('kind dictionary, key ["id"], layout flat', "SELECT ''::String AS id, 2::UInt8 AS v", "unsigned"),
        (STREAMING, 'SELECT id::UInt64 FROM __ref("hourly")', "is refreshed, so it cannot drive"),
        (STREAMING, 'SELECT id::UInt64 FROM __ref("names")', "is a dictionary, so it cannot drive"),
        (STREAMING, 'SELECT id::UInt64 FROM __ref("of_day")(day = 1)', "cannot read a view"),
        (STREAMING, 'SELECT id::UInt64 FROM __ref("base") WHERE id = {id:UInt8}', "Only a view can take"),
        ("kind view", "SELECT dictGet(__ref('base'), 'n', 1)", "`base` is not a dictionary"),
        ("kind view", "SELECT dictIsIn(__ref('names'), 1, 2)", "`dictIsIn` cannot take a reference"),
        ("kind view", 'SELECT * FROM __ref("of_day")', "takes {day:Date}"),
        ("kind view", 'SELECT * FROM __ref("of_day")(dya = 1)', "takes {day:Date}"),
        ("kind view", 'SELECT * FROM __ref("base")(day = 1)', "takes no parameters"),
        ("kind view", "SELECT {a:UInt8} + {a:Int8}", "is UInt8 further up"),
        ("kind view", "SELECT * FROM {a:Identifier}", "would stand for a name"),
    ],
)
def test_a_mistake_is_reported_once_and_in_its_file(compiled, header, sql, message):
    with pytest.raises(ProjectError) as caught:
        compiled(header, sql)
    (error,) = (found for found in caught.value.diagnostics if found.severity == "error")
    assert message in error.message
    assert error.file == "pipelines/pl__main/m.sql"


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT id::UInt64 FROM __ref("base") LIMIT 1',
        'SELECT DISTINCT id::UInt64 FROM __ref("base")',
        'SELECT id::UInt64, (row_number() OVER ())::UInt64 AS place FROM __ref("base")',
        'SELECT id::UInt64, avg(n)::Float64 AS mean FROM __ref("base") GROUP BY id',
        'SELECT id::UInt64 FROM __ref("base") GROUP BY id',
        'SELECT id::UInt64 FROM __ref("base") WHERE id IN __ref("base", ref_type="reference")',
    ],
)
def test_a_warning_about_single_inserts_names_a_schedule_which_cures_it(compiled, sql):
    (warning,) = compiled(STREAMING, sql).warnings
    assert 'refresh "5 MINUTE"' in warning.hint
    assert compiled(f'{STREAMING}, refresh "5 MINUTE"', sql).warnings == ()


def test_only_a_bare_star_hides_the_columns_of_a_view(compiled):
    sql = 'SELECT cityHash64(*)::UInt64 AS a, sipHash64(*) AS b, * APPLY sum FROM __ref("base")'
    columns = compiled("kind view", sql).models["m"].columns
    assert [(column.name, column.type) for column in columns] == [("a", "UInt64"), ("b", ""), ("*", "")]
