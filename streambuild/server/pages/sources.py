"""/sources and /sources/<name>."""

import re
import time
from contextlib import suppress
from pathlib import Path

from starlette.responses import Response

from streambuild.actions import producing, sources
from streambuild.browsing import traffic
from streambuild.browsing.bounded import SandboxStopped
from streambuild.browsing.states import source_states
from streambuild.checks.status.sources import SourceStatus
from streambuild.compiler.graph import Graph
from streambuild.compiler.listing import source_ddl
from streambuild.errors import StreamBuildError
from streambuild.planner.request import parse_time
from streambuild.project.sources import KafkaSource, Source, StreamSource
from streambuild.server.visit import NotFound, Visit, find
from streambuild.wording import counted

_RANGES = {"1h": 3600, "10m": 600, "24h": 86400, "30d": 30 * 86400}


def listing(visit: Visit) -> Response:
    return visit.render("sources.html", sources=visit.graph.sources.values(), states={})


def listing_panel(visit: Visit) -> Response:
    states: dict[str, SourceStatus] = {}
    # The list of sources is useful without their states, and the sidebar says that the warehouse is down.
    with suppress(StreamBuildError):
        states, _ = source_states(visit.workspace)
    return visit.render("panels/sources.html", sources=visit.graph.sources.values(), states=states)


def page(visit: Visit, name: str) -> Response:
    source = _source(visit, name)
    has_messages = name in visit.graph.sources_of(KafkaSource)
    tabs = ["overview", *(["messages", "rejected"] if has_messages else ["data"]), "sql"]
    tab = visit.choice("tab", *tabs)
    return visit.render(
        "source.html",
        source=source,
        tabs=tabs,
        tab=tab,
        ranges=sorted(_RANGES, key=_RANGES.__getitem__),
        span=visit.choice("range", *_RANGES),
        ddl=source_ddl(visit.graph, _in_use(visit, source)) if tab == "sql" else "",
        can_feed=sample_file(visit.graph, name) is not None,
    )


def pause(visit: Visit, name: str) -> Response:
    return visit.render("steer.html", source=_source(visit, name), action="pause")


def resume(visit: Visit, name: str) -> Response:
    return visit.render("steer.html", source=_source(visit, name), action="resume")


def health(visit: Visit, name: str) -> Response:
    source = _source(visit, name)
    states, now = source_states(visit.workspace)
    return visit.render("panels/source.html", source=source, status=states[name], now=now)


def throughput(visit: Visit, name: str) -> Response:
    source, span = _source(visit, name), visit.choice("range", *_RANGES)
    if not isinstance(source, StreamSource):
        raise NotFound(f"`{name}` is not a stream.")
    chart = traffic.throughput(visit.workspace, source, _RANGES[span])
    return visit.render("panels/throughput.html", chart=chart, span=span)


def messages(visit: Visit, name: str) -> Response:
    workspace = visit.workspace
    wanted = _message_filter(visit)
    found = traffic.browse_messages(
        workspace, sources.managed_source(workspace, name), wanted, _cursor(visit)
    )
    older = found and found.older and "_".join(map(str, (*found.older.position, found.older.seen)))
    return visit.render(
        "panels/messages.html",
        name=name,
        page=found,
        older=older,
        rejected=wanted.rejected,
        is_filtered=wanted != traffic.MessageFilter(rejected=wanted.rejected),
        is_sharded=len(workspace.clients) > 1,
    )


def feed(visit: Visit, name: str) -> Response:
    _source(visit, name)
    file = sample_file(visit.graph, name)
    if file is None:
        raise StreamBuildError(
            f"Sample events need the sandbox, and the file `sample_data/{name}.jsonl`.",
            "Elsewhere, use `streambuild produce`.",
        )
    sent = producing.produce(
        visit.workspace, name, file, sources.managed_source(visit.workspace, name).topics[0]
    )
    return visit.render("panels/notice.html", text=f"Sent {counted(sent, 'message')} to `{name}`.")


def sample_file(graph: Graph, name: str) -> Path | None:
    """The source's file of sample events.

    None outside the sandbox: a click must not write to a real topic.
    """
    file = graph.settings.root / "sample_data" / f"{name}.jsonl"
    can_feed = graph.settings.sandbox and name in graph.sources_of(KafkaSource)
    return file if can_feed and file.is_file() else None


def _source(visit: Visit, name: str) -> Source:
    return find(visit.graph.sources, name, "source")


def _in_use(visit: Visit, source: Source) -> Source:
    """The source as it is built. The sandbox has an address only while it runs."""
    try:
        return visit.workspace.graph.sources[source.name]
    except SandboxStopped:
        return source.in_sandbox("<the sandbox's broker>", "http://the-sandbox")


def _message_filter(visit: Visit) -> traffic.MessageFilter:
    field, value = visit.text("field"), _typed(visit, "value")
    if value and not field:
        raise StreamBuildError("Name the JSON field that should have this value.")
    return traffic.MessageFilter(
        since=_time(visit, "since"),
        until=_end_of(visit.text("until"), _time(visit, "until")),
        topic=visit.text("topic") or None,
        partition=visit.whole_number("partition", "The partition", 2**31 - 1),
        first_offset=visit.whole_number("first_offset", "An offset"),
        last_offset=visit.whole_number("last_offset", "An offset"),
        key=_typed(visit, "key"),
        field=_json_path(field),
        value=value,
        rejected=visit.text("tab") == "rejected",
    )


def _typed(visit: Visit, name: str) -> str | None:
    """With the spaces around it, which a key or a value may really have. The filter tries both."""
    return visit.given[name] if visit.text(name) else None


def _end_of(text: str, start: int | None) -> int | None:
    """The last second of the day, the hour or the minute that the text names."""
    named = re.fullmatch(r"\d{4}-?\d\d-?\d\d(?:[T ](\d\d)(:?\d\d)?(?:Z|[-+][\d:]+)?)?", text)
    if start is None or not named:
        return start
    return start + (60 if named[2] else 3600 if named[1] else 86400) - 1


def _json_path(text: str) -> tuple[str | int, ...]:
    """Parses `items[0].sku` or `$.items[0]['sku']`. A key with a dot or a bracket in it goes in quotes."""
    step = r"""\[\d{1,9}\]|\['[^']*'\]|\["[^"]*"\]"""
    steps = re.findall(rf'({step})|"([^"]*)"|((?:(?!{step})[^.])+)', re.sub(r"^\$(?=[.\[])", "", text))
    return tuple(
        (inner[2:-2] if inner[1] in "'\"" else int(inner[1:-1]) + 1) if inner else quoted or bare
        for inner, quoted, bare in steps
    )


def _time(visit: Visit, name: str) -> int | None:
    text = visit.text(name)
    try:
        return max(-(2**62), parse_time(text, int(time.time()), name)) if text else None
    except StreamBuildError as error:
        raise StreamBuildError(f"`{text}` is not a time.", error.diagnostics[0].hint) from None


def _cursor(visit: Visit) -> traffic.Cursor:
    if not visit.text("page"):
        return traffic.Cursor()
    if not re.fullmatch(r"(-?[0-9]{1,18}_){3}[0-9]{1,4}", visit.text("page")):
        raise NotFound("There is no such page of messages.")
    *position, seen = map(int, visit.text("page").split("_"))
    return traffic.Cursor(tuple(position), seen)
