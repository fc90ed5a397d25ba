"""What a handler is given for one request, and how it answers."""

import secrets
import shlex
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import jinja2
from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse, Response

from streambuild import __version__
from streambuild.api import Workspace
from streambuild.browsing.bounded import BoundedWorkspace, ClientPool
from streambuild.compiler.graph import Graph
from streambuild.errors import ProjectError, StreamBuildError, did_you_mean
from streambuild.server import formats, screening
from streambuild.server.access import Access, Person
from streambuild.server.jobs import Jobs
from streambuild.server.live_project import LiveProject, Snapshot
from streambuild.server.verdicts import Verdicts
from streambuild.watching.watch import Watch

T = TypeVar("T")
_MOST_LISTED = 200


class NotFound(StreamBuildError):
    pass


class Forbidden(StreamBuildError):
    pass


@dataclass
class Site:
    """What lasts from one request to the next."""

    project: LiveProject
    # The options that point a command at the same project and warehouse.
    flags: tuple[str, ...] = ()
    access: Access = field(default_factory=Access)
    # The background work of `serve`. None under `dev`.
    watch: Watch | None = None
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    jobs: Jobs = field(default_factory=Jobs)
    verdicts: Verdicts = field(default_factory=Verdicts)
    quick: ClientPool = field(default_factory=lambda: ClientPool(seconds=10))
    patient: ClientPool = field(default_factory=lambda: ClientPool(seconds=60))

    @property
    def program(self) -> str:
        return "streambuild serve" if self.watch else "streambuild dev"


@dataclass(frozen=True)
class Visit:
    site: Site
    snapshot: Snapshot
    path: str
    # The query string or, for a write, the form.
    given: QueryParams
    person: Person
    # For a panel: set once the browser no longer waits for it.
    left: threading.Event | None = None

    def going_by_what_is_live(self) -> "Visit":
        """For what commands do without the models, if those do not compile. See `compile_for_recovery`."""
        recovery = self.snapshot.recovery
        return replace(self, snapshot=replace(self.snapshot, graph=recovery)) if recovery else self

    def require_compiling(self) -> None:
        """For a verdict, which the last version that compiled might pass and the present files not."""
        if self.snapshot.problems:
            raise ProjectError(self.snapshot.problems)

    def require_operator(self, what: str) -> None:
        if not self.person.is_operator:
            raise Forbidden(f"Only operators may {what}.", f"`{self.person.name}` is a viewer here.")

    @property
    def graph(self) -> Graph:
        if self.snapshot.graph is None:
            raise ProjectError(self.snapshot.problems)
        return self.snapshot.graph

    @cached_property
    def workspace(self) -> Workspace:
        return BoundedWorkspace(self.graph, self.site.project.overrides, self.site.quick)

    @cached_property
    def patient_workspace(self) -> Workspace:
        """A workspace with a longer time limit, for plans, diffs, tests and audits.

        It stops when the reader leaves, since a large plan that went on would slow the next pages.
        """
        overrides = self.site.project.overrides
        return BoundedWorkspace(self.graph, overrides, self.site.patient, plans=True, left=self.left)

    @property
    def pace(self) -> int:
        """Seconds between readings of a panel that scans tables. A shared server is asked less often."""
        return 2 if self.graph.settings.sandbox else 15

    @property
    def most_listed(self) -> int | None:
        """Where a long list is cut unless all is asked for. A browser takes a second to draw 1,000 rows."""
        return None if self.text("all") else _MOST_LISTED

    def text(self, name: str) -> str:
        return self.given.get(name, "").strip()

    def choice(self, name: str, *allowed: str) -> str:
        """The parameter's value if it is one of `allowed`, and otherwise the first of them."""
        return self.text(name) if self.text(name) in allowed else allowed[0]

    def whole_number(self, name: str, label: str, most: int = 2**63 - 1) -> int | None:
        text = self.text(name)
        if text and not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
            raise StreamBuildError(f"{label} must be a whole number from 0 to {most:,}, not `{text}`.")
        return int(text) if text else None

    def link(self, path: str | None = None, /, **changes: object) -> str:
        """A link with this request's parameters, updated by `changes`.

        A change to None removes a parameter.
        """
        kept = [(name, value) for name, value in self.given.multi_items() if value and name not in changes]
        query = urlencode(kept + [(name, str(value)) for name, value in changes.items() if value is not None])
        return (path or quote(self.path)) + (f"?{query}" if query else "")

    def command(self, *words: str) -> str:
        return shlex.join(["streambuild", *words, *self.site.flags])

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        shared = {"visit": self, "graph": self.snapshot.graph}
        screening.FOR_OPERATOR.set(self.person.is_operator)
        return HTMLResponse(_printable(_TEMPLATES.get_template(template).render(shared | values)), status)


def find(known: Mapping[str, T], name: str, kind: str) -> T:
    if name not in known:
        raise NotFound(f"There is no {kind} `{name}`.", did_you_mean(name, known))
    return known[name]


def go_to(path: str) -> Response:
    """The response to a write, which tells the page's script to go to `path`."""
    return Response(status_code=204, headers={"location": path})


def url(*segments: str, **parameters: object) -> str:
    path = "/" + "/".join(quote(segment, safe="") for segment in segments)
    return f"{path}?{urlencode(parameters, doseq=True)}" if parameters else path


def load_templates() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def _printable(html: str) -> bytes:
    # File names and JSON escapes can hold lone surrogates.
    return html.encode(errors="replace")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("streambuild.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "url": url,
    "clock": time.time,
    "version": __version__,
    "is_operator": screening.is_operator,
}
_TEMPLATES.filters |= formats.FILTERS
_TEMPLATES.tests["numeric"] = formats.is_numeric
