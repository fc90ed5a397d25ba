"""Fills in `${var}` and `${ENV:NAME}`."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from streambuild.errors import did_you_mean
from streambuild.project.document import leaves
from streambuild.project.limits import MAX_DEPTH, MAX_EXPANDED_LENGTH, MAX_EXPANDED_TOTAL
from streambuild.project.schema import Invalid, listing

_NAMED = re.compile(r"\$\{(ENV:)?([\w.-]+)\}")
_TOKEN = re.compile(rf"{_NAMED.pattern}|\$?\$\{{")


class Missing(Invalid):
    """A value uses variables that are not set. `names` has them as written between the braces."""

    def __init__(self, names: Iterable[str], known: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        unset = [name.removeprefix("ENV:") for name in self.names if name.startswith("ENV:")]
        undefined = [name for name in self.names if not name.startswith("ENV:")]
        hints = [f"Set {listing(unset, 'and')} in the environment."] if unset else []
        if undefined:
            define = f"Define {listing(undefined, 'and')} under [vars], or with --vars."
            hints.append(did_you_mean(undefined[0], known) or define)
        tokens = listing((f"${{{name}}}" for name in self.names), "and")
        verb = "is" if len(self.names) == 1 else "are"
        super().__init__(f"uses {tokens}, which {verb} not set", " ".join(hints))


class Runaway(Invalid):
    """Variables refer to each other in a cycle, or exceed a limit. This is reported only once."""


class Variables:
    """Each variable is worked out on first use, so an unused secret is never read."""

    def __init__(self, written: Mapping[str, Any]) -> None:
        self.written = written
        self._values: dict[str, Any] = {}
        self._missing: dict[str, tuple[str, ...]] = {}
        self._filled_in = 0
        self._filled_in_at: dict[Hashable, int] = {}

    def expand(self, value: Any, place: Hashable) -> Any:
        """Fills in the variables of a value. Raises Invalid, or Missing with every name that is not set.

        Each `place` counts once towards the limit on all values, however often it is read.
        """
        self._missing = {}
        missing: list[str] = []
        self._filled_in = before = self._filled_in - self._filled_in_at.pop(place, 0)
        try:
            expanded = self._expand(value, (), missing, 0)
        finally:
            self._filled_in_at[place] = self._filled_in - before
        if missing:
            raise Missing(missing, self.written)
        return expanded

    def used_by(self, values: Iterable[Any]) -> set[str]:
        """The variables that these values use, directly or through others."""
        found: set[str] = set()
        pending = list(values)
        while pending:
            for name in set(_named_in(pending.pop())) - found:
                found.add(name)
                pending.append(self.written.get(name))
        return found

    def users_of(self, names: Iterable[str]) -> set[str]:
        """These variables, and those that use them, directly or through others."""
        users: dict[str, list[str]] = {}
        for user, value in self.written.items():
            for name in _named_in(value):
                users.setdefault(name, []).append(user)
        found = set(names)
        pending = list(found)
        while pending:
            pending += (new := set(users.get(pending.pop(), ())) - found)
            found |= new
        return found

    def _expand(self, value: Any, chain: tuple[str, ...], missing: list[str], depth: int) -> Any:
        if depth > 2 * MAX_DEPTH:
            raise Runaway(f"goes through more than {2 * MAX_DEPTH} levels of variables", "Shorten the chain.")
        if isinstance(value, dict):
            return {key: self._expand(item, chain, missing, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item, chain, missing, depth + 1) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        if whole := _NAMED.fullmatch(value):
            return self._look_up(whole, chain, missing, depth)
        length = 0

        def fill(token: re.Match[str]) -> str:
            nonlocal length
            if token.group() == "$${":
                return "${"
            if not token[2]:
                raise Invalid(
                    "has a malformed `${`", "Write `${name}` or `${ENV:NAME}`, or `$${` for the text."
                )
            found = self._look_up(token, chain, missing, depth)
            if found is None or isinstance(found, dict | list):
                raise Invalid(
                    f"puts `{token.group()}` inside text", "Only text, numbers and booleans fit there."
                )
            text = str(found).lower() if isinstance(found, bool) else str(found)
            if (length := length + len(text)) > MAX_EXPANDED_LENGTH:
                raise Runaway(f"expands to over {MAX_EXPANDED_LENGTH:,} characters", "Shorten its variables.")
            self._filled_in += len(text)
            if self._filled_in > MAX_EXPANDED_TOTAL:
                message = f"takes the text that all variables fill in past {MAX_EXPANDED_TOTAL:,} characters"
                raise Runaway(message, "Shorten the long variables, or use them in fewer values.")
            return text

        return _TOKEN.sub(fill, value)

    def _look_up(self, token: re.Match[str], chain: tuple[str, ...], missing: list[str], depth: int) -> Any:
        environment, name = token.groups()
        if name not in (os.environ if environment else self.written):
            missing.append(f"ENV:{name}" if environment else name)
            return ""
        if environment:
            return os.environ[name]
        if name in chain:
            circle = " -> ".join((*chain[chain.index(name) :], name))
            raise Runaway(
                f"uses variables that refer to each other: {circle}", "Give one a value of its own."
            )
        if name not in self._values and name not in self._missing:
            absent: list[str] = []
            value = self._expand(self.written[name], (*chain, name), absent, depth + 1)
            if absent:
                self._missing[name] = tuple(dict.fromkeys(absent))
            else:
                self._values[name] = value
        missing += self._missing.get(name, ())
        return self._values.get(name, "")


def _named_in(value: Any) -> Iterator[str]:
    for _, leaf in leaves(value):
        if isinstance(leaf, str):
            yield from (name for environment, name in _NAMED.findall(leaf) if not environment)
