"""Reads a CREATE statement as the server has stored it. The server writes its keywords in capitals."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from streambuild.catalog import Catalog, Column, Storage
from streambuild.frozen import frozen
from streambuild.sql.lexer import Token, key_at, nest, split, tokenize, words
from streambuild.sql.quoting import Scalar, unquote
from streambuild.sql.select import is_subquery, parse_selects

# The server writes these into every MergeTree table.
ADDED_SETTINGS = {"index_granularity": 8192, "auto_statistics_types": "", "default_compression_codec": "LZ4"}
_OF_TABLES = words("ENGINE PARTITION PRIMARY ORDER UNIQUE SAMPLE TTL SETTINGS COMMENT")
_OF_COLUMNS = words("DEFAULT MATERIALIZED ALIAS EPHEMERAL COMMENT CODEC STATISTICS TTL SETTINGS")


class Place(NamedTuple):
    database: str
    name: str

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"


@frozen
class StoredTable:
    columns: tuple[Column, ...]
    storage: Storage
    comment: str
    column_comments: Mapping[str, str]
    # What a model's header has no words for, such as "the constraint `positive`".
    unsupported: tuple[str, ...]


@frozen
class StoredView:
    """A materialized view."""

    place: Place
    statement: str
    select: str
    # None if it has an inner table.
    target: Place | None
    # The table whose inserts run it.
    driving: Place | None
    # What follows REFRESH, such as `EVERY 1 HOUR APPEND`.
    refresh: str | None

    @property
    def fills(self) -> Place:
        """The name under which readers find its rows."""
        return self.target or self.place


def text_of(statement: str, tokens: Sequence[Token]) -> str:
    return statement[tokens[0].start : tokens[-1].end] if tokens else ""


def clauses(tokens: Sequence[Token], keywords: Collection[str]) -> dict[str, list[Token]]:
    """The tokens after each keyword. Those before the first are under ""."""
    found: dict[str, list[Token]] = {"": []}
    current = found[""]
    for token in tokens:
        if token.text in keywords and token.text not in found:
            current = found[token.text] = []
        elif current or token.text not in ("BY", "KEY", "="):
            current.append(token)
    return found


def read_table(statement: str) -> StoredTable:
    tokens = nest(tokenize(statement))
    body = next(at for at, token in enumerate(tokens) if token.key == "(")
    about: dict[str, dict[str, str]] = {word: {} for word in (*_OF_COLUMNS, "INDEX", "PROJECTION")}
    columns, unsupported = [], []
    for first, *rest in split(tokens[body].inner):
        if first.text in ("INDEX", "PROJECTION"):
            is_bracketed = first.text == "PROJECTION" and len(rest) == 2
            about[first.text][unquote(rest[0].text)] = text_of(
                statement, rest[1].inner if is_bracketed else rest[1:]
            )
        elif first.text == "CONSTRAINT":
            unsupported.append(f"the constraint `{unquote(rest[0].text)}`")
        elif first.text != "PRIMARY":
            name, parts = unquote(first.text), clauses(rest, _OF_COLUMNS)
            columns.append(Column(name, text_of(statement, parts.pop(""))))
            for word, part in parts.items():
                about[word][name] = text_of(statement, part[0].inner if word == "CODEC" else part)
    for word in ("EPHEMERAL", "STATISTICS", "SETTINGS"):
        unsupported += [f"{word} on the column `{name}`" for name in about[word]]
    parts = clauses(tokens[body + 1 :], _OF_TABLES)
    unsupported += ["a UNIQUE KEY"] * ("UNIQUE" in parts)
    primary_key, order_by = (_keys(statement, parts.get(word, [])) for word in ("PRIMARY", "ORDER"))
    settings = dict(assignments(statement, parts.get("SETTINGS", [])))
    unsupported += ["a disk of its own"] * str(settings.get("disk", "")).startswith("disk(")
    storage = Storage(
        engine=re.sub(r"^`(\w+)`", r"\1", text_of(statement, parts.get("ENGINE", []))),
        order_by=order_by or primary_key,
        partition_by=text_of(statement, parts.get("PARTITION", [])) or None,
        ttl=text_of(statement, parts.get("TTL", [])) or None,
        settings={name: value for name, value in settings.items() if ADDED_SETTINGS.get(name) != value},
        primary_key=primary_key if order_by and primary_key != order_by else (),
        sample_by=text_of(statement, parts.get("SAMPLE", [])) or None,
        indexes=about["INDEX"],
        projections=about["PROJECTION"],
        codecs=about["CODEC"],
        column_ttls=about["TTL"],
        defaults=about["DEFAULT"],
        materialized=about["MATERIALIZED"],
        aliases=about["ALIAS"],
    )
    comment = unquote(text_of(statement, parts.get("COMMENT", [])))
    comments = {name: unquote(text) for name, text in about["COMMENT"].items()}
    return StoredTable(tuple(columns), storage, comment, comments, tuple(unsupported))


def assignments(statement: str, tokens: Sequence[Token]) -> Iterator[tuple[str, Scalar]]:
    """Reads `name = value, ...`."""
    for name, _, *value in split(tokens):
        text = text_of(statement, value)
        is_number = re.fullmatch(r"-?\d+", text)
        yield name.text, int(text) if is_number else {"true": True, "false": False}.get(text, unquote(text))


def _keys(statement: str, tokens: Sequence[Token]) -> tuple[str, ...]:
    is_tuple = [token.key for token in tokens] in (["("], ["TUPLE", "("])
    return tuple(text_of(statement, key) for key in split(tokens[-1].inner if is_tuple else tokens))


def handwritten_views(catalog: Catalog) -> list[StoredView]:
    """The materialized views, of any database, that name this one and that StreamBuild did not make."""
    read = (_read_view(Place(it.database, it.name), it.statement, it.select) for it in catalog.dependents)
    return sorted(filter(None, read), key=lambda view: view.place)


def handwritten_refreshes(catalog: Catalog, table: str) -> list[StoredView]:
    """The refreshable ones in this database that fill a table which is not StreamBuild's."""
    found = catalog.relations.get(table)
    views = handwritten_views(catalog) if found and not found.mark else ()
    here = (view for view in views if view.refresh and view.place.database == catalog.database)
    return [view for view in here if view.fills == (catalog.database, table)]


