"""Checks a cell against its column's type. ClickHouse alone would wrap, clamp or cut what does not fit."""

import ast
import ipaddress
import json
import re
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from streambuild.errors import did_you_mean
from streambuild.frozen import frozen
from streambuild.sql.lexer import Token, nest, split, tokenize
from streambuild.sql.quoting import unquote
from streambuild.warehouse.lookups.spelling import PLAIN_NUMBER, BadValue, Locale

# Converts a cell to a JSON value that ClickHouse reads exactly, or raises BadValue.
Converter: TypeAlias = Callable[[Any], Any]

# A key that a line of JSON does not have.
ABSENT = object()

_KINDS = {
    "integer": r"U?Int\d+",
    "decimal": "Decimal",
    "float": r"B?Float\d+",
    "bool": "Bool",
    "date": "Date|Date32",
    "time": "DateTime|DateTime64",
    "text": "String|FixedString",
    "enum": r"Enum\d+",
    "id": "UUID|IPv4|IPv6",
    "nested": "Array|Map|Tuple",
}
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "wahr", "vrai", "verdadero"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "falsch", "faux", "falso"), False)
_IDS: dict[str, Callable[[str], object]] = {
    "UUID": uuid.UUID,
    "IPv4": ipaddress.IPv4Address,
    "IPv6": ipaddress.ip_address,
}
# The ranges that every supported server can hold.
_RANGES = {
    "Date": (date(1970, 1, 1), date(2149, 6, 6)),
    "Date32": (date(1900, 1, 1), date(2299, 12, 31)),
    "DateTime": (date(1970, 1, 1), date(2106, 2, 6)),
    "DateTime64": (date(1900, 1, 1), date(2299, 12, 31)),
}


class JsonNumber(str):
    """A number's own digits, which no locale affects and no float has rounded."""


@frozen
class ValueType:
    """A type in the server's spelling, taken apart."""

    name: str
    arguments: Sequence[Sequence[Token]]
    nullable: bool
    # The type without Nullable and LowCardinality.
    sql: str
    _text: str

    @classmethod
    def parse(cls, text: str) -> "ValueType":
        return cls._of(nest(tokenize(text)), text)

    @classmethod
    def _of(cls, tokens: Sequence[Token], text: str, nullable: bool = False) -> "ValueType":
        name, inner = tokens[0].text, tokens[-1].inner
        if name in ("Nullable", "LowCardinality"):
            return cls._of(inner, text, nullable or name == "Nullable")
        return cls(
            name, split(inner) if inner else (), nullable, text[tokens[0].start : tokens[-1].end], text
        )

    @property
    def kind(self) -> str:
        return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, self.name)), "other")

    @property
    def parameters(self) -> list[str]:
        """Sizes, a time zone or an Enum's names."""
        return [unquote(argument[0].text) for argument in self.arguments]

    @property
    def members(self) -> list[tuple[str | None, "ValueType"]]:
        """What a nested type holds, with the names that a Tuple gives."""
        return [
            (unquote(tokens[0].text), self._of(tokens[1:], self._text))
            if len(tokens) > 1 and tokens[1].is_name
            else (None, self._of(tokens, self._text))
            for tokens in self.arguments
        ]


def quoted(cell: Any) -> str:
    """A cell as an error message shows it: quoted, and shortened if it is long."""
    if cell is ABSENT or cell is None or cell == "":
        return "the value"
    text = cell if isinstance(cell, str) else _as_json(cell)
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def converter(type: ValueType, locale: Locale, zone: str, in_json: bool = False) -> Converter:
    """Makes the converter for one type. `zone` is the server's time zone, for times that name none."""
    kind = type.kind
    in_json = in_json or not locale.delimiter
    read = _READERS[kind](type, locale, zone)
    nulls: tuple[str, ...] = {"text": ("", "\\N"), "enum": ("", "\\N")}.get(kind, ("", "\\N", "NULL", "null"))
    if kind == "text" and (in_json or not type.nullable):
        nulls = ()
    elif kind == "enum":
        nulls = tuple(null for null in nulls if null not in type.parameters)

    def convert(cell: Any) -> Any:
        if cell.__class__ is str and kind != "text":
            cell = cell if kind == "enum" else cell.strip()
        if cell is None or cell is ABSENT or cell in nulls:
            if type.nullable:
                return None
            hint = "Fill it in." if kind == "nested" else f"Fill it in, or declare Nullable({type.sql})."
            raise BadValue("is missing", hint)
        return read(cell if isinstance(cell, str) or kind in ("nested", "other") else _as_json(cell))

    return convert


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(str(key))}:{_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_json, value))}]"
    return value if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False, default=str)


