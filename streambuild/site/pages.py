"""Writes the pages. They come from the compiled project alone, and need no server and no script."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from streambuild.compiler.graph import Graph
from streambuild.compiler.lineage import model_lineage
from streambuild.errors import StreamBuildError
from streambuild.project.header import parse_header
from streambuild.server.graph_layout import NODE_HEIGHT, draw_models
from streambuild.site.secrets import without_credentials
from streambuild.sql.ddl import storage_lines

# Marks the pages that a later run may replace or delete, since --output can name any folder.
_MARK = '<meta name="generator" content="streambuild docs">'


def write_site(graph: Graph, directory: Path) -> list[str]:
    """Returns the names of the pages. Pages of models that are gone are deleted."""
    pages = dict(_pages(graph))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        present = {path.name: _MARK.encode() in path.read_bytes() for path in directory.glob("*.html")}
        if foreign := sorted(name for name in pages if present.get(name) is False):
            message = f"{directory / foreign[0]} is not a page of `streambuild docs`; nothing was written."
            raise StreamBuildError(message, "Choose another folder with --output.")
        for name in (name for name, is_ours in present.items() if is_ours and name not in pages):
            (directory / name).unlink()
        for name, text in pages.items():
            (directory / name).write_bytes(text.encode(errors="replace"))
    except OSError as error:
        message = f"Cannot write {error.filename or directory}: {error.strerror}."
        raise StreamBuildError(message, "Choose another folder with --output.") from None
    return sorted(pages)


def _pages(graph: Graph) -> Iterator[tuple[str, str]]:
    environment = Environment(
        loader=PackageLoader("streambuild.site"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"graph": graph, "page_of": _page_of, "mark": _MARK, "node_height": NODE_HEIGHT}
    environment.filters["redacted"] = without_credentials

    def render(template: str, **values: object) -> str:
        return environment.get_template(template).render(values)

    neighbours = {name: {name} for name in (*graph.sources, *graph.models)}
    for edge in graph.edges:
        neighbours.setdefault(edge.upstream, set()).add(edge.downstream)
        neighbours.setdefault(edge.downstream, set()).add(edge.upstream)
    yield "index.html", render("index.html")
    yield "lineage.html", render("lineage.html", drawing=draw_models(graph, neighbours))
    for name, source in graph.sources.items():
        yield (
            _page_of(name),
            render("source.html", source=source, drawing=draw_models(graph, neighbours[name])),
        )
    for name, model in graph.models.items():
        yield (
            _page_of(name),
            render(
                "model.html",
                model=model,
                drawing=draw_models(graph, neighbours[name]),
                sql=model.authored[parse_header(model.authored, "MODEL").end :].strip(),
                origins=model_lineage(graph, name).columns,
                storage="\n".join(storage_lines(model.storage)) if model.storage and not model.into else "",
                audits=[audit for audit in graph.audits if name in audit.inputs],
                tests=[test for test in graph.tests if name in test.models],
            ),
        )


def _page_of(name: str) -> str:
    """A file name that is safe in a link, and unique on a disk that ignores case."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower())
    suffix = "" if plain == name else f"-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"
    return f"about-{plain}{suffix}.html"
