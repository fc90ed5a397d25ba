"""Plans `[hooks] after_build`, as the last step of a build or a promotion."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from streambuild.compiler.graph import Hook
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.hooks import HookStatement, RunHooks
from streambuild.planner.plan import Change
from streambuild.sql import names
from streambuild.sql.query import Binding
from streambuild.wording import counted

_OUTCOME = (
    "Only the hooks did not finish. Everything before them succeeded, and is not undone. "
    "`streambuild build --changed` runs all hooks again."
)


def plan_hooks(drafts: Sequence[Draft], going_live: Collection[str]) -> None:
    """Call it last. `going_live` are the models and sources that this plan gives to readers.

    A record says which statements last ran to their end. So hooks that failed, were cut short or were edited
    run with the next build, even if that has nothing else to do.
    """
    if not drafts[0].graph.hooks:
        return
    record = names.hooks_record(drafts[0].project)
    planned = [(draft, tuple(_statements(draft, going_live))) for draft in drafts]
    builds = any(not step.is_empty for draft in drafts for step in draft.steps)
    if not builds and all(_have_run(draft, record, hooks) for draft, hooks in planned):
        return
    for draft, hooks in planned:
        switches = [step.switch for step in draft.steps if step.switch]
        if switches and record in draft.catalog.relations:
            switches[0].append(draft.drop_view(record))
        step, digest = draft.step("Run hooks"), _digest(hooks)
        step.outcome = _OUTCOME
        if hooks:
            note = Statement(draft.ddl.create_record(record, draft.mark("hooks", digest)))
            step.checks.append(RunHooks(hooks, note))
        why = "after the rest" if builds else "new, edited or unfinished"
        for file, count in Counter(hook.file for hook in hooks).items():
            reason = f"hook of {counted(count, 'statement')}, {why}"
            draft.changes.append(
                Change(action="run", kind="hook", name=file, relation="", reason=reason, fingerprint=digest)
            )


def _statements(draft: Draft, going_live: Collection[str]) -> Iterator[HookStatement]:
    for hook in draft.graph.hooks:
        read = {each.name: _reader_name(draft, each.name, going_live) for each in hook.query.references}
        if absent := [name for name, relation in read.items() if not relation]:
            draft.notes.append(f"The hook at {hook.file}:{hook.line} waits until `{absent[0]}` is live.")
        else:
            yield _rendered(draft, hook, read)


def _rendered(draft: Draft, hook: Hook, relations: dict[str, str]) -> HookStatement:
    sql = hook.query.render(lambda each: Binding(draft.ddl.name(relations[each.name]), relations[each.name]))
    return HookStatement(sql, hook.file, hook.line)


def _reader_name(draft: Draft, name: str, going_live: Collection[str]) -> str:
    """The relation that readers use once the plan has run. Empty if there will be none."""
    if source := draft.graph.sources.get(name):
        return source.relation if name in going_live or draft.catalog.has(source.relation) else ""
    if name in going_live:
        return draft.graph.models[name].relation
    return draft.layout.live[name].definition.relation if name in draft.layout.live else ""


def _have_run(draft: Draft, record: str, hooks: Sequence[HookStatement]) -> bool:
    found = draft.catalog.relations.get(record)
    return not hooks or bool(found and found.mark and found.mark.name == _digest(hooks))


def _digest(hooks: Sequence[HookStatement]) -> str:
    return hashlib.sha256(repr([hook.sql for hook in hooks]).encode()).hexdigest()[:16]