def _plain_number(text: str, locale: Locale, whole: bool = False) -> str:
    # JSON's NaN and Infinity are no plain numbers, and Decimal cannot take an endless exponent.
    is_plain = isinstance(text, JsonNumber) and PLAIN_NUMBER.fullmatch(text)
    return text if is_plain else locale.number(text, whole)


def _integer(type: ValueType, locale: Locale, zone: str) -> Converter:
    bits = int(type.name.lstrip("UInt"))
    low, high = (0, 2**bits - 1) if type.name[0] == "U" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def read(text: str) -> int:
        if text.isascii() and text.isdigit() and len(text) < 80 and (quick := int(text)) <= high:
            return quick
        if text.lower() in ("true", "false"):
            return int(text.lower() == "true")
        number = Decimal(_plain_number(text, locale, whole=True))
        if not low <= number <= high:
            raise BadValue(f"is outside {low} to {high}", "Correct it, or declare a wider type.")
        if number != int(number):
            raise BadValue("is not a whole number", "Correct it, or declare a Decimal or Float64.")
        if "E+" in text and not isinstance(text, JsonNumber) and int(number.as_tuple().exponent) > 0:
            raise BadValue(
                "has lost digits to a spreadsheet", "Format the column as text and enter it again."
            )
        return int(number)

    return read


def _decimal(type: ValueType, locale: Locale, zone: str) -> Converter:
    precision, scale = map(int, type.parameters)
    step, context = Decimal(1).scaleb(-scale), Context(prec=precision, traps=[Inexact, InvalidOperation])

    def read(text: str) -> str:
        try:
            return format(Decimal(_plain_number(text, locale)).quantize(step, context=context), "f")
        except Inexact:
            raise BadValue(f"has more than {scale} decimal places", "Round it, or declare more.") from None
        except InvalidOperation:
            cause = f"has more than {precision - scale} digits before the point"
            raise BadValue(cause, "Correct it, or declare a wider type.") from None

    return read


def _float(type: ValueType, locale: Locale, zone: str) -> Converter:
    largest = 1.7976931348623157e308 if type.name == "Float64" else 3.4028235e38

    def read(text: str) -> str:
        if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
            return repr(float(text))
        number = float(_plain_number(text, locale))
        if abs(number) > largest:
            raise BadValue("is too large")
        return repr(number)

    return read


def _bool(type: ValueType, locale: Locale, zone: str) -> Converter:
    def read(text: str) -> bool:
        if text.lower() not in _TRUTH:
            raise BadValue("is neither true nor false", "Write true or false, yes or no, or 1 or 0.")
        return _TRUTH[text.lower()]

    return read


