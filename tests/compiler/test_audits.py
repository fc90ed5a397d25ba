import pytest

from streambuild.sql.query import Binding
from streambuild.sql.quoting import literal

BODY = """SELECT kafka_key::Nullable(String) AS id, _replay_offset::Nullable(Int64) AS n,
[1]::Array(UInt8) AS list FROM __source("events")"""
UUID = "00000000-0000-4000-8000-00000000000A"


def audited(project, header):
    return project.model("orders", BODY, f"order_by [], {header}")


def violations(engine, audit, rows):
    structure = literal("id Nullable(String), n Nullable(Int64), list Array(UInt8)")
    tables = {"orders": f"values({structure}, {rows})", "rates": "(SELECT 'EUR' AS code)"}
    tables["users"] = "(SELECT 'u1' AS user_id)"
    return engine(audit.query.render(lambda reference: Binding(tables[reference.name], reference.name)))


@pytest.mark.parametrize(
    ("column", "use", "good", "bad"),
    [
        ("id", "not_null", "('a', 1, [])", "(NULL, 1, [])"),
        ("id", "unique", "('a', 1, []), (NULL, 1, []), (NULL, 1, [])", "('a', 2, [])"),
        ("id", "unique (columns [id, n])", "('a', 1, []), ('a', 2, [])", "('a', 2, [])"),
        ("id", """accepted_values (values ["it's", b])""", "('it''s', 1, []), (NULL, 1, [])", "('c', 1, [])"),
        ("n", "accepted_values (values [1, -2])", "('a', -2, [])", "('a', 2, [])"),
        ("n", 'expression_is_true (expression "n > 0 OR n = -5")', "('a', -5, [])", "('a', 0, [])"),
        ("n", "between (min -1, max 2.5)", "('a', -1, []), ('a', 2, []), ('a', NULL, [])", "('a', 3, [])"),
        ("n", "between (min 0)", "('a', 0, [])", "('a', -1, [])"),
        ("id", "length (min 1, max 3)", "('Zoë', 1, [])", "('', 1, [])"),
        ("list", "length (max 0)", "('a', 1, [])", "('a', 1, [1])"),
        ("id", "format (is email)", "('a.b@example.test', 1, []), (NULL, 1, [])", "('a@b', 1, [])"),
        ("id", "format (is uuid)", f"('{UUID}', 1, [])", f"('{UUID}0', 1, [])"),
        ("id", "format (is url)", "('https://example.test/a?b', 1, [])", "('example.test', 1, [])"),
        ("id", "relationships (to users, field user_id)", "('u1', 1, []), (NULL, 1, [])", "('u2', 1, [])"),
        ("id", "relationships (to rates, field code)", "('EUR', 1, [])", "('USD', 1, [])"),
    ],
)
def test_built_ins_find_exactly_the_bad_row(project, engine, column, use, good, bad):
    (audit,) = audited(project.users(), f"columns ({column} (audits [{use}]))").compile().audits
    assert violations(engine, audit, good) == []
    assert len(violations(engine, audit, f"{good}, {bad}")) == 1


def test_a_template_fills_raw_text_and_literals_but_not_strings_or_comments(project, engine):
    project.write("macros/m.py", "def lowered(column):\n    return f'lower({column})'\n")
    project.write(
        "audits/generic/not_null.sql",
        "AUDIT (severity warning);\nSELECT @column, @'column', 'a@column' FROM __ref(\"@model\") -- @no\n"
        "WHERE @lowered('@column') IN (@'banned') AND n > @least;",
    )
    (audit,) = (
        audited(project, """columns (id (audits [not_null (banned ["o'x", y] least 0)]))""").compile().audits
    )
    assert (audit.name, audit.severity, audit.inputs) == ("orders.id.not_null", "warning", ("orders",))
    assert violations(engine, audit, "('O''X', 1, []), ('y', 0, [])") == [["O'X", "id", "a@column"]]


def test_severity_and_warmup_come_from_the_nearest_place(project):
    project.configure('[defaults.audits]\nseverity = "warning"\nwarmup = "1m"').users()
    project.write("pipelines/pl__main/pipeline.toml", '[audit_defaults]\nwarmup = "2m"')
    audited(project, 'audits [not_null (column id), not_null (column id, severity error, description "d")]')
    project.write(
        "audits/deep/many.sql",
        'audit (name one) SELECT 1 FROM __ref("orders") AS audit\n'
        'AUDIT (name both); SELECT 1 FROM __ref("orders"), __ref("users");\n'
        'AUDIT (name own, warmup 1h, every 5m); SELECT 1 FROM __ref("users")',
    )
    graph = project.compile()
    assert [(audit.name, audit.severity, audit.warmup, audit.line) for audit in graph.audits] == [
        ("one", "warning", 120, 1),
        ("both", "warning", 60, 2),
        ("own", "warning", 3600, 3),
        ("orders.id.not_null", "warning", 120, 1),
        ("orders.id.not_null.2", "error", 120, 1),
    ]
    assert [audit.every for audit in graph.audits] == [None, None, 300, None, None]


def test_audits_of_disabled_models_are_left_out(project):
    audited(project, "enabled false, audits [not_null (column id)]")
    project.write("audits/a.sql", 'AUDIT (); SELECT 1 FROM __ref("orders")')
    assert project.compile().audits == ()


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("audits [not_nul]", "Did you mean `not_null`?"),
        ("audits [not_null]", "needs `column`"),
        ("audits [unique (columns [idd])]", "Did you mean `id`?"),
        ('audits [expression_is_true (expression "m > 0")]', "`m` is not an output"),
        ('audits [expression_is_true (expression "1) OR (1")]', "one SQL expression"),
        ("columns (id (audits [between]))", "needs `min` or `max`"),
        ("columns (id (audits [format (is phone)]))", "`email`, `uuid` or `url`"),
        ("columns (id (audits [not_null (severty warning)]))", "Did you mean `severity`?"),
        ("columns (id (audits [relationships (to user, field id)]))", "Did you mean `users`?"),
        ("columns (id (audits [relationships (to users, field userid)]))", "Did you mean `user_id`?"),
        ("columns (id (audits [not_null (name x), unique (name x)]))", "named `x` is already"),
        ("audits [above]", "needs `floor`"),
        ("audits [above (flor 1)]", "Did you mean `floor`?"),
    ],
)
def test_mistakes_in_a_use(project, header, expected):
    project.users().write(
        "audits/generic/above.sql", "AUDIT (); SELECT 1 FROM __ref('@model') WHERE n < @floor"
    )
    error = audited(project, header).error()
    assert expected in str(error)
    assert (error.file, error.line) == ("pipelines/pl__main/orders.sql", 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('SELECT 1 FROM __ref("orders")', "Expected the AUDIT header"),
        ("AUDIT (); SELECT 1", "reads a model"),
        ('AUDIT (); DROP TABLE __ref("orders")', "must be a SELECT"),
        ('AUDIT (); SELECT 1 FROM __ref("order")', "Did you mean `orders`?"),
        ('AUDIT (); SELECT 1 FROM __ref("orders"), __ref("users")', "cannot mix"),
        ('AUDIT (); SELECT 1 FROM __ref("orders"), __source("crm")', "PostgreSQL"),
        ('AUDIT (name a); SELECT 1 FROM __ref("orders") AUDIT (); SELECT 1', "each needs a `name`"),
    ],
)
def test_mistakes_in_a_file(project, text, expected):
    audited(project.users(), "").write("pipelines/pl__users/pipeline.toml", 'mode = "virtual"')
    assert expected in str(project.write("audits/a.sql", text).error())
