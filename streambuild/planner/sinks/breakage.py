"""How a built sink differs from its file, and what has come apart in it."""

from collections.abc import Iterator

from streambuild.catalog.problems import Finding
from streambuild.compiler.graph import Graph
from streambuild.planner.layout import Layout
from streambuild.planner.sinks.build import record_of
from streambuild.planner.sinks.built import BuiltSink, digest
from streambuild.planner.sinks.parts import sender_fingerprint
from streambuild.project.sinks import Sink
from streambuild.sql.outbox import PAUSE
from streambuild.sql.secrets import hidden

_BUILD = "Run `streambuild build --changed`."


def describe_drift(graph: Graph, sink: Sink, built: BuiltSink) -> str | None:
    """Assumes that its secrets are unchanged, so that a report needs none."""
    if not built.part("batches"):
        return None
    shape = built.shapes.get(built.details("capture").shape)
    is_same = built.record == record_of(sink, built, graph.models[sink.model].renamed_from)
    is_same &= built.details("sender").fingerprint in ("", sender_fingerprint(sink))
    if is_same and shape:
        link = sink.link(shape, built.details("outbox", shape.id).suffix, hidden)
        is_same = built.details("link", shape.id).fingerprint in ("", digest(link))
    return None if is_same else "its keys changed"


def find_faults(layout: Layout, sink: BuiltSink, *, is_first: bool) -> Iterator[Finding]:
    """`is_first` for the first shard, which alone sends the rows that every shard has."""

    def fault(message: str, hint: str) -> Finding:
        return Finding("error", message, hint, kind="broken_sink", subject=sink.name)

    if missing := list(sink.missing_parts()):
        yield fault(f"The sink {sink.name} lacks {', '.join(missing)}.", _BUILD)
    if any(work.name.endswith(f"__{PAUSE}__{sink.name}") for work in layout.catalog.work):
        yield fault(
            f"The sink {sink.name} waits for a backfill that has died.", "Run `streambuild doctor --fix`."
        )
    live = next((layout.live[name] for name in sink.record.models if name in layout.live), None)
    is_due = live and sink.name in layout.graph.sinks and (is_first or layout.is_sharded(live.marked.name))
    if live and is_due and sink.table is not live:
        hint = f"{_BUILD} `streambuild sink backfill {sink.name}` can then send the rows that it missed."
        yield fault(f"The sink {sink.name} does not get the new rows of {live.name}.", hint)
