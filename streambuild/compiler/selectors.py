"""What `--select` matches."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError, did_you_mean

_METHODS = ("model", "pipeline", "source", "tag")
_USAGE = "Write a name, model:NAME, pipeline:NAME, source:NAME or tag:NAME, with an optional + at either end."


def select(graph: Graph, selectors: Sequence[str]) -> set[str]:
    """The names of the models and sources that any selector matches. No selectors match nothing."""
    matches = _matches(graph)
    selected: set[str] = set()
    for selector in split_selectors(graph, selectors):
        names = _resolve(graph, matches, selector.removeprefix("+").removesuffix("+"))
        selected |= graph.upstream(names) if selector.startswith("+") else names
        selected |= graph.downstream(names) if selector.endswith("+") else names
    return selected


def split_selectors(graph: Graph, texts: Sequence[str], also_known: Collection[str] = ()) -> list[str]:
    """Splits the texts into selectors at spaces and commas, unless those are part of a known name."""
    known = {*also_known, *graph.disabled, *graph.disabled.values()}
    known.update(*_matches(graph).values())
    selectors: list[str] = []
    for text in map(_composed, texts):
        whole = any(text.strip("+").removeprefix(f"{method}:") in known for method in _METHODS)
        selectors += [text] if whole else re.findall(r"[^\s,]+", text) or [""]
    return selectors


def _composed(text: str) -> str:
    """Normalizes accents. A shell may complete a name from a file name that stores them separately."""
    return unicodedata.normalize("NFC", text)


def _matches(graph: Graph) -> dict[str, dict[str, set[str]]]:
    """What each selector matches, by method (such as `tag`) and then by name."""
    matches: dict[str, dict[str, set[str]]] = {
        "model": {name: {name} for name in graph.models},
        "pipeline": {name: set() for name in graph.pipelines},
        "source": {name: {name} for name in graph.sources},
        "tag": {},
    }
    for name, model in graph.models.items():
        matches["pipeline"][model.pipeline].add(name)
        if model.source:
            matches["source"][model.source].add(name)
        for tag in model.tags:
            matches["tag"].setdefault(_composed(tag), set()).add(name)
    return matches


def _resolve(graph: Graph, matches: dict[str, dict[str, set[str]]], selector: str) -> set[str]:
    method, _, name = selector.partition(":") if ":" in selector else ("", "", selector)
    if not name:
        raise StreamBuildError("A selector has no name.", _USAGE)
    if method and method not in _METHODS:
        raise StreamBuildError(
            f"Unknown kind of selector `{method}`.", did_you_mean(method, _METHODS) or _USAGE
        )
    methods = (method,) if method else _METHODS[:3]
    for candidate in methods:
        if name in matches[candidate]:
            return matches[candidate][name]
    if name in graph.disabled or (name in graph.disabled.values() and name not in graph.pipelines):
        raise StreamBuildError(f"`{name}` is disabled.", "Turn `enabled` on in its header or pipeline.toml.")
    others = [f"Did you mean `{other}:{name}`?" for other in _METHODS if name in matches[other]]
    hint = others[0] if others else did_you_mean(name, (known for each in methods for known in matches[each]))
    message = f"No {method or 'model, pipeline or source'} is named `{name}`."
    raise StreamBuildError(message, hint or "`streambuild discover` lists the project's names.")
