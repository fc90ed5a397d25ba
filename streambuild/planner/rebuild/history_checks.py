"""Decides which tables of a closure to prove, and whether the plan can afford to do so before the build."""

from collections.abc import Mapping
from dataclasses import replace

from streambuild.catalog import Definition, Relation
from streambuild.compiler.graph import Model
from streambuild.compiler.time_columns import time_column_of
from streambuild.planner.history.choices import Choice
from streambuild.planner.operations.proofs import LevelTables, Proof, Unit
from streambuild.planner.plan import EarlyProof, Gate
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import MULTIPLIES_ROWS, Origin, new_rows
from streambuild.planner.rebuild.proofs import Successor, prove_model, prove_taken_over
from streambuild.planner.repeats import WRITERS_SETTING, may_repeat
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource

# A plan recomputes up to this many models, from a source of up to this many rows.
CHEAP_MODELS, CHEAP_ROWS = 50, 100_000


class HistoryChecks:
    def __init__(
        self, closure: Closure, step: StepDraft, origins: Mapping[str, Origin], choices: Mapping[str, Choice]
    ) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.step = step
        self.origins = origins
        self.choices = choices

    def replace_own(self, model: Model, live: Relation, wanted: Definition, only: str | None = None) -> None:
        """`only` is a condition for the rows that are recomputed, if some are kept."""
        closure, layout = self.closure, self.draft.layout
        built, shadow = live.definition, closure.shadow(model.name)
        successor = Successor(closure.during(model.name), wanted) if model.storage else None
        read = {origin.name for origin in self.origins.values()}

        def outlasts(parent: str) -> bool:
            if parent in closure.keeping:
                return parent in read and not closure.expires_more(parent)
            return parent in closure.models or parent in read or model.driving != built.driving

        origin = self.origins[model.name].name if model.name in self.origins else ""
        parent = closure.present_table(origin)
        reads = [parent.name] if parent and not closure.expires_more(origin) else []
        if (proof := prove_model(layout, live, successor, outlasts, reads, only)) is None:
            return
        proof = replace(proof, settings=model.replay_settings)
        self.step.proofs.append(proof)
        is_exact = proof.units == (Unit("row"),) and not (proof.doubt or live.has_ttl or wanted.since)
        is_exact = is_exact and not (
            model.storage and (model.storage.ttl or model.storage.collapses) and only
        )
        if is_exact and successor and model.source in self.step.holds:
            self.step.recounts.append(LevelTables(proof, shadow, model.name in closure.keeping))
        # A survey has judged the rows that are recomputed.
        if only is None and self.is_worth_an_early_proof(live):
            self.draft.proofs.append(EarlyProof(proof, gate=self.gate_for(model)))

    def keep_as_is(self, model: Model, live: Relation) -> None:
        """Where it costs next to nothing, makes sure that no row is added by hand during the build."""
        assert model.storage
        if model.storage.collapses or model.storage.ttl or model.source not in self.step.holds:
            return
        count = "SELECT 'all' AS bucket, [count()] AS numbers FROM {}".format
        proof = Proof(
            model=model.name,
            table=live.name,
            held=count(self.draft.ddl.name(live.name)),
            units=(Unit("row"),),
            successor=count(self.closure.during(model.name)),
            successor_is_alike=True,
            lack="were added during this build, and not through its view",
        )
        self.step.proofs.append(proof)
        self.step.recounts.append(LevelTables(proof, self.closure.shadow(model.name), shares_parts=True))

    def gate_for(self, model: Model, loss: str = "") -> Gate:
        """The history gate, with what to do instead of losing the rows."""
        obstacle = self.choices[model.name].obstacle
        if not model.is_streaming or obstacle:
            why = f" None can be kept, because {obstacle.message}." if obstacle else ""
            return Gate("history_loss", model.name, loss + why)
        if self.choices[model.name].history == "replay" and model.name not in self.closure.keeping:
            return Gate("history_loss", model.name, loss, can_keep=True)
        why = "It has no time column, so only --forward-only can keep them."
        return Gate("history_loss", model.name, loss if time_column_of(model) else f"{loss} {why}")

    def is_worth_an_early_proof(self, live: Relation) -> bool:
        """Each costs a pass over the source. So all must be cheap, or the table suspiciously large."""
        held = self.draft.catalog.arrivals_at(live.definition.source).rows
        has_too_many = (live.rows or 0) > held and not MULTIPLIES_ROWS.search(live.definition.query)
        return (held <= CHEAP_ROWS and len(self.closure.models) <= CHEAP_MODELS) or has_too_many

    def take_over(self, model: Model, old: Relation, wanted: Definition) -> None:
        if model.storage is None:
            if old.rows:
                message = f"{old.name} holds {old.rows:,} rows, which a {model.kind} would not keep."
                self.draft.gates.append(Gate("history_loss", model.name, message))
            return
        successor = Successor(self.closure.during(model.name), wanted)
        if proof := prove_taken_over(
            self.draft.layout, old, successor, new_rows(self.closure, model, self.origins)
        ):
            proof = replace(proof, model=model.name, settings=model.replay_settings)
            self.step.proofs.append(replace(proof, recomputations=()))
            if proof.recomputations and model.name not in self.closure.keeping:
                self.draft.proofs.append(EarlyProof(proof, gate=self.gate_for(model)))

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
        for name in dict.fromkeys(model.source for model in self.closure.streaming):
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
