"""Secrets in SQL. A statement that has any is a function of a `Reveal`, and a plan shows it with `hidden`."""

from collections.abc import Callable
from typing import TypeAlias

# Takes the name of a source and one of its keys, and gives the text to write for that secret.
Reveal: TypeAlias = Callable[[str, str], str]
# In place of a source's name, for the `username` and `password` with which StreamBuild reaches the server.
LOGIN = "the connection"


def hidden(source: str, key: str) -> str:
    return f"[HIDDEN {source}.{key}]"
