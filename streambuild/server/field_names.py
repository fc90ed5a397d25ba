"""Messages are written for the terminal. On a page, each flag is called what its field is called there."""

import re

_BOXES = {
    "--changed": "Only what changed",
    "--include-missing-upstream": "Include missing upstream",
    "--keep-history": "Keep history",
    "--forward-only": "Forward only",
    "--full-refresh": "Full refresh",
    "--prune": "Drop what left the project",
    "--allow-shrinking": "Allow shrinking",
    "--allow-history-loss": "Lose this history",
    "--take-over": "Take it over",
    # Of the messages that a page shows, only an audit's has this flag.
    "--force": "Ignore warm-up",
}
_FIELDS = {**_BOXES, "--select": "Selection", "--start-time": "Replay from", "--end-time": "Replay before"}
# A whole command, and other code, stays as it is.
_MENTION = re.compile(
    r"`[^`\n]*`|\bstreambuild [a-z][^\n]*"
    rf"|(?:\b(?P<verb>[Aa]dd) )?(?<![\w-])(?P<flag>{'|'.join(_FIELDS)})(?![\w-])"
)


def naming_fields(message: str) -> str:
    return _MENTION.sub(_renamed, message) if "--" in message else message


def _renamed(mention: re.Match[str]) -> str:
    verb, flag = mention["verb"], mention["flag"]
    if flag is None:
        return mention.group()
    if verb and flag in _BOXES:
        verb = "Tick" if verb == "Add" else "tick"
    return f"{verb + ' ' if verb else ''}“{_FIELDS[flag]}”"
