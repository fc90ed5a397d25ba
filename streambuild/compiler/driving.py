"""Follows a table model from its outer SELECT down to the input whose rows drive it."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from itertools import pairwise

from streambuild.compiler.blocks import Body
from streambuild.frozen import frozen
from streambuild.sql.column_types import base_type
from streambuild.sql.lexer import Token, indexes_holding, key_at, words
from streambuild.sql.outputs import Output, call_of, plain_column, read_output, unbracket
from streambuild.sql.query import Query, Reference
from streambuild.sql.quoting import unquote
from streambuild.sql.select import (
    Call,
    Cte,
    Select,
    find_calls,
    is_cte,
    is_subquery,
    parse_selects,
    with_items,
)

TIME_COLUMNS = ("_replay_timestamp", "_replay_landed_at")
OR_A_SCHEDULE = 'Or run the whole query on a schedule, with refresh "5 MINUTE" in the header.'
JOIN_IN_A_VIEW = f"Join it to itself in a `kind view` model, which sees all of its rows. {OR_A_SCHEDULE}"
_MAKE_UP_ROWS = words("RIGHT FULL ROLLUP CUBE SETS FILL")
_LEFTMOST = "Put it first after FROM, directly or through a CTE or subquery."


@frozen
class Level:
    """One SELECT that the driving rows pass through."""

    select: Select
    outputs: list[Output]
    calls: list[Call]
    aggregates: bool

    @property
    def definitions(self) -> list[Output]:
        """The aliases of its WITH, then its outputs."""
        return [*(read_output(item) for item in with_items(self.select) if not is_cte(item)), *self.outputs]


@frozen
class DrivingPath:
    # Outermost first, and a first UNION branch before the others.
    levels: list[Level] = field(default_factory=list)
    # The innermost SELECTs of the path, each with the reference that it reads first, if any.
    ends: list[tuple[Select, Reference | None]] = field(default_factory=list)
    # The tokens by which the path enters each CTE.
    entries: dict[Cte, list[Token]] = field(default_factory=dict)

    def second_reads(self, flat: Sequence[Token]) -> Iterator[Token]:
        """The places outside the path where the query reads one of the path's CTEs again."""
        if not self.entries:
            return
        entries = {token for tokens in self.entries.values() for token in tokens}
        names = {cte.name.text for cte in self.entries}
        for before, token in pairwise(flat):
            if token.text in names and before.key in ("FROM", "JOIN", "IN") and token not in entries:
                yield token


def follow(query: Query, top: Select, outputs: list[Output]) -> DrivingPath:
    references = {reference.start: reference for reference in query.references}
    path = DrivingPath()
    pending = [top]
    while pending:
        select = pending.pop()
        read = outputs if select is top else [read_output(tokens) for tokens in select.outputs if tokens]
        calls = find_calls(select.tokens)
        aggregates = "GROUP" in select.clauses or any(call.aggregate for call in calls)
        path.levels.append(Level(select, read, calls, aggregates))
        tables = select.tables
        named = bool(tables) and tables[0].is_name and key_at(tables, 1) not in ("(", ".")
        if named and (cte := select.scope.get(unquote(tables[0].text))):
            if cte not in path.entries:
                pending += reversed(parse_selects(cte.body.inner, cte.scope))
            path.entries.setdefault(cte, []).append(tables[0])
        elif tables and is_subquery(tables[0]):
            pending += reversed(parse_selects(tables[0].inner, select.scope))
        else:
            path.ends.append((select, references.get(tables[0].start) if tables else None))
    return path


def find_driving(body: Body, path: DrivingPath) -> str | None:
    """Returns the driving input's name, and reports any breach of the rules for driving inputs."""
    file_text = body.file_text
    untyped = [reference for reference in body.query.references if reference.ref_type is None]
    first = path.ends[0][1] if path.ends else None
    if not untyped:
        hint = 'Read it with __source("name") or __ref("name"), with no ref_type; or write `kind view`. '
        hint += OR_A_SCHEDULE
        file_text.error(
            "A table model needs a driving input.", first.start if first else body.flat[0].start, hint
        )
        return None
    driving = first if first and first.ref_type is None else untyped[0]
    if driving is not first:
        message = f"The driving input `{driving.name}` must be the leftmost table that the model reads."
        file_text.error(message, driving.start, _LEFTMOST)
    ends = {reference for _, reference in path.ends}
    for reference in untyped:
        if reference.name == driving.name and reference is not driving and reference not in ends:
            message = (
                f"A second read of `{driving.name}`, which drives this model, needs a ref_type. "
                "Even with one, a live model may see only the batch that is being inserted there."
            )
            file_text.error(message, reference.start, JOIN_IN_A_VIEW)
        elif reference.name != driving.name:
            message = f"`{reference.name}` needs a ref_type here, since `{driving.name}` drives this model."
            hint = f'Write __{reference.function}("{reference.name}", ref_type="reference").'
            file_text.error(message, reference.start, hint)
    return driving.name


