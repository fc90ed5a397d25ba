"""Proves that the tables which a promotion takes from readers hold nothing that cannot be recomputed."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from streambuild.catalog.spans import Span
from streambuild.planner.layout import Layout
from streambuild.planner.operations.proofs import Proof
from streambuild.planner.rebuild.proofs import Successor, prove_kept, prove_model, prove_taken_over
from streambuild.planner.repeats import may_repeat
from streambuild.project.sources import StreamSource
from streambuild.sql.times import DAY, negated, within
from streambuild.warehouse.arrivals import read_arrivals
from streambuild.warehouse.client import Client
from streambuild.warehouse.proofs import Prover


def history_objections(
    client: Client, layout: Layout, deployment_id: str, models: Collection[str]
) -> Iterator[str]:
    """`models` are those whose tables the promotion changes."""
    deployment = layout.deployments[deployment_id]
    if deployment.promotion:
        return
    sources = [
        s for s in layout.graph.sources.values() if isinstance(s, StreamSource) and may_repeat(layout, s)
    ]
    layout = Layout(
        layout.graph, replace(layout.catalog, arrivals=read_arrivals(client, layout, sources, (), ()))
    )
    for model, staged in layout.members(deployment).items():
        # A loss that the source's tally shows is an objection already.
        if model not in models or deployment.lost.get(model):
            continue
        for proof in filter(
            None, _proofs(layout, model, Successor(client.ddl.name(staged.name), staged.definition))
        ):
            prover = Prover(client, proof)
            if loss := (prover.by_successor() or prover.by_recomputation()).loss:
                yield f"{proof.table} {loss.removesuffix('.')}"


def _proofs(layout: Layout, model: str, successor: Successor) -> Iterator[Proof | None]:
    wanted, written = successor.definition, layout.graph.models.get(model)
    live = layout.live_of(written) if written else layout.live.get(model)
    if live is None:
        taken = layout.catalog.relations.get(wanted.relation)
        if taken and not (taken.mark and taken.mark.project == layout.project):
            yield prove_taken_over(layout, taken, successor, None)
        return
    # A model that was filled from a parent which merges its rows can be proved only from there.
    reads = live.definition.reads.values() if wanted.from_merged_rows else ()
    if wanted.schedule and wanted.schedule.appends:
        return
    if wanted.kept is None:
        yield prove_model(layout, live, successor if wanted.storage else None, lambda _: True, reads)
        return
    column = next((each for each in wanted.columns if each.name == wanted.kept.time_column), None)
    if column is None:
        yield prove_kept(layout, live, successor)
        return
    is_pending = live.definition.backfills.get(column.name) != wanted.backfills.get(column.name)
    time = f"({wanted.backfills[column.name]})" if is_pending and column.name in wanted.backfills else None
    inside = within(column, wanted.kept.computed, time) if wanted.kept.computed else "0"
    if wanted.kept.computed:
        yield prove_model(layout, live, successor, lambda _: True, reads, inside)
    # Later rows went through two different queries.
    earlier = (
        within(column, Span(None, wanted.built_at - 2 * DAY), time) if not wanted.kept.stays_alike else "1"
    )
    yield prove_kept(layout, live, successor, f"{negated(inside)} AND {earlier}")
