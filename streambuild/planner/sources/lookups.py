"""Replaces the table of a file or PostgreSQL source. It is built aside and swapped in with the models."""

from collections.abc import Callable

from streambuild.planner.plan import Change
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import Source
from streambuild.sql import names
from streambuild.sql.secrets import Reveal


def swap_in_sources(closure: Closure, step: StepDraft) -> None:
    step.switch += [
        closure.draft.swap_in(work, names.raw(name)) for name, work in closure.source_shadows.items()
    ]


def replace_table(
    closure: Closure,
    source: Source,
    work: str,
    stand_in: Callable[[Reveal], str],
    reason: str,
    fingerprint: str,
    columns: tuple[str, ...] = (),
) -> None:
    draft, table = closure.draft, names.raw(source.name)
    draft.claim(table, "lookup", "postgres")
    closure.source_shadows[source.name] = work
    closure.source_stand_ins[source.name] = stand_in
    draft.changes.append(
        Change(
            action="replace" if table in draft.catalog.relations else "create",
            kind="source",
            name=source.name,
            relation=table,
            reason=reason,
            column_diff=columns,
            fingerprint=fingerprint,
        )
    )
