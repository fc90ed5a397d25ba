"""Lists what a table has beyond names and types: its indexes, projections, codecs and the like."""

from collections.abc import Iterator

from streambuild.catalog import Relation, Storage
from streambuild.sql.lexer import nest, split, tokenize
from streambuild.sql.quoting import unquote

# The server writes these in capitals, which tells them from a column of the same name.
_ENTRIES = {"INDEX": "index", "PROJECTION": "projection", "CONSTRAINT": "constraint"}
_OF_COLUMNS = {
    "CODEC": "codec",
    "TTL": "TTL",
    "DEFAULT": "default",
    "MATERIALIZED": "expression",
    "ALIAS": "expression",
}
# Matches a definition that may have such an addition, so that a query can skip the others.
PATTERN = "|".join(f" {word}[ (]" for word in (*_ENTRIES, *_OF_COLUMNS))


def additions(create_table: str) -> Iterator[str]:
    """Names each addition in a CREATE TABLE, such as "the index `by_id`" or "the codec of `note`"."""
    body = next((token for token in nest(tokenize(create_table)) if token.key == "("), None)
    for first, *rest in filter(None, split(body.inner) if body else ()):
        if first.text in _ENTRIES:
            yield f"the {_ENTRIES[first.text]} `{unquote(rest[0].text)}`"
        else:
            yield from (
                f"the {_OF_COLUMNS[token.text]} of `{unquote(first.text)}`"
                for token in rest
                if token.text in _OF_COLUMNS
            )


def undeclared(table: Relation, *storages: Storage | None) -> list[str]:
    """The additions of a table that none of the storages asks for."""
    declared = {
        addition
        for storage in filter(None, storages)
        for sort, names in (
            ("index", storage.indexes),
            ("projection", storage.projections),
            ("codec of", storage.codecs),
            ("TTL of", storage.column_ttls),
            ("default of", storage.defaults),
            ("expression of", {**storage.materialized, **storage.aliases}),
        )
        for addition in (f"the {sort} `{name}`" for name in names)
    }
    return [addition for addition in table.additions if addition not in declared]
