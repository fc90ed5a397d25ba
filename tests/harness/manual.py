"""Reads the examples of a page of the manual, so that a test can follow them as a reader would."""

import re

from tests.harness.servers import REPOSITORY

DOCS = REPOSITORY / "docs"


def code_blocks(page):
    """The language, the file name (or "") and the text of each block, in order."""
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', page.read_text("utf-8"))
