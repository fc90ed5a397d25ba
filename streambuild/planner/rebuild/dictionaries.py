"""Plans a dictionary's shadow, and its switch.

A dictionary loads from a view of its own. That reads the shadows during the build, and the live tables from
the switch on, so the dictionary that is swapped in is loaded already and no insert waits for it.
"""

from collections.abc import Callable

from streambuild.catalog.details import EntriesDetails
from streambuild.compiler.graph import Model
from streambuild.planner.operations.base import Statement
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.refreshes import reload
from streambuild.planner.steps import StepDraft
from streambuild.sql import names


def create_shadow(closure: Closure, step: StepDraft, model: Model) -> None:
    draft, shadow, dictionary = closure.draft, closure.shadow(model.name), model.dictionary
    assert dictionary
    entries = names.entries(model.name, draft.run_id)
    step.prepare += [
        _point_entries(closure, model, closure.shadow),
        Statement.secret(
            lambda reveal: draft.ddl.create_dictionary(
                shadow, model.columns, dictionary, entries, None, reveal
            ),
            model.file,
        ),
    ]


def load_shadow(closure: Closure, model: Model) -> Statement:
    return reload(closure.draft, closure.shadow(model.name), model.file)


def switch_dictionary(closure: Closure, step: StepDraft, model: Model) -> None:
    draft, final = closure.draft, closure.final(model.name)
    step.switch += [
        _point_entries(closure, model, closure.final),
        draft.swap_in(closure.shadow(model.name), final),
    ]
    step.after_release.append(reload(draft, final, may_fail=True))


def _point_entries(closure: Closure, model: Model, relation_of: Callable[[str], str]) -> Statement:
    draft = closure.draft
    mark = draft.mark("entries", model.name, EntriesDetails(dictionary=closure.final(model.name)))
    select = closure.whole_select(model, relation_of)
    return Statement(
        draft.ddl.create_view(names.entries(model.name, draft.run_id), select, mark), file=model.file
    )
