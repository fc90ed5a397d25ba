"""Turns the table names in a hand-written query into references."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from streambuild.catalog import Relation
from streambuild.compiler.driving import follow
from streambuild.frozen import frozen
from streambuild.importing.installation import Inexpressible
from streambuild.importing.kafka_tables import landed_values
from streambuild.importing.outputs import has_star
from streambuild.project.writing import name_in_sql
from streambuild.sql import dictionary_calls
from streambuild.sql.landing import LANDING_COLUMNS
from streambuild.sql.lexer import Token, key_at, nest, split, tokenize
from streambuild.sql.outputs import unbracket
from streambuild.sql.quoting import unquote
from streambuild.sql.references import parse_query
from streambuild.sql.select import parse_selects
from streambuild.sql.stored import Place, text_of

_IS_READABLE = re.compile(r"length\(_error\) = 0|_error = ''|empty\(_error\)")
# A cast makes these conversions needless.
_UNDER_A_CAST = re.compile(r"(?:toLowCardinality|toUInt64)\((\w+)\)")


@frozen
class Input:
    """The source or model that stands for a table."""

    name: str
    kind: Literal["kafka", "adopted", "table", "view", "dictionary"]
    # The name that qualifies its columns.
    alias: str

    @property
    def is_source(self) -> bool:
        return self.kind in ("kafka", "adopted")

    def call(self, options: str = "") -> str:
        return f'__{"source" if self.is_source else "ref"}("{self.name}"{options})'


def with_references(select: str, inputs: Mapping[Place, Input], driving: Place | None) -> str:
    """`driving` is None for a query that no insert runs."""
    tokens = tokenize(select)
    # A source is read through a subquery, which has more columns and takes none of these.
    needs_tables = has_star(nest(tokens)) and not driving
    needs_tables = needs_tables or any(token.key in ("FINAL", "PREWHERE", "SAMPLE") for token in tokens)
    edits = []
    for at, token in enumerate(tokens):
        is_argument = key_at(tokens, at - 1) == "(" and bool(
            dictionary_calls.FUNCTION.fullmatch(tokens[at - 2].text)
        )
        place, last = _place_at(tokens, at, is_argument)
        if not (place and (input := inputs.get(place))):
            continue
        if (
            key_at(tokens, at - 1) == "("
            and tokens[at - 2].key.startswith(("DICT", "JOINGET"))
            and not is_argument
        ):
            # Such a function takes no reference.
            continue
        if key_at(tokens, last + 1) == ".":
            edits.append((token.start, tokens[last].start, ""))
        elif place == driving or _can_refer(input, needs_tables, is_streaming=bool(driving)):
            takes_alias = key_at(tokens, at - 1) in ("FROM", "JOIN", ",") and key_at(tokens, last + 1) != "AS"
            alias = f" AS {name_in_sql(place.name)}" * (takes_alias and _qualifies(tokens, place.name, input))
            edits.append((token.start, tokens[last].end, input.call() + alias))
    select = _edited(select, edits)
    return _with_ref_types(select, inputs, inputs[driving]) if driving else select


def _place_at(tokens: list[Token], at: int, is_argument: bool) -> tuple[Place | None, int]:
    """The table or dictionary that is named from this token on, and the index of the name's last token."""
    if is_argument and tokens[at].kind == "string":
        database, _, name = unquote(tokens[at].text).rpartition(".")
        return Place(unquote(database), unquote(name)), at
    if tokens[at].is_name and key_at(tokens, at + 1) == "." and key_at(tokens, at - 1) != ".":
        return Place(unquote(tokens[at].text), unquote(tokens[at + 2].text)), at + 2
    return None, at


def _can_refer(input: Input, needs_tables: bool, *, is_streaming: bool) -> bool:
    if input.kind == "kafka":
        raise Inexpressible("it reads a Kafka table other than as the input that runs it")
    return not (needs_tables if input.kind == "adopted" else input.kind == "view" and is_streaming)


def _qualifies(tokens: list[Token], table: str, input: Input) -> bool:
    """Whether the query writes `table.column`, and the reference would go by another name."""
    followed = (token for at, token in enumerate(tokens) if key_at(tokens, at + 1) == ".")
    return table != input.alias and any(unquote(token.text) == table for token in followed)