def _read_view(place: Place, statement: str, select: str) -> StoredView | None:
    """None for anything but a materialized view."""
    if not statement.startswith("CREATE MATERIALIZED VIEW"):
        return None
    tokens = nest(tokenize(statement))
    head = tokens[: next(at for at, token in enumerate(tokens) if token.key in ("(", "AS"))]
    parts = clauses(head, ("REFRESH", "TO"))
    target = _place(parts.get("TO", []))
    refresh = text_of(statement, parts.get("REFRESH", [])) or None
    return StoredView(place, statement, select, target, None if refresh else _leftmost(select), refresh)


def _leftmost(select: str) -> Place | None:
    level = parse_selects(nest(tokenize(select)))[0]
    entered = set()
    while tables := level.tables:
        if is_subquery(tables[0]):
            level = parse_selects(tables[0].inner, level.scope)[0]
        elif (
            (place := _place(tables))
            or not (cte := level.scope.get(unquote(tables[0].text)))
            or cte in entered
        ):
            return place
        else:
            entered.add(cte)
            level = parse_selects(cte.body.inner, cte.scope)[0]
    return None


def _place(tokens: Sequence[Token]) -> Place | None:
    return Place(unquote(tokens[0].text), unquote(tokens[2].text)) if key_at(tokens, 1) == "." else None


def places_named(statement: str) -> set[Place]:
    """Every `database.name` in it. The server qualifies each table, so the tables are among them."""
    tokens = tokenize(statement)
    return set(filter(None, (_place(tokens[at : at + 3]) for at in range(len(tokens) - 2))))


def inner_table(view: str, uuid: str, tables: Collection[str]) -> str | None:
    """The table that holds the rows of a materialized view without TO."""
    return next((name for name in (f".inner_id.{uuid}", f".inner.{view}") if name in tables), None)
