"""Warns about SQL that counts rows which the input's engine merges away, such as a row's old versions."""

from collections.abc import Mapping
from itertools import takewhile

from streambuild.catalog import Storage
from streambuild.compiler.driving import OR_A_SCHEDULE, DrivingPath, Level, follow
from streambuild.compiler.graph import Model
from streambuild.compiler.model import ModelDraft
from streambuild.sql.aggregates import aggregate_base
from streambuild.sql.expressions import columns_in, parse_fragment
from streambuild.sql.lexer import Token, flatten, key_at, words
from streambuild.sql.outputs import read_output
from streambuild.sql.query import Reference
from streambuild.sql.select import parse_selects

_KEEP_ONE_VERSION = ("ReplacingMergeTree", "CoalescingMergeTree")
_CANCEL_BY_SIGN = ("CollapsingMergeTree", "VersionedCollapsingMergeTree")
_ADD_UP = words("sum sumWithOverflow sumKahan sumMappedArrays sumCount")
_COUNT_ROWS = words("count avg")
_JOIN_KINDS = words("GLOBAL LEFT RIGHT INNER FULL OUTER ALL ANY SEMI ANTI ASOF")


def warn_of_counted_versions(draft: ModelDraft, models: Mapping[str, Model]) -> None:
    model = draft.model
    if model.kind == "table" and model.aggregates:
        _warn_of_driving_versions(draft, models)
    for reference in model.query.references:
        read = models.get(reference.name)
        if read and read.storage and read.storage.family in _KEEP_ONE_VERSION and not reference.final:
            _warn_of_missing_final(draft, reference, read.storage)


def _warn_of_driving_versions(draft: ModelDraft, models: Mapping[str, Model]) -> None:
    """A model gets each row as it is inserted into its parent, before any merge."""
    parent = models.get(draft.model.driving or "")
    # The models in between pass each version on. The loop is bounded in case of a cycle, which is reported
    # elsewhere.
    for _ in models:
        if not (parent and parent.storage) or parent.storage.collapses or parent.aggregates:
            break
        parent = models.get(parent.driving or "")
    level = _first_to_aggregate(draft.path)
    if not (parent and parent.storage and level):
        return
    family = parent.storage.family
    signs = set(columns_in(parse_fragment(parent.storage.engine)[1:])[:1])
    if family in _KEEP_ONE_VERSION:
        call, rows = _call_of(level, _ADD_UP | _COUNT_ROWS), "every version of a row"
    elif family in _CANCEL_BY_SIGN and signs.isdisjoint(token.text for token in draft.body.flat):
        call, rows = _call_of(level, _ADD_UP | _COUNT_ROWS), "every row, also the cancelled ones,"
    elif parent.aggregates and parent.storage.collapses:
        call, rows = _call_of(level, _COUNT_ROWS), "one partial row for each insert"
    else:
        return
    if call:
        message = (
            f"`{call.text}` takes in {rows} of `{parent.name}`: "
            f"a table model sees rows as they are inserted, before {family} has merged them."
        )
        hint = f'Compute it in a `kind view` model that reads __ref("{parent.name}") FINAL. {OR_A_SCHEDULE}'
        draft.body.file_text.warn(message, call.start, hint)


def _warn_of_missing_final(draft: ModelDraft, reference: Reference, storage: Storage) -> None:
    flat = draft.body.flat
    if any(token.key == "FINAL" and key_at(flat, at + 1) == "=" for at, token in enumerate(flat)):
        return
    until = f"every version of a row of `{reference.name}` that {storage.family} has not merged yet."
    hint = "Write FINAL after the reference and its alias."
    # Naming the outputs moved the references, but kept their order.
    written = draft.body.query.references[draft.model.query.references.index(reference)]
    before = [token.key for token in reversed(flat) if token.start < written.start]
    if before[:1] == ["JOIN"]:
        if {"ANY", "SEMI", "ANTI", "ASOF"}.isdisjoint(takewhile(_JOIN_KINDS.__contains__, before[1:])):
            draft.body.file_text.warn(f"This join gives a row for {until}", written.start, hint)
    elif draft.model.dictionary and before[:1] == ["FROM"] and not {"GROUP", "LIMIT"} & {t.key for t in flat}:
        draft.body.file_text.warn(f"The dictionary picks any one from {until}", written.start, hint)
    elif draft.model.driving is None:
        top = parse_selects(draft.body.nested)[0]
        path = follow(draft.body.query, top, [read_output(tokens) for tokens in top.outputs if tokens])
        level = _first_to_aggregate(path)
        is_thinned = any(each.select.modifier or "LIMIT" in each.select.clauses for each in path.levels[1:])
        is_first = bool(path.ends) and path.ends[0][1] == written
        if level and is_first and not is_thinned and (call := _call_of(level, _ADD_UP | _COUNT_ROWS)):
            draft.body.file_text.warn(f"`{call.text}` takes in {until}", call.start, hint)


def _first_to_aggregate(path: DrivingPath) -> Level | None:
    """Only the innermost aggregate sees the input's own rows."""
    return next((level for level in reversed(path.levels) if level.aggregates), None)


def _call_of(level: Level, functions: frozenset[str]) -> Token | None:
    """The first call of one of `functions` whose result a repeated row would change."""
    flat = flatten(level.select.tokens)
    for call in level.calls:
        text = call.name.text
        is_distinct = "Distinct" in text or key_at(flat, flat.index(call.name) + 2) == "DISTINCT"
        if call.aggregate and aggregate_base(text) in functions and not is_distinct and "Merge" not in text:
            return call.name
    return None