def _with_ref_types(select: str, inputs: Mapping[Place, Input], driving: Input) -> str:
    query, by_name = parse_query(select), {input.name: input for input in inputs.values()}
    ends = {reference for _, reference in follow(query, parse_selects(nest(tokenize(select)))[0], []).ends}
    edits = []
    for reference in query.references:
        input = by_name[reference.name]
        if reference.is_looked_up or (input == driving and reference in ends):
            continue
        if input == driving and input.is_source:
            raise Inexpressible(
                "it reads its input a second time, where a model would see more than the insert"
            )
        edits.append(
            (reference.start, reference.start + len(input.call()), input.call(', ref_type="reference"'))
        )
    return _edited(select, edits)


def without_error_filter(select: str) -> str:
    """A model gets only the messages that could be read, so it need not ask for that."""
    first = parse_selects(nest(tokenize(select)))[0]
    where = first.clauses.get("WHERE", ())
    terms = split(where[1:], "AND")
    kept = [term for term in terms if not _IS_READABLE.fullmatch(text_of(select, unbracket(term)))]
    if len(kept) == len(terms) or any(token.key == "OR" for token in where) or select.count("_error") > 1:
        return select
    condition = " AND ".join(text_of(select, unbracket(term) if len(kept) == 1 else term) for term in kept)
    return f"{select[: where[0].start]}{f'WHERE {condition}' * bool(kept)}".rstrip() + select[where[-1].end :]


def reading_landed(select: str, table: Relation, source: Input) -> str:
    """Has a query, whose references are in place, find the Kafka table's columns in the source."""
    tokens, values = tokenize(select), landed_values(table)
    mentions = list(_mentions(tokens, values))
    used = dict.fromkeys(name for name, _, _ in mentions)
    call = source.call(', messages="all"' * bool(used.keys() & {"_error", "_raw_message"}))
    if _can_replace(tokens, mentions):
        edits = []
        for name, first, last in mentions:
            bare = _UNDER_A_CAST.fullmatch(values[name]) if key_at(tokens, last + 1) == "::" else None
            if key_at(tokens, first - 1) != "AS":
                edits.append((tokens[first].start, tokens[last].end, bare[1] if bare else values[name]))
        return _edited(select, edits).replace(source.call(), call)
    names = dict.fromkeys([*(column.name for column in table.columns), *used])
    outputs = (
        f"{values[name]} AS {name_in_sql(name)}" if name in values else name_in_sql(name) for name in names
    )
    return select.replace(source.call(), f"(SELECT {', '.join(outputs)} FROM {call})")


def _mentions(tokens: list[Token], values: Mapping[str, str]) -> Iterable[tuple[str, int, int]]:
    """Each name, with the indexes of its first and last token. `_headers.name` may be three."""
    for at, token in enumerate(tokens):
        if token.is_name and key_at(tokens, at + 1) != "(":
            dotted = "".join(unquote(each.text) for each in tokens[at : at + 3])
            if dotted in values or unquote(token.text) in values:
                yield (dotted, at, at + 2) if dotted in values else (unquote(token.text), at, at)


def _can_replace(tokens: list[Token], mentions: list[tuple[str, int, int]]) -> bool:
    """Whether each of those names can only mean the Kafka table's column."""
    keys, landed = [token.key for token in tokens], {column.name for column in LANDING_COLUMNS}
    if has_star(nest(tokens)) or (
        mentions and not landed.isdisjoint(unquote(token.text) for token in tokens)
    ):
        return False
    if mentions and (keys.count("SELECT") > 1 or keys.count("JOIN") > keys.count("ARRAY")):
        return False
    outputs = parse_selects(nest(tokens))[0].outputs
    handed_on = {
        output[-1] for output in outputs if key_at(output, 1) == "::" and output[0].text == output[-1].text
    }
    return all(
        (key_at(tokens, first - 1) != "AS" or tokens[first] in handed_on)
        and key_at(tokens, first - 1) not in (".", "JOIN")
        and key_at(tokens, last + 1) not in ("->", ".")
        for _, first, last in mentions
    )


def _edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]
    return text