def _moment(type: ValueType, locale: Locale, zone: str) -> Converter:
    first, last = _RANGES[type.name]
    is_date = type.kind == "date"
    digits = next((int(word) for word in type.parameters if word.isdigit()), 0)
    if digits == 9:
        last = date(2262, 4, 10)
    local: tzinfo = UTC
    # Without zone data, only the first and last hours of the range are judged wrongly.
    with suppress(KeyError, ValueError):
        local = ZoneInfo(next((word for word in type.parameters if not word.isdigit()), zone))
    start, end = datetime.combine(first, time.min, UTC), datetime.combine(last, time.max, UTC)

    def read(text: str) -> str:
        if is_date and len(text) == 10 and text[4] == text[7] == "-":
            with suppress(ValueError):
                if first <= date.fromisoformat(text) <= last:
                    return text
        moment, fraction = locale.moment(text)
        fraction = fraction.rstrip("0")
        if is_date and (fraction or moment.time() != time.min):
            raise BadValue("has a time of day", "Remove it, or declare DateTime.")
        if len(fraction) > digits:
            raise BadValue("is more precise than the type", f"Declare DateTime64({min(len(fraction), 9)}).")
        placed = moment.replace(tzinfo=UTC if is_date else moment.tzinfo or local)
        if not start <= placed <= end:
            wider = ", or declare Date32 or DateTime64" if first.year == 1970 else ""
            raise BadValue(f"is outside {first} to {last}", f"Correct it{wider}.")
        if is_date:
            return moment.date().isoformat()
        if placed.astimezone(UTC).astimezone(placed.tzinfo).time() != placed.time():
            raise BadValue(
                f"does not exist in {local}, where clocks skip it", "Add its offset, such as +01:00."
            )
        written = moment.isoformat(" ")
        return f"{written[:19]}.{fraction}{written[19:]}" if fraction else written

    return read


def _text(type: ValueType, locale: Locale, zone: str) -> Converter:
    def read(text: str) -> str:
        if len(text.encode(errors="replace")) > int(type.parameters[0]):
            raise BadValue(f"is longer than {type.parameters[0]} bytes", "Shorten it, or declare String.")
        return text

    return read if type.arguments else str


def _enum(type: ValueType, locale: Locale, zone: str) -> Converter:
    names = set(type.parameters)

    def read(text: str) -> str:
        if text not in names:
            raise BadValue("is not one of the type's values", did_you_mean(text, names))
        return text

    return read


def _id(type: ValueType, locale: Locale, zone: str) -> Converter:
    def read(text: str) -> str:
        try:
            return str(_IDS[type.name](text))
        except ValueError:
            raise BadValue(f"is not a valid {type.name}") from None

    return read


def _structured(cell: Any) -> Any:
    """Parses a cell that holds an array, map or tuple, as JSON or as ClickHouse writes it: ['a', 'b']."""
    if not isinstance(cell, str):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=JsonNumber, parse_int=JsonNumber)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _literal_value(ast.parse(cell, mode="eval").body, cell)
    return cell


def _literal_value(node: ast.expr | None, text: str) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal_value(item, text) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {
            _literal_value(key, text): _literal_value(item, text)
            for key, item in zip(node.keys, node.values, strict=True)
        }
    word = (node and ast.get_source_segment(text, node)) or ""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return unquote(word)
    return json.loads(word.lower(), parse_float=JsonNumber, parse_int=JsonNumber)


def _nested(type: ValueType, locale: Locale, zone: str) -> Converter:
    names = [name for name, _ in type.members]
    members = [converter(member, locale, zone, in_json=True) for _, member in type.members]

    def read(cell: Any) -> Any:
        value = _structured(cell)
        try:
            if type.name == "Array" and isinstance(value, list):
                return [members[0](item) for item in value]
            if type.name == "Map" and isinstance(value, dict):
                return {members[0](key): members[1](item) for key, item in value.items()}
            if type.name == "Tuple" and isinstance(value, dict) and all(names):
                value = [value.get(name) for name in names]
            if type.name == "Tuple" and isinstance(value, list) and len(value) == len(members):
                return [member(item) for member, item in zip(members, value, strict=True)]
        except BadValue as bad:
            raise BadValue(f"holds a value that {bad.cause}", bad.hint) from None
        raise BadValue("does not have the type's shape", 'Write it as JSON, such as [1, 2] or {"a": 1}.')

    return read


def _other(type: ValueType, locale: Locale, zone: str) -> Converter:
    def read(cell: Any) -> Any:
        if isinstance(cell, str) and cell[0] in "[{(":
            cell = _structured(cell)
        return json.loads(_as_json(cell))

    return read


_READERS = {
    "integer": _integer,
    "decimal": _decimal,
    "float": _float,
    "bool": _bool,
    "date": _moment,
    "time": _moment,
    "text": _text,
    "enum": _enum,
    "id": _id,
    "nested": _nested,
    "other": _other,
}
