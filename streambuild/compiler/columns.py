"""Checks that a model's body is one SELECT of named casts, and reads its columns from them."""

from collections.abc import Iterator
from functools import lru_cache

from streambuild.catalog import Column
from streambuild.compiler.blocks import Body
from streambuild.compiler.file_text import FileText
from streambuild.errors import did_you_mean
from streambuild.sql.lexer import Token, flatten
from streambuild.sql.outputs import Output, loose_operator, read_output
from streambuild.sql.references import is_star
from streambuild.sql.select import Select, parse_selects

# A column mostly passes through many models, which can all hold the same object.
_shared_column = lru_cache(maxsize=4096)(Column)


def single_select(body: Body, is_streaming: bool) -> Select | None:
    first, *others = parse_selects(body.nested)
    if not first.outputs or first.tokens[0].key not in ("SELECT", "WITH", "FROM"):
        body.file_text.error("The body must be one SELECT.", body.flat[0].start, "Start with SELECT or WITH.")
        return None
    if is_streaming and others and (operator := others[0].operator):
        hint = "Move it into a CTE or a subquery, and select the cast outputs from that."
        body.file_text.error(f"A model cannot have a top-level {operator.key}.", operator.start, hint)
        return None
    for keyword in first.clauses.keys() & {"FORMAT", "INTO"}:
        body.file_text.error(f"A model cannot have {keyword}.", first.clauses[keyword][0].start, "Remove it.")
    return first


def read_columns(file_text: FileText, select: Select) -> tuple[list[Column], list[Output]]:
    """Returns the columns of the valid outputs, and all outputs, valid or not."""
    columns: dict[str, Column] = {}
    outputs = []
    for tokens in _written_outputs(file_text, select):
        outputs.append(output := read_output(tokens))
        name = output.name
        if output.type is None:
            _report_no_cast(file_text, tokens, name)
        elif not name:
            file_text.error("This output has no name.", tokens[0].start, "Add `AS name`.")
        elif name in columns:
            file_text.error(f"Two outputs are named `{name}`.", tokens[-1].start, "Rename one of them.")
        else:
            columns[name] = _shared_column(name, output.type)
            if len(output.expression) > 1 and (operator := _loose_operator(tokens, output)):
                _report_loose_operator(file_text, operator, output)
    return list(columns.values()), outputs


def read_view_columns(file_text: FileText, select: Select) -> tuple[list[Column], list[Output]]:
    """Like `read_columns`, but an output needs no cast and no name."""
    columns: dict[str, Column] = {}
    outputs = []
    for tokens in _written_outputs(file_text, select):
        outputs.append(output := read_output(tokens))
        # `f(*) AS x` is one column, while `* APPLY sum` only looks as if it had an alias.
        is_one = (output.alias and tokens[-2].key == "AS") or output.type or not _is_star(tokens)
        name = (output.name or file_text.text[tokens[0].start : tokens[-1].end]) if is_one else "*"
        type_ = output.type if output.name and not _loose_operator(tokens, output) else None
        if name in columns and type_ and columns[name].type:
            file_text.error(f"Two outputs are named `{name}`.", tokens[-1].start, "Rename one of them.")
        columns[name] = Column(name, type_ or "")
    return list(columns.values()), outputs


def _written_outputs(file_text: FileText, select: Select) -> Iterator[list[Token]]:
    if not all(select.outputs):
        file_text.error("The list of outputs has a stray comma.", select.clauses["SELECT"][0].start)
    return filter(None, select.outputs)


def report_missing_commas(body: Body) -> None:
    """Reports a missing comma between outputs. Without it, two outputs read as one and a column is lost."""
    file_text, select = body.file_text, parse_selects(body.nested)[0]
    for tokens in select.outputs:
        for keyword, name, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if keyword.key != "AS" or (after.kind == "symbol" and after.key != "("):
                continue
            if "FROM" not in select.clauses and (hint := did_you_mean(after.text, ["FROM"])):
                file_text.error(f"`{after.text}` is not a keyword.", after.start, hint)
            else:
                file_text.error(f"A comma seems to be missing after `{name.text}`.", after.start, "Add it.")
            break


def _is_star(tokens: list[Token]) -> bool:
    flat = flatten(tokens)
    return any(
        is_star(flat, index) or flat[index].key == "*" == flat[-1].key for index in range(min(3, len(flat)))
    )


def _report_no_cast(file_text: FileText, tokens: list[Token], name: str | None) -> None:
    if _is_star(tokens):
        hint = "List each output as `expression::Type AS name`. A star is fine inside a CTE."
        file_text.error("A model cannot select a star or COLUMNS().", tokens[0].start, hint)
    else:
        subject = f"The output `{name}`" if name else "This output"
        hint = f"End it in a cast, which is the column's type: `(expression)::Type AS {name or 'name'}`."
        file_text.error(f"{subject} has no type.", tokens[0].start, hint)


def _loose_operator(tokens: list[Token], output: Output) -> Token | None:
    """The operator whose first operand an output's cast misses."""
    # CAST(...) encloses its operand; only `::` can miss part of it.
    while tokens[0] is not output.expression[0]:
        if tokens[0].key != "(":
            return None
        tokens = list(tokens[0].inner)
    # `not(x)::UInt8` casts only x, but its result is a UInt8 all the same.
    is_sound = output.type == "UInt8" and [token.key for token in output.expression] == ["NOT", "("]
    return None if is_sound else loose_operator(output.expression)


def _report_loose_operator(file_text: FileText, operator: Token, output: Output) -> None:
    written = " ".join(file_text.text[output.expression[0].start : output.expression[-1].end].split())
    hint = f"Bracket the expression: `({written if len(written) < 60 else '...'})::{output.type}`."
    message = f"`::{output.type}` casts only what follows `{operator.text}`, not all of `{output.name}`."
    file_text.error(message, operator.start, hint)