def refuse_table_reads(body: Body, path: DrivingPath) -> None:
    """Refuses PREWHERE, FINAL and SAMPLE on the driving input, which is an inserted block and not a table."""
    for level in path.levels:
        tables = level.select.tables
        modifiers = [*level.select.clauses.get("PREWHERE", ())[:1]]
        for before, token in pairwise(tables):
            if token.key in ("JOIN", ","):
                break
            if token.key in ("FINAL", "SAMPLE") and before.key != "AS":
                modifiers.append(token)
        for token in modifiers:
            hint = (
                "Use WHERE."
                if token.key == "PREWHERE"
                else f"Remove it, or write `kind view`. {OR_A_SCHEDULE}"
            )
            message = f"{token.key} cannot apply to the driving input, which arrives one insert at a time."
            body.file_text.error(message, token.start, hint)


def passed_times(body: Body, path: DrivingPath) -> tuple[str, ...]:
    """The time columns that every level passes on unchanged. A doubtful column is left out."""
    outputs = path.levels[0].outputs
    times = {output.name for output in outputs if output.name in TIME_COLUMNS and output.type}
    if not times or len(path.ends) != 1 or any(_makes_up_rows(level.select) for level in path.levels):
        return ()
    shadows = _shadows(body, path)
    wanted = {name: {name} for name in TIME_COLUMNS if name in times}
    for level in path.levels:
        needs = {name: _inputs_behind(names, level, shadows) for name, names in wanted.items()}
        wanted = {name: names for name, names in needs.items() if names}
    return tuple(wanted)


def _shadows(body: Body, path: DrivingPath) -> set[str]:
    """Aliases besides the path's outputs that a time column's name might resolve to."""
    own = [output.alias for level in path.levels for output in level.outputs if output.name in TIME_COLUMNS]
    flat = body.flat
    # A quoted alias may spell the name with escapes.
    return {
        unquote(flat[index].text)
        for part in (*TIME_COLUMNS, "\\")
        for index in indexes_holding(flat, body.file_text.text, part)
        if flat[index] not in own and key_at(flat, index - 1) == "AS"
    }


def _makes_up_rows(select: Select) -> bool:
    for clause in ("FROM", "GROUP", "ORDER"):
        for token in select.clauses.get(clause, ()):
            if token.key in _MAKE_UP_ROWS:
                return True
    return False


def _inputs_behind(names: set[str], level: Level, shadows: set[str]) -> set[str] | None:
    """The columns of the level's leftmost table that the outputs in `names` pass on."""
    outputs = {output.name: output for output in level.outputs}
    star = None in outputs and any(
        tokens[0].key == "*" for tokens in level.select.outputs if len(tokens) == 1
    )
    found: set[str] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name in shadows or (name not in outputs and name in names and not star):
            return None
        found.add(name)
        if output := outputs.get(name):
            read = _time_columns(output.expression, level.select.table_alias)
            if output.type and base_type(output.type) not in ("DateTime", "DateTime64"):
                return None
            if read not in ([name], [name, "_replay_landed_at"]):
                return None
            pending += set(read) - found
    return found


def _time_columns(tokens: Sequence[Token], table: str | None) -> list[str]:
    """The columns that an expression reads, if it only handles NULLs. Any other expression gives [""]."""
    tokens = unbracket(tokens)
    if (column := plain_column(tokens)) and (len(tokens) == 1 or unquote(tokens[0].text) == table):
        return [unquote(column.text)]
    function, arguments = call_of(tokens) or ("", [])
    if function.lower() not in ("assumenotnull", "coalesce", "ifnull"):
        return [""]
    return [name for argument in arguments for name in _time_columns(argument, table)]
