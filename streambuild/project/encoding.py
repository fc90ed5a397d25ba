"""Chooses the encoding in which a project file or a lookup file is read."""

import io
import re
from pathlib import Path
from typing import NamedTuple

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_UNICODE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
# Without a byte order mark, each of those encodings shows in the zero bytes of its ASCII letters.
_UNMARKED = (rb"[^\0]\0\0\0", rb"\0\0\0[^\0]", rb"[^\0]\0[^\0]\0", rb"\0[^\0]\0[^\0]")
_LINE_OF_UTF8 = r"(?m)^[\0-\t\v-\x7f]*+[^\0-\x7f\udc80-\udcff][^\n\udc80-\udcff]*+$"
_BLOCK = 1 << 20


class Encoding(NamedTuple):
    """`name` is Python's, such as `cp1252`."""

    name: str
    has_mark: bool = False
    # The first line that is not UTF-8, if the name is only a guess.
    guessed_at: int | None = None
    # Whether any line is UTF-8 with more than ASCII in it.
    has_utf8: bool = False


_PLAIN = Encoding("utf-8")


def read_decoded(file: str) -> tuple[str, Encoding]:
    """The file's text with LF line ends and no byte order mark, and its encoding."""
    with open(file, "rb", buffering=0) as stream:
        content = stream.readall()
    # The usual file is plain, and a project has thousands, so it is opened only once.
    if content.isascii() and b"\0" not in content:
        text, encoding = content.decode(), _PLAIN
    else:
        encoding = find_encoding(file)
        text = content.decode(encoding.name).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, encoding


def find_encoding(file: str | Path) -> Encoding:
    """What a byte order mark says, or else UTF-8.

    The two guesses exist only because the first release accepted such files. Callers warn of them.
    """
    with open(file, "rb") as stream:
        start = stream.peek(4)
        for name in _UNICODE:
            if start.startswith("\ufeff".encode(name)):
                return Encoding(name, has_mark=True)
        for name, pattern in zip(_UNICODE, _UNMARKED, strict=False):
            if re.match(pattern, start):
                return Encoding(name, guessed_at=1)
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        lines, guessed_at, has_utf8 = 0, None, False
        while block := text.read(_BLOCK) + text.readline(_BLOCK):
            if not block.isascii():
                has_utf8 = has_utf8 or bool(re.search(_LINE_OF_UTF8, block))
                try:
                    block.encode()
                except UnicodeEncodeError as invalid:
                    guessed_at = guessed_at or lines + block.count("\n", 0, invalid.start) + 1
            lines += block.count("\n")
    return Encoding("cp1252" if guessed_at else "utf-8", False, guessed_at, has_utf8)
