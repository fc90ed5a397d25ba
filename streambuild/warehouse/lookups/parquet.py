"""Parquet files, which ClickHouse reads and checks by itself."""

import os
import re
from collections.abc import Sequence

from streambuild.catalog import Column
from streambuild.project.sources import FileSource
from streambuild.sql.ddl import structure
from streambuild.sql.quoting import identifier, literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.lookups.records import blocks, file_error, required_positions
from streambuild.warehouse.lookups.spelling import NUMBER_KINDS
from streambuild.warehouse.lookups.values import ValueType

_MAGIC = b"PAR1"
# The footer is sent as hexadecimal text, which has to fit in one query.
_LARGEST_FOOTER = 30 << 20
_WRITE_AGAIN = "Write or download the file again."
# The row numbers in errors are right only if the file is read in order.
_IN_ORDER = {"max_threads": 1, "input_format_parquet_preserve_order": 1}


def describe(
    client: Client, table_function: str, settings: dict[str, int] | None = None
) -> tuple[Column, ...]:
    rows = client.rows(f"DESCRIBE {table_function}", {"print_pretty_type_names": 0, **(settings or {})})
    return tuple(Column(row["name"], row["type"]) for row in rows)


def table_columns(client: Client, source: FileSource, declared: tuple[Column, ...]) -> tuple[Column, ...]:
    stored = _stored_columns(client, source)
    return declared or stored


def load(client: Client, source: FileSource, target: str, columns: Sequence[Column], query_id: str) -> None:
    stored = _stored_columns(client, source)
    values, faults = [], []
    for index, (found, wanted) in enumerate(zip(stored, columns, strict=True)):
        name, type = identifier(found.name), ValueType.parse(wanted.type)
        value, fits = _conversion(name, ValueType.parse(found.type), type)
        values.append(f"CAST({value}, {literal(wanted.type)})")
        if found.type != wanted.type:
            faults.append(f"if(isNull({name}), {int(not type.nullable)}, NOT ifNull({fits}, 0)), '{index}'")
    select = f"SELECT {', '.join(values)} FROM input({literal(structure(stored))})"
    if faults:
        # throwIf takes only a constant message. A failed parse quotes its text, so it can name the row.
        fault = f"multiIf({', '.join(faults)}, '')"
        place = f"concat('cell ', toString(rowNumberInAllBlocks() + 1), ' ', {fault})"
        select += f" WHERE toUInt8(if({fault} = '', '1', {place})) = 1"
    with source.path.open("rb") as file:
        try:
            client.upload(f"{target} {select}", blocks(file), "Parquet", _IN_ORDER, query_id)
        except ServerError as error:
            if cell := re.search(r"'cell (\d+) (\d+)'", error.message):
                found, wanted = stored[int(cell[2])], columns[int(cell[2])]
                message = (
                    f"Row {cell[1]}, column `{wanted.name}`: the value is missing or "
                    f"does not fit {wanted.type}."
                )
                hint = f"Correct it, or declare the file's own type, {found.type}."
                raise file_error(source, message, hint=hint) from None
            raise file_error(
                source, f"The file could not be loaded: {error.message}", hint=error.diagnostics[0].hint
            ) from None


def _stored_columns(client: Client, source: FileSource) -> tuple[Column, ...]:
    """The file's names and types for the declared columns, or for all. Only the footer is sent."""
    with source.path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(size - 8, 0))
        ending = file.read()
        length = int.from_bytes(ending[:4], "little")
        if ending[4:] != _MAGIC or length + 12 > size:
            raise file_error(source, "The file is not Parquet, or its end is cut off.", hint=_WRITE_AGAIN)
        if length > _LARGEST_FOOTER:
            raise file_error(source, "The file's metadata is over 30 MiB.", hint="Write larger row groups.")
        file.seek(size - 8 - length)
        footer = _MAGIC + file.read()
    # A column of a type that ClickHouse lacks matters only if it is wanted.
    settings = {
        "input_format_parquet_skip_columns_with_unsupported_types_in_schema_inference": int(
            bool(source.columns)
        )
    }
    try:
        stored = describe(client, f"format(Parquet, unhex({literal(footer.hex())}))", settings)
    except ServerError as error:
        cause = re.sub("[0-9a-fA-F]{40,}", "...", error.message)
        raise file_error(
            source, f"The file's columns could not be read: {cause}", hint=error.diagnostics[0].hint
        ) from None
    if not source.columns:
        return stored
    return tuple(
        stored[index] for index in required_positions(source, [column.name for column in stored], None)
    )


def _conversion(name: str, found: ValueType, wanted: ValueType) -> tuple[str, str]:
    """SQL for the value, and for whether it came through unchanged."""
    if found.sql == wanted.sql:
        return name, "1"
    text = (
        f"toString(toUInt8({name}))"
        if found.kind == "bool" and wanted.kind in NUMBER_KINDS
        else f"toString({name})"
    )
    # Converting through text keeps 19.99 as it is. The float's binary value is a little less.
    parsed = f"accurateCastOrNull({text}, {literal(wanted.sql)})"
    if wanted.sql == "String":
        return text, "1"
    if wanted.kind == "enum":
        known = f"has({literal(wanted.parameters)}, ifNull({text}, ''))"
        return f"if({known}, {text}, NULL)", known
    if wanted.kind in ("integer", "decimal"):
        digits = 0 if wanted.kind == "integer" else 38
        return (
            parsed,
            f"toDecimal256OrNull({text}, {digits}) = toDecimal256OrNull(toString({parsed}), {digits})",
        )
    if wanted.kind in ("date", "time") and found.kind == "text":
        return parsed, f"startsWith(toString({parsed}), replaceOne({text}, 'T', ' '))"
    if wanted.kind in ("date", "time"):
        value = f"CAST({name}, {literal(f'Nullable({wanted.sql})')})"
        return value, f"CAST({value}, {literal(f'Nullable({found.sql})')}) = {name}"
    if wanted.kind in ("nested", "other"):
        back = f"CAST(CAST({name}, {literal(wanted.sql)}), {literal(found.sql)})"
        return name, "1" if found.kind == "text" else f"toString({back}) = {text}"
    return parsed, f"isNotNull({parsed})"
