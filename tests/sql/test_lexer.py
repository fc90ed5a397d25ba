import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambuild.sql.lexer import MAX_NESTING, SqlSyntaxError, flatten, nest, tokenize
from streambuild.sql.query import Binding
from streambuild.sql.quoting import identifier, literal, unquote
from streambuild.sql.references import names_read, parse_query

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
PIECES = [
    *"()[]'\"`$@#.,;*\\\n 1a",
    "/*",
    "*/",
    "--",
    "//",
    "$$",
    "__ref(",
    "'x'",
    "@m(",
    " FROM ",
    "ref_type=",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a -- b\n# c\n#! d\n// e\n/* f /* g */ h */ i", ["a", "i"]),
        ("""'a''b\\'c' "d""e" `f\\``""", ["'a''b\\'c'", '"d""e"', "`f\\``"]),
        ("$$a'$$ $t$ $$ -- $t$ a$b", ["$$a'$$", "$t$ $$ -- $t$", "a$b"]),
        ("1_000 0xFF 1e-3 0. 1a", ["1_000", "0xFF", "1e-3", "0.", "1a"]),
        ("t.1.x::T->y<=>z", ["t", ".", "1", ".", "x", "::", "T", "->", "y", "<=>", "z"]),
        ("@m('''it's)''', @n(1)) x", ["@m('''it's)''', @n(1))", "x"]),
        ("\ufeffZoë\u00a0x", ["Zoë", "x"]),
    ],
)
def test_tokens(text, expected):
    assert [token.text for token in tokenize(text)] == expected


@pytest.mark.parametrize(
    "text", ["a 'b", 'a "b', "a `b", "a /* /* */", "a $x$ b", "a @m(", "a (b", "a )", "[ )"]
)
def test_what_is_left_open_is_reported_where_it_starts(text):
    with pytest.raises(SqlSyntaxError) as raised:
        nest(tokenize(text))
    assert raised.value.offset == 2


def test_tokens_have_kinds_and_keys():
    tokens = tokenize("é _a 1 1a 'x' \u2018x\u2019 `x` \u201cx\u201d t. from <> $$x$$")
    kinds = "word word number word string string quoted quoted word symbol word symbol string"
    assert [token.kind for token in tokens] == kinds.split()
    assert [token.key for token in tokens[8:11]] == ["T", ".", ".from"]


def test_nesting_has_a_limit():
    assert len(flatten(nest(tokenize("(" * MAX_NESTING + ")" * MAX_NESTING)))) == 2 * MAX_NESTING
    with pytest.raises(SqlSyntaxError, match="nest more than"):
        nest(tokenize("(" * 100_000))


@seeded
@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_tokens_or_a_diagnostic(text):
    try:
        tokens = tokenize(text)
        assert all(text[token.start : token.end] == token.text for token in tokens)
        assert flatten(nest(tokens)) == tokens
        names_read(parse_query(text))
    except SqlSyntaxError as error:
        assert 0 <= error.offset < len(text)


@seeded
@given(st.text())
def test_a_quoted_name_or_value_is_one_token(text):
    assert [unquote(token.text) for token in tokenize(f"{identifier(text)} {literal(text)}")] == [text, text]


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("SELECT 1 FROM __ref('a');; -- end", "SELECT 1 FROM T AS `a`"),
        ('select 1 from __source("a") e final where 1', "select 1 from T AS e FINAL where 1"),
        ('FROM __ref("a") AS `x y`, __ref("b") LEFT JOIN z', "FROM T AS `x y`, T AS `b` LEFT JOIN z"),
        ("FROM __ref(\n\"a\", ref_type = 'mutable') FINAL ON", "FROM T AS `a` FINAL\n ON"),
        ('FROM t WHERE x IN __ref("a") AND f(1, __ref("b"))', "FROM t WHERE x IN T AND f(1, T)"),
        ('DESCRIBE __ref("a")', "DESCRIBE T"),
        ('DELETE FROM __ref("a") WHERE 1', "DELETE FROM T WHERE 1"),
        ("""SELECT '__ref("a");' -- __ref("b")""", """SELECT '__ref("a");' -- __ref("b")"""),
    ],
)
def test_references(text, rendered):
    assert parse_query(text).render(lambda reference: Binding("T", reference.name)) == rendered


@pytest.mark.parametrize(
    "call", ["__ref(a)", "__ref()", '__ref("a", "b")', '__ref("a", ref_type="ref")', "__ref('a'"]
)
def test_malformed_references(call):
    with pytest.raises(SqlSyntaxError) as raised:
        parse_query(f"SELECT 1 FROM {call}")
    assert raised.value.hint


def test_names_read():
    names = names_read(parse_query("SELECT count(*), a * `b c`, (2) * (e.n.x) FROM t WHERE d = 'text'"))
    assert {"a", "b c", "d", "x", "n.x"} <= names
    assert "text" not in names


@pytest.mark.parametrize(
    "outputs", ["*", "a, t.*", "DISTINCT ON (a) *", "* EXCEPT (a)", "cityHash64(*)", "COLUMNS('a')"]
)
def test_names_read_are_unknown_with_a_star(outputs):
    assert names_read(parse_query(f"SELECT {outputs} FROM t")) is None
