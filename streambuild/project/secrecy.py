"""Tells which keys hold a secret, and hides their values in excerpts of TOML and YAML."""

import re
from collections.abc import Sequence

_SECRET = re.compile(
    r"pas+w|passphrase|pwd|(?<![a-z])pass(?![a-z])|secret|token(?!_endpoint)|jaas|credential"
    r"|(?:private|api|access)[_.-]?key|key[_.-]pem|ssl[_.-]key(?![a-z_.-])|oauthbearer[_.-]config",
    re.IGNORECASE,
)
_KEY = re.compile(r"""\s*(?:-\s+)?["']?[\w.-]+["']?\s*(?::(?=\s|$)|=(?!=|\s*$))""")
_TABLE = re.compile(r"\s*\[+[\w.\"' -]+\]+\s*$")
_LOGIN = re.compile(r"""[^\s"'/@]+(?=@)""")
_WORD_END = re.compile(r"""[\w.-]*["']?\s*[:=]?""")
_ADDRESS = re.compile(r"""(://|\burl["']?\s*=\s*["']*)[^\s"']+""")
_MASK = "***"
_LONGEST_LINE = 2000


def is_secret(key: str) -> bool:
    return _SECRET.search(key) is not None


def masked_key(key: str) -> str:
    """Hides a secret inside a key. In YAML, `password:x` with no space is read as one key."""
    name, *rest = re.split(r"[:=\s]", key, maxsplit=1)
    return f"{name}{_MASK}" if rest and is_secret(name) else key


def masked_line(lines: Sequence[str], index: int, conceal: bool = False) -> str:
    """The line with any secret hidden. It looks only at the text, because the file may not parse."""
    text = lines[index][:_LONGEST_LINE]
    key = _KEY.match(text)
    if _continues_secret(lines, index):
        return _MASK
    if _TABLE.match(text):
        return text
    if conceal:
        return f"{key.group()} {_MASK}" if key else _MASK
    if secret := _SECRET.search(text):
        rest = _WORD_END.match(text, secret.end())
        assert rest is not None
        # With no separator after it, the word may be part of the secret itself.
        if rest.group().endswith((":", "=")):
            return f"{_LOGIN.sub(_MASK, text[: rest.end()])} {_MASK}"
        return f"{key.group()} {_MASK}" if key else _MASK
    return _LOGIN.sub(_MASK, text)


def masked_addresses(text: str) -> str:
    """Hides each URL, since that of a webhook is all that it takes to post to it."""
    return _ADDRESS.sub(rf"\1{_MASK}", text)


def _continues_secret(lines: Sequence[str], index: int) -> bool:
    """Whether the line lies inside a value of several lines that began under a secret's key."""
    indent = _indent(lines[index])
    keyed = bool(_KEY.match(lines[index]) or _TABLE.match(lines[index]))
    quotes = 0
    for text in reversed(lines[max(0, index - 200) : index]):
        quotes += text.count('"""') + text.count("'''")
        key = _KEY.match(text)
        if not key:
            continue
        if is_secret(key.group()) and (not keyed or quotes % 2 or _indent(text) < indent):
            return True
        keyed, indent = True, min(indent, _indent(text))
    return False


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t-"))
