"""Decides which tables of a closure to prove, and whether the plan can afford to do so before the build."""

import re
from collections.abc import Mapping
from dataclasses import replace

from streambuild.catalog import Definition, Relation
from streambuild.compiler.graph import Model
from streambuild.planner.operations.proofs import Recount, Unit
from streambuild.planner.plan import EarlyProof, Gate
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin
from streambuild.planner.rebuild.proofs import Successor, prove_model, prove_taken_over
from streambuild.planner.repeats import WRITERS_SETTING, may_repeat
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource
from streambuild.sql.query import subquery

# A source of up to this many rows is recomputed by every plan.
CHEAP_ROWS = 100_000
_MULTIPLIES_ROWS = re.compile(r"(?i)join|union")


class HistoryChecks:
    def __init__(self, closure: Closure, step: StepDraft, origins: Mapping[str, Origin]) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.step = step
        self.origins = origins

    def replace_own(self, model: Model, live: Relation, wanted: Definition) -> None:
        built, shadow = live.definition, self.closure.shadow(model.name)
        successor = Successor(self.closure.during(model.name), wanted) if model.storage else None
        read = {origin.name for origin in self.origins.values()}

        def outlasts(parent: str) -> bool:
            return parent in self.closure.models or parent in read or model.driving != built.driving

        if (proof := prove_model(self.draft.layout, live, successor, outlasts)) is None:
            return
        proof = replace(proof, settings=model.replay_settings)
        self.step.proofs.append(proof)
        is_exact = proof.units == (Unit("row"),) and not (proof.doubt or live.has_ttl or wanted.since)
        if is_exact and successor and model.source in self.step.holds:
            self.step.recounts.append(Recount(proof, shadow))
        if self.is_worth_an_early_proof(live):
            self.draft.proofs.append(EarlyProof(proof))

    def is_worth_an_early_proof(self, live: Relation) -> bool:
        """It costs a pass over the source. So that must be small, or the table suspiciously large."""
        held = self.draft.catalog.arrivals_at(live.definition.source).rows
        has_too_many = (live.rows or 0) > held and not _MULTIPLIES_ROWS.search(live.definition.query)
        return held <= CHEAP_ROWS or has_too_many

    def take_over(self, model: Model, old: Relation, wanted: Definition) -> None:
        if model.storage is None:
            if old.rows:
                message = f"{old.name} holds {old.rows:,} rows, which a view would not keep."
                self.draft.gates.append(Gate("history_loss", model.name, message))
            return
        successor = Successor(self.closure.during(model.name), wanted)
        if proof := prove_taken_over(self.draft.layout, old, successor, self._new_rows(model)):
            proof = replace(proof, model=model.name, settings=model.replay_settings)
            self.step.proofs.append(replace(proof, recomputations=()))
            self.draft.proofs += [EarlyProof(proof)] * bool(proof.recomputations)

    def compare_with_parent(self, model: Model, skipped: int) -> None:
        """Says so if a model gets less history than the live table that drives it holds."""
        layout, origin = self.draft.layout, self.origins.get(model.name)
        parent = layout.live.get(model.driving or "")
        if not (origin and origin.path and parent and parent.rows) or model.driving in self.closure.models:
            return
        lead = (
            f"{model.name} is replayed from {origin.name}, because {parent.name} does not keep every row "
            "that it was fed."
        )
        arrivals = self.draft.catalog.arrivals_at(model.source)
        if (gone := min(skipped, arrivals.gone_since(parent.definition))) > 0 and origin.name == model.source:
            self.draft.warnings.append(
                f"{lead} So it gets less history than its parent, which reflects {gone:,} rows that "
                f"{model.source} no longer holds."
            )
        elif model.name not in layout.live and (
            proof := prove_model(layout, parent, None, lambda name: name == origin.name)
        ):
            self.draft.proofs.append(EarlyProof(proof, f"{lead} So it gets less history than its parent:"))

    def warn_of_repeats(self) -> None:
        draft, live = self.draft, self.draft.layout.live
        for name in dict.fromkeys(model.source for model in self.closure.tables):
            source = draft.graph.sources[name or ""]
            if not (isinstance(source, AdoptedSource) and may_repeat(draft.layout, source)):
                continue
            built = (
                live[m.name].definition for m in self.closure.tables if m.source == name and m.name in live
            )
            rule = (
                f"{source.table_name} stores an INSERT once if it is sent twice. Its models count it once "
                f"only if the writer has {WRITERS_SETTING} = 1."
            )
            if rows := max(map(draft.catalog.arrivals_at(name).repeats_since, built), default=0):
                draft.warnings.append(
                    f"{rule} {rows:,} rows have come twice since they were built; a rebuild counts each once."
                )
            else:
                draft.notes.append(rule)

    def _new_rows(self, model: Model) -> str | None:
        """The new SQL over live tables. None if it joins a table that this build has yet to fill."""
        closure = self.closure
        joined = {reference.name for reference in model.query.references if reference.ref_type}
        if (
            not joined.isdisjoint({*closure.models, *closure.source_stand_ins})
            or model.driving in closure.source_stand_ins
        ):
            return None
        if parent := closure.models.get(model.driving or ""):
            rows = self._new_rows(parent)
            return rows and subquery(closure.render(model.query, closure.after, rows))
        origin = self.origins.get(model.name) or Origin(model.driving or "", ())
        is_there = self.draft.catalog.has(closure.final(origin.name))
        rows = closure.after(origin.name) if is_there else closure.before(origin.name)
        return subquery(origin.select(closure, model, closure.after, rows))
