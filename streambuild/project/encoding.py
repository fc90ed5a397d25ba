"""Turns a file's bytes into text, however an editor saved it."""

import codecs

# UTF-32 first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)


def decode(data: bytes) -> tuple[str, int | None]:
    """The text with LF line ends and, if it had to be read as Windows-1252, the first line that shows it.

    Raises ValueError for bytes that are not text.
    """
    encoding = next((name for marks, name in _MARKS if data.startswith(marks)), None)
    guessed_at = None
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        # Valid UTF-8 accents beside invalid bytes mean a damaged file, not an older encoding.
        if encoding or not data.decode(errors="ignore").isascii():
            raise
        text = data.decode("cp1252")
        guessed_at = data.count(b"\n", 0, error.start) + 1
    if "\0" in text:
        raise ValueError("binary data")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff"), guessed_at


def pasted_character_hint(text: str, line: int) -> str | None:
    """For a line that does not parse: word processors and web pages bring characters that look right."""
    # A parser may notice only on the next line.
    for number, written in reversed(list(enumerate(text.split("\n")[:line], 1))[-2:]):
        if any(space in written for space in "\xa0\u200b\u202f\u3000"):
            return f"Line {number} holds a no-break or invisible space. Type its spaces again."
        if any(quote in written for quote in "\u2018\u2019\u201c\u201d"):
            return f"Line {number} holds curly quotes. Type straight ones."
        if written.startswith("```"):
            return "Remove the Markdown fence."
    return None
