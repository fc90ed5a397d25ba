"""Makes the rows of a test's mock look like the input that they stand in for."""

from collections.abc import Mapping, Sequence

from streambuild.catalog import Column, are_typed
from streambuild.sql.query import subquery
from streambuild.sql.quoting import identifier, literal


def with_columns(
    rows: str,
    columns: Sequence[Column],
    read_from: Mapping[str, str] | None = None,
    default_types: Mapping[str, str] | None = None,
) -> str:
    """Casts the mock's columns to these, and gives those that it omits the default of their type.

    `read_from` names another column to read one from, and `default_types` another type for its default.
    """
    if not (columns and are_typed(columns)):
        return rows
    outputs, defaults = [], []
    for column in columns:
        name, read = identifier(column.name), (read_from or {}).get(column.name, column.name)
        default_type = (default_types or {}).get(column.name, column.type)
        outputs.append(f"CAST({identifier(read)}, {literal(column.type)}) AS {name}")
        defaults.append(f"defaultValueOfTypeName({literal(default_type)}) AS {name}")
    # A name that both sides have is read from the left, so the mock's columns win over the defaults.
    joined = f"{subquery(rows)} AS mock CROSS JOIN (SELECT {', '.join(defaults)}) AS defaults"
    return f"SELECT {', '.join(outputs)} FROM {joined}"


def with_both_names(rows: str, pairs: Mapping[str, str], given: Sequence[str]) -> str:
    """Where the mock gives one name of a pair, adds the other."""
    aliases = [
        f"{identifier(known)} AS {identifier(other)}"
        for first, second in pairs.items()
        for known, other in ((second, first), (first, second))
        if known in given and other not in given
    ]
    return f"SELECT {', '.join(['*', *aliases])} FROM {subquery(rows)}"
