"""Explains a syntax error that comes from text pasted out of a document or a web page."""


def pasted_character_hint(text: str, line: int) -> str | None:
    """A hint for a line that does not parse, if it has a pasted character that only looks right."""
    # A parser may notice only on the next line.
    for number, written in reversed(list(enumerate(text.split("\n")[:line], 1))[-2:]):
        if any(space in written for space in "\xa0\u200b\u202f\u3000"):
            return f"Line {number} holds a no-break or invisible space. Type its spaces again."
        if any(quote in written for quote in "\u2018\u2019\u201c\u201d"):
            return f"Line {number} holds curly quotes. Type straight ones."
        if written.startswith("```"):
            return "Remove the Markdown fence."
    return None
