"""What the server must accept of a model, and what to warn of, before anything is built."""

from functools import partial

from streambuild.catalog import Storage
from streambuild.compiler.graph import Model
from streambuild.planner.difference import is_sealed_by
from streambuild.planner.plan import Check
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin
from streambuild.sql import names
from streambuild.sql.ddl import temporary_table
from streambuild.sql.parameters import CERTAIN_ERRORS, with_made_up_arguments
from streambuild.sql.query import Query, subquery
from streambuild.sql.references import parse_query
from streambuild.sql.secrets import Reveal, hidden


def check_model(closure: Closure, model: Model) -> None:
    if not _runs_as_it_is(closure, model):
        _check_query(closure, model)
    if model.storage:
        _check_table(closure, model, model.storage)
    if model.storage and model.is_streaming:
        _check_cure(closure, model)
        _warn_of_thinned_references(closure, model)


def _runs_as_it_is(closure: Closure, model: Model) -> bool:
    """Whether this version of the server has made its view already, from the same SQL and the same input."""
    layout = closure.draft.layout
    live, parent = layout.live.get(model.name), closure.models.get(model.driving or "")
    live_parent = layout.live.get(parent.name) if parent else None
    return bool(
        live
        and parent
        and live_parent
        and len(model.query.references) == 1
        and live.definition.fingerprint == model.fingerprint
        and is_sealed_by(live.definition, layout.catalog.version)
        and live_parent.definition.columns == parent.columns
    )


def _check_query(closure: Closure, model: Model) -> None:
    draft = closure.draft

    def describe(reveal: Reveal) -> str:
        select = closure.render(model.query, partial(closure.before, reveal=reveal))
        return f"DESCRIBE {subquery(with_made_up_arguments(select))}"

    subject = f"ClickHouse rejects the query of `{model.name}`"
    place = (model.file, model.query_line, model.authored)
    only_errors = CERTAIN_ERRORS if model.parameters else None
    draft.checks.append(
        Check(describe(hidden), subject, *place, with_secrets=describe, only_errors=only_errors)
    )


def _check_table(closure: Closure, model: Model, storage: Storage) -> None:
    live = closure.draft.layout.live.get(model.name)
    if live and (live.definition.columns, live.definition.storage) == (model.columns, storage):
        return
    create = temporary_table(model.columns, storage)
    # A temporary table cannot be replicated, so that is only parsed.
    if not storage.engine.startswith(storage.family):
        create = f"EXPLAIN AST {create}"
    subject = f"ClickHouse rejects the table of `{model.name}`"
    closure.draft.checks.append(Check(create, subject, model.file, 1, model.authored))


def _check_cure(closure: Closure, model: Model) -> None:
    """The replay leaves out the batch that stalls the stream, so the model that threw is tried on it here."""
    draft, source = closure.draft, model.source or ""
    culprit = draft.catalog.relations.get(draft.catalog.arrivals_at(source).stalled_by or "")
    if not (culprit and culprit.mark and culprit.mark.name == model.name):
        return
    path: list[Query] = []
    name = model.driving or ""
    while name != source:
        parent = closure.models.get(name) or draft.layout.live[name].definition
        path.insert(0, parse_query(parent.query) if isinstance(parent.query, str) else parent.query)
        name = parent.driving or ""
    landing = draft.ddl.name(names.raw(source))
    batch = (
        f"(SELECT * FROM {landing} WHERE _replay_landed_at = (SELECT max(_replay_landed_at) FROM {landing}))"
    )
    select = Origin(source, tuple(path)).select(closure, model, closure.before, batch)
    subject = f"`{model.name}` still throws on the messages that stall {source}"
    draft.checks.append(Check(f"SELECT * FROM {subquery(select)} FORMAT Null", subject, model.file))


def _warn_of_thinned_references(closure: Closure, model: Model) -> None:
    live = closure.draft.layout.live
    for reference in model.query.references:
        joined = live.get(reference.name) if reference.ref_type == "reference" else None
        if joined and model.name in live and (joined.mutated or joined.trimmed or joined.has_ttl):
            closure.draft.warnings.append(
                f"{model.name} joins {reference.name}, which may have lost rows to a TTL or a delete. "
                "The replay joins only those that are left."
            )
