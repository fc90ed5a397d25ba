"""The outline of a SELECT: its CTEs, outputs, clauses and leftmost table. Expressions stay tokens."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field

from streambuild.frozen import frozen
from streambuild.sql.aggregates import aggregate_base
from streambuild.sql.lexer import Token, index_at, key_at, split, words
from streambuild.sql.quoting import unquote
from streambuild.sql.references import NOT_AN_ALIAS

_CLAUSES = words(
    "SELECT FROM PREWHERE WHERE GROUP HAVING WINDOW QUALIFY ORDER LIMIT OFFSET FETCH SETTINGS INTO FORMAT"
)
_SET_OPERATORS = words("UNION INTERSECT EXCEPT")
_BOUNDARIES = _CLAUSES | _SET_OPERATORS
INFIX_WORDS = words("AND OR NOT IN LIKE ILIKE BETWEEN IS DIV MOD REGEXP")
# After one of these comes a value or a name, even if it is spelt like a clause.
_BEFORE_A_VALUE = INFIX_WORDS | words(
    "AS WITH SELECT DISTINCT FROM JOIN ON USING PREWHERE WHERE HAVING QUALIFY BY CASE WHEN THEN ELSE"
)


@frozen
class Call:
    name: Token
    # At most one of these two is true.
    aggregate: bool
    window: bool


@dataclass(slots=True, eq=False)
class Cte:
    name: Token
    body: Token
    scope: "ChainMap[str, Cte]"


@dataclass(slots=True, eq=False)
class Select:
    tokens: Sequence[Token]
    scope: ChainMap[str, Cte]
    # The UNION, INTERSECT or EXCEPT that comes before this SELECT.
    operator: Token | None = None
    # Each clause's tokens under its first keyword, such as WITH or GROUP. The tokens include that keyword.
    clauses: dict[str, Sequence[Token]] = field(default_factory=dict)
    # DISTINCT or TOP.
    modifier: Token | None = None
    outputs: list[list[Token]] = field(default_factory=list)

    @property
    def tables(self) -> Sequence[Token]:
        """What follows FROM, joins included."""
        return self.clauses.get("FROM", ())[1:]

    @property
    def table_alias(self) -> str | None:
        """The name that qualifies the columns of the leftmost table."""
        tables = self.tables
        at = 2 if key_at(tables, 1) == "(" else 1
        explicit = key_at(tables, at) == "AS"
        at += explicit
        if at < len(tables) and tables[at].is_name and (explicit or tables[at].key not in NOT_AN_ALIAS):
            return unquote(tables[at].text)
        return unquote(tables[0].text) if tables else None


def is_subquery(token: Token) -> bool:
    while token.key == "(" and token.inner:
        if token.inner[0].key != "(":
            return token.inner[0].key in ("SELECT", "WITH", "FROM")
        if len(token.inner) > 1 and token.inner[1].key not in _SET_OPERATORS:
            return False
        token = token.inner[0]
    return False


def parse_selects(tokens: Sequence[Token], scope: ChainMap[str, Cte] | None = None) -> list[Select]:
    """One Select for each branch of a set operation. `tokens` are nested."""
    scope = ChainMap() if scope is None else scope
    marks = [
        at for at, token in enumerate(tokens) if token.key in _BOUNDARIES and _starts_a_clause(tokens, at)
    ]
    selects: list[Select] = []
    start, clause_marks = 0, []
    for mark in [*marks, len(tokens)]:
        if mark < len(tokens) and tokens[mark].key in _CLAUSES:
            clause_marks.append(mark - start)
            continue
        skip = start > 0 and key_at(tokens, start) in ("ALL", "DISTINCT")
        branch = tokens[start + skip : mark]
        if branch and is_subquery(branch[0]):
            found = parse_selects(branch[0].inner, scope)
        else:
            found = [_select(branch, [index - skip for index in clause_marks], scope)]
        if start:
            found[0].operator = tokens[start - 1]
        else:
            # The first branch's CTEs are visible in the others.
            scope = found[0].scope
        selects += found
        start, clause_marks = mark + 1, []
    return selects


def _starts_a_clause(tokens: Sequence[Token], index: int) -> bool:
    key, after = tokens[index].key, key_at(tokens, index + 1)
    if key in _SET_OPERATORS:
        return after in ("ALL", "DISTINCT", "SELECT", "WITH") or (
            after == "(" and is_subquery(tokens[index + 1])
        )
    if index == 0:
        return True
    if key in ("GROUP", "ORDER"):
        return after == "BY"
    before = tokens[index - 1]
    if key == "SELECT":
        return before.key != "AS"
    if key == "FROM" and before.key == ",":
        return bool(after) and (after == "(" or tokens[index + 1].is_name) and after not in ("AS", "FROM")
    if before.kind == "symbol":
        return before.closer is not None or (before.key == "*" and key == "FROM")
    return before.key not in _BEFORE_A_VALUE or key_at(tokens, index - 2) == "AS"


def _select(tokens: Sequence[Token], marks: list[int], scope: ChainMap[str, Cte]) -> Select:
    select = Select(tokens, scope)
    starts = {"WITH": 0} if key_at(tokens, 0) == "WITH" else {}
    for mark in marks:
        starts.setdefault(tokens[mark].key, mark)
    ends = [*starts.values(), len(tokens)][1:]
    select.clauses = {key: tokens[start:end] for (key, start), end in zip(starts.items(), ends, strict=True)}
    if "WITH" in starts:
        select.scope = scope.new_child()
        for item in with_items(select):
            if is_cte(item):
                select.scope[unquote(item[0].text)] = Cte(item[0], item[-1], select.scope)
    listed = select.clauses.get("SELECT", ())[1:]
    first, second = key_at(listed, 0), key_at(listed, 1)
    if first == "DISTINCT":
        select.modifier, listed = listed[0], listed[3 if second == "ON" else 1 :]
    elif first == "TOP" and second.isdigit():
        select.modifier, listed = listed[0], listed[4 if key_at(listed, 2) == "WITH" else 2 :]
    elif first == "ALL" and second not in ("::", ".", ",", "AS", ""):
        listed = listed[1:]
    select.outputs = split(listed)
    return select


def with_items(select: Select) -> list[list[Token]]:
    items = select.clauses.get("WITH", ())[1:]
    return split(items[1:] if key_at(items, 0) == "RECURSIVE" else items)


def is_cte(item: Sequence[Token]) -> bool:
    """Whether an item of a WITH is `name AS (SELECT ...)`, and not `expression AS name`."""
    return (
        len(item) > 2 and item[0].is_name and item[-2].key in ("AS", "MATERIALIZED") and is_subquery(item[-1])
    )


def find_calls(tokens: Sequence[Token]) -> list[Call]:
    """The function calls in nested tokens, outermost first. Calls inside subqueries are left out."""
    calls = []
    runs = [tokens]
    for run in runs:
        name = None
        for token in run:
            if token.closer and not is_subquery(token):
                runs.append(token.inner)
                if name and name.kind == "word" and token.key == "(":
                    listed = aggregate_base(name.text) is not None
                    window = listed and has_window(run, index_at(run, token.start))
                    calls.append(Call(name, listed and not window, window))
            name = token
    return calls


def has_window(tokens: Sequence[Token], index: int) -> bool:
    """Whether OVER follows the call whose arguments are at `index`."""
    while key_at(tokens, index) in ("(", "FILTER", "RESPECT", "IGNORE", "NULLS"):
        index += 1
    return key_at(tokens, index) == "OVER"
