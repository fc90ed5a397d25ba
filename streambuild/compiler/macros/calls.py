"""Evaluates the text of one `@name(...)` call."""

import ast
import warnings
from typing import Any

from streambuild.compiler.macros.library import Macros
from streambuild.errors import StreamBuildError
from streambuild.project.settings import Settings
from streambuild.sql.lexer import MACRO_PIECE

_LITERALS_ONLY = 'Arguments are Python literals, such as "text", 3, True or [1, 2], or other macro calls.'


def expand(call: str, macros: Macros, settings: Settings) -> str:
    """The SQL that the call stands for. Raises StreamBuildError."""

    def evaluate(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=name)) if all(keyword.arg for keyword in node.keywords):
                named = {str(keyword.arg): evaluate(keyword.value) for keyword in node.keywords}
                return macros.call(settings, name, [evaluate(item) for item in node.args], named)
            case ast.List():
                return [evaluate(item) for item in node.elts]
            case ast.Tuple():
                return tuple(evaluate(item) for item in node.elts)
            case ast.Dict() if all(node.keys):
                pairs = zip(node.keys, node.values, strict=True)
                return {evaluate(key): evaluate(value) for key, value in pairs if key}
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise StreamBuildError(f"`{ast.unparse(node)}` is not a literal.", _LITERALS_ONLY) from None

    python = MACRO_PIECE.sub(lambda piece: "" if piece[0] == "@" else piece[0], call)
    try:
        # Python warns of an unknown escape such as the '\d' of a pattern, although it reads it as intended.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(python, mode="eval")
        sql = macros.text(python.partition("(")[0], evaluate(tree.body))
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise StreamBuildError(f"Cannot read this macro call: {cause}.", _LITERALS_ONLY) from None
    # If the SQL ends in a line comment, that must not swallow what follows the call.
    return f"{sql}\n" if any(sign in sql.rpartition("\n")[2] for sign in ("--", "#", "//")) else sql
