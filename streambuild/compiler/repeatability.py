"""Works out whether a query gives the same rows over its whole input as it did one insert at a time."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from streambuild.compiler.driving import Level, follow
from streambuild.compiler.merging import ways_to_merge
from streambuild.sql.aggregates import aggregate_base
from streambuild.sql.lexer import Token, flatten, key_at, nest, split, tokenize
from streambuild.sql.outputs import call_of, plain_column, read_output, unbracket
from streambuild.sql.query import Query
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.references import parse_query
from streambuild.sql.select import parse_selects
from streambuild.sql.table_names import tables_named

# Functions whose result depends on the moment, the server, the block or a dictionary.
_UNREPEATABLE = re.compile(
    r"(?i:now(64|InBlock\d*)?|today|yesterday|current_\w+|UTC_?timestamp|hostName|uptime|version)"
    r"|rand(32|64|om\w*|[A-Z]\w*)?|generate(UUIDv\d|ULID|SnowflakeID|SerialID)|dict[A-Z]\w*|joinGet\w*"
    r"|rowNumberIn\w+|block(Number|Size)|neighbor|running[A-Z]\w*|(initialQ|q)ueryID|array(Partial)?Shuffle"
)
INPUT_ROWS = "_streambuild_input_rows"


class Repeatability:
    def __init__(self, query: Query, unrepeatable_inputs: Collection[str] = ()) -> None:
        """`unrepeatable_inputs` are the `unrepeatable` outputs of the model that drives this one."""
        self.query = query
        self._flat = tokenize(query.text)
        self._nested = nest(self._flat)
        top = parse_selects(self._nested)[0]
        self._outputs = [read_output(tokens) for tokens in top.outputs]
        self._path = follow(query, top, self._outputs)
        self._inherited = unrepeatable_inputs

    @property
    def levels(self) -> Sequence[Level]:
        """The SELECTs that the driving rows pass through, outermost first."""
        return self._path.levels

    @property
    def has_one_branch(self) -> bool:
        return len(self._path.ends) == 1

    @property
    def aggregates(self) -> bool:
        return any(level.aggregates for level in self._path.levels)

    @cached_property
    def aggregated(self) -> frozenset[str]:
        """The outputs that hold an aggregate, or are computed from one."""
        ways = ways_to_merge(self._path)
        return frozenset(output.name for output in self._outputs if output.name and ways[output.name])

    @cached_property
    def unrepeatable(self) -> frozenset[str]:
        """The outputs that get another value each time, such as `now()`."""
        found: set[str] = set()
        while more := {
            output.name
            for output in self._outputs
            if output.name
            and output.name not in found
            and any(self._varying(flatten(output.expression), found))
        }:
            found |= more
        return frozenset(found)

    def obstacle(self, *, keeps_one_row_per_key: bool) -> str | None:
        """Why it depends on timing or batching which rows the query gives. None if it does not."""
        in_outputs = {token for tokens in self._path.levels[0].select.outputs for token in flatten(tokens)}
        elsewhere = [token for token in self._flat if token not in in_outputs]
        if token := next(self._varying(elsewhere, self.unrepeatable), None):
            return f"`{token.text}` gives another value each time"
        if table := next((named for named in tables_named(self._nested) if named.is_certain), None):
            return f"it reads {table.spelling}, which may have changed since"
        constructs = (word for level in self._path.levels for word in _whole_table_sql(level))
        if word := next(
            (word for word in constructs if word != "DISTINCT" or not keeps_one_row_per_key), None
        ):
            return f"{word} sees one insert at a time"
        if any(reference is None or reference.ref_type for _, reference in self._path.ends):
            return "a branch of its UNION repeats with every insert"
        if token := next(self._path.second_reads(self._flat), None):
            return f"its second read of `{unquote(token.text)}` sees one insert at a time"
        return None

    @cached_property
    def combining(self) -> Mapping[str | None, str | None]:
        """For each output, the function that combines its per-insert values exactly, if there is one."""
        known: dict[str | None, str | None] = {}
        for level in reversed(self._path.levels):
            for output in level.definitions:
                # An inner cast may round; the outer ones are judged by their types.
                rounds = output.type and level is not self._path.levels[0] and "Int" not in output.type
                known[output.name] = None if rounds else _combining(output.expression, known)
        return known

    def uncast(self, columns: Collection[str]) -> Query:
        """The query, with the casts of these outputs removed."""
        text = self.query.text
        for tokens, output in reversed(
            list(zip(self._path.levels[0].select.outputs, self._outputs, strict=True))
        ):
            if output.name and output.name in columns:
                bare = text[output.expression[0].start : output.expression[-1].end]
                text = f"{text[: tokens[0].start]}{bare} AS {identifier(output.name)}{text[tokens[-1].end :]}"
        return parse_query(text)

    def counting(self) -> Query | None:
        """The query with one more output, INPUT_ROWS, which counts the input rows behind each row.

        Returns None if an inner SELECT aggregates.
        """
        top, *inner = self._path.levels
        if any(level.aggregates for level in inner):
            return None
        text, end = self.query.text, top.select.outputs[-1][-1].end
        return parse_query(f"{text[:end]}, {'count()' if top.aggregates else 1} AS {INPUT_ROWS}{text[end:]}")

    def _varying(self, tokens: Sequence[Token], aliases: Collection[str]) -> Iterator[Token]:
        for index, token in enumerate(tokens):
            if key_at(tokens, index + 1) == "(":
                if _UNREPEATABLE.fullmatch(token.text):
                    yield token
            elif token.is_name and ((name := unquote(token.text)) in aliases or name in self._inherited):
                yield token


def _whole_table_sql(level: Level) -> Iterator[str]:
    select = level.select
    if select.operator and select.operator.key != "UNION":
        yield select.operator.key
    if select.modifier:
        yield select.modifier.key
    yield from (key for key in ("LIMIT", "OFFSET", "FETCH", "QUALIFY") if key in select.clauses)
    if "HAVING" in select.clauses and level.aggregates:
        yield "HAVING"
    yield from (f"the window function `{call.name.text}`" for call in level.calls if call.window)
    joins = " ".join(token.key for token in select.tables)
    yield from re.findall(r"\b(?:RIGHT|FULL|PASTE|INNER ANY|(?<!LEFT )ANY(?! LEFT))(?: \w+){0,2} JOIN", joins)
    if any(token.key == "FILL" for token in select.clauses.get("ORDER", ())):
        yield "WITH FILL"


def _combining(tokens: Sequence[Token], known: Mapping[str | None, str | None]) -> str | None:
    tokens = unbracket(tokens)
    if column := plain_column(tokens):
        return known.get(unquote(column.text))
    if call := call_of(tokens):
        function, arguments = call
        if "Distinct" in function or key_at(tokens[1].inner, 0) == "DISTINCT":
            return None
        if re.fullmatch(r"toU?Int\d+", function) and (inner := call_of(arguments[0])):
            return "sum" if aggregate_base(inner[0]) == "count" else None
        base = aggregate_base(function)
        return "sum" if base in ("count", "sumWithOverflow") else base
    for operator in "+-":
        if len(terms := split(tokens, operator)) > 1:
            return "sum" if all(_combining(term, known) == "sum" for term in terms if term) else None
    return None
