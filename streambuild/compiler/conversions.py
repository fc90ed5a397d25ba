"""Warns about conversions of message text that throw: one odd message would stall the stream."""

import re
from collections.abc import Sequence
from dataclasses import field

from streambuild.compiler.driving import DrivingPath
from streambuild.compiler.file_text import FileText
from streambuild.frozen import frozen
from streambuild.sql.column_types import base_type, is_nullable
from streambuild.sql.lexer import Token, key_at, split
from streambuild.sql.outputs import call_of, plain_column, read_cast, spell_type, unbracket
from streambuild.sql.parsed_json import parsed_fields, path_at
from streambuild.sql.quoting import unquote
from streambuild.sql.select import is_subquery

_PARSED = r"U?Int\d+|Float\d+|Decimal\d*|Date(?:32|Time(?:32|64)?)?|Time(?:64)?|UUID|IPv[46]"
# A cast to a Nullable one of these gives NULL for text that it cannot read.
_PARSED_TYPE = re.compile(_PARSED)
_STRICT_TYPE = re.compile(r"Enum\d*|Bool|FixedString")
_THROWING_FUNCTION = re.compile(
    rf"to(?:{_PARSED})|parseDateTime(?:32|64)?(?:BestEffort(?:US)?|InJodaSyntax)?|IPv[46]StringToNum"
)
_EXTRACTOR = re.compile(r"(?:JSON|simpleJSON|visitParam)Extract(?:String|Raw)|JSON_VALUE|JSON_QUERY")
_KEEPS_TEXT = re.compile(
    r"(?i:(?:lower|upper|substring|left|right)(?:UTF8)?|substr|[lr]?trim\w*|replace\w*|extract|concat"
    r"|toString|toNullable|assumeNotNull|nullIf|ifNull|coalesce)"
)


def warn_of_throwing_conversions(file_text: FileText, path: DrivingPath) -> None:
    if "JSON" not in file_text.text and "kafka_" not in file_text.text and "visitParam" not in file_text.text:
        return
    finder = _Finder(file_text)
    for level in reversed(path.levels):
        for output in level.definitions:
            finder.search(output.expression)
            finder.text_fields.update(
                (output.name or "", *parsed.path)
                for parsed in parsed_fields(output.expression)
                if base_type(parsed.type) == "String"
            )
            is_text = finder.is_text(output.expression)
            if is_text and output.type:
                finder.cast(output.expression[0], output.type)
            if is_text and base_type(output.type or "String") == "String":
                finder.text_names.add(output.name or "")
            else:
                finder.text_names.discard(output.name or "")
        for keyword, clause in level.select.clauses.items():
            if keyword not in ("WITH", "SELECT"):
                finder.search(clause)


@frozen
class _Finder:
    file_text: FileText
    # Columns and aliases that hold text from the message.
    text_names: set[str] = field(default_factory=lambda: {"kafka_key", "kafka_value"})
    # The same for the fields of a parsed message, such as ("message", "at").
    text_fields: set[tuple[str, ...]] = field(default_factory=set)

    def is_text(self, tokens: Sequence[Token]) -> bool:
        tokens = unbracket(tokens)
        if self.text_fields and tokens:
            path = path_at(tokens, 0)
            if path in self.text_fields and len(tokens) == 2 * len(path) - 1:
                return True
        if column := plain_column(tokens):
            return unquote(column.text) in self.text_names
        function, arguments = call_of(tokens) or ("", [])
        if function == "JSONExtract" and arguments and arguments[-1]:
            return base_type(unquote(arguments[-1][0].text)) == "String"
        if _KEEPS_TEXT.fullmatch(function):
            return bool(arguments) and self.is_text(arguments[0])
        return _EXTRACTOR.fullmatch(function) is not None

    def search(self, tokens: Sequence[Token]) -> None:
        for index, token in enumerate(tokens):
            if token.key == "::" and index:
                operand = _operand_before(tokens, index)
                type_text = spell_type(tokens[index + 1 : index + 2 + (key_at(tokens, index + 2) == "(")])
                if type_text and self.is_text(operand):
                    self.cast(operand[0], type_text)
            elif token.inner and not is_subquery(token):
                if index and token.key == "(":
                    self._call(tokens[index - 1], token)
                self.search(token.inner)

    def _call(self, name: Token, arguments: Token) -> None:
        if name.key == "CAST":
            cast = read_cast([name, arguments])
            if cast and self.is_text(cast[0]):
                self.cast(name, cast[1])
        elif _THROWING_FUNCTION.fullmatch(name.text) and self.is_text(split(arguments.inner)[0]):
            self._warn(f"`{name.text}`", name, f"Use `{name.text}OrNull`, inside ifNull(...) for a default.")

    def cast(self, operand: Token, type_text: str) -> None:
        base = base_type(type_text)
        if _PARSED_TYPE.fullmatch(base) and not is_nullable(type_text):
            hint = f"Cast to Nullable, or convert first with accurateCastOrDefault(..., '{base}')."
            if base.startswith("DateTime"):
                hint = "Convert first with parseDateTime64BestEffortOrZero(...), or cast to Nullable."
            self._warn(f"The cast to {base}", operand, hint)
        elif _STRICT_TYPE.fullmatch(base):
            hint = "Use LowCardinality(String), or map unexpected values to a valid one first."
            self._warn(f"The cast to {base}", operand, hint)

    def _warn(self, subject: str, token: Token, hint: str) -> None:
        message = f"{subject} throws on message text that it cannot read, which stalls the stream."
        self.file_text.warn(message, token.start, hint)


def _operand_before(tokens: Sequence[Token], index: int) -> Sequence[Token]:
    if tokens[index - 1].key == "(" and index > 1 and tokens[index - 2].kind == "word":
        return tokens[index - 2 : index]
    start = index - 1
    while start > 1 and tokens[start - 1].key == ".":
        start -= 2
    return tokens[start:index]
