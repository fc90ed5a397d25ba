"""Closes the history gate, or plans a proof, for each table that a closure replaces."""

from collections.abc import Mapping

from streambuild.catalog import Definition, Relation
from streambuild.compiler.graph import Model
from streambuild.planner.history.choices import Choice
from streambuild.planner.rebuild.fills import Fills
from streambuild.planner.rebuild.history_checks import HistoryChecks
from streambuild.planner.rebuild.history_loss import weigh_loss
from streambuild.sql.additions import undeclared
from streambuild.sql.stored import handwritten_refreshes


class HistoryGuard:
    def __init__(self, fills: Fills, choices: Mapping[str, Choice]) -> None:
        self.fills = fills
        self.closure = fills.closure
        self.draft = fills.draft
        self.choices = choices
        self.checks = HistoryChecks(fills.closure, fills.step, fills.origins, choices)
        # Model to the rows of its source that it would stop reflecting.
        self.lost: dict[str, int] = {}

    def protect(self, model: Model, wanted: Definition, skipped: int) -> None:
        draft, keeping = self.draft, self.fills.keeping(model)
        live, taken = draft.layout.predecessor(model), draft.catalog.relations.get(model.relation)
        self._name_additions(model, live or taken)
        window = self.fills.windows[model.name]
        # A model may have the name of one table and keep the rows of another.
        keeps = keeping if keeping and keeping.old is live and not window.seeded else None
        if live and not keeps and (loss := weigh_loss(self.closure, model, live, skipped, window)):
            self.lost[model.name], message = loss
            self._object(model, message)
            return
        if live and live.rows and model.fillers and not keeping:
            self._object(
                model, f"Several models wrote its {live.rows:,} rows, and no replay can be shown to match."
            )
        if keeping and keeping.division.loss:
            self._object(model, f"{keeping.old.name} holds {keeping.division.loss} They would be lost.")
        if not keeping:
            self.checks.compare_with_parent(model, skipped)
        # A staged table replaces nothing until it is promoted, and is proved then.
        if self.closure.deployment:
            return
        if model.schedule and keeping:
            return
        if live and keeps and keeps.recomputed is None:
            if self.choices[model.name].stays_alike:
                self.checks.keep_as_is(model, live)
        elif live:
            self.checks.replace_own(model, live, wanted, keeps.recomputed if keeps else None)
        elif taken and not draft.owns(taken):
            refreshes = handwritten_refreshes(draft.catalog, taken.name) if model.schedule else ()
            # A table that each refresh replaces has no history.
            if not refreshes or any("APPEND" in (view.refresh or "") for view in refreshes):
                self.checks.take_over(model, taken, wanted)

    def _name_additions(self, model: Model, old: Relation | None) -> None:
        if old and (additions := undeclared(old, old.built.storage if old.built else None, model.storage)):
            self.draft.warnings.append(
                f"The new table of {model.name} will lack what was added to {old.name} by hand: "
                f"{', '.join(additions)}."
            )

    def _object(self, model: Model, loss: str) -> None:
        gate = self.checks.gate_for(model, loss)
        if self.closure.deployment:
            advice = " --keep-history would keep those rows." * gate.can_keep
            self.draft.warnings.append(
                f"{model.name}: {gate.message} The deployment will not be ready to promote.{advice}"
            )
        else:
            self.draft.gates.append(gate)
