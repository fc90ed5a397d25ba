"""Proves that the tables which a promotion takes from readers hold nothing that cannot be recomputed."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from streambuild.planner.layout import Layout
from streambuild.planner.operations.proofs import Proof
from streambuild.planner.rebuild.proofs import Successor, prove_model, prove_taken_over
from streambuild.planner.repeats import may_repeat
from streambuild.project.sources import StreamSource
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
        if proof := _proof(layout, model, Successor(client.ddl.name(staged.name), staged.definition)):
            prover = Prover(client, proof)
            if loss := (prover.by_successor() or prover.by_recomputation()).loss:
                yield f"{proof.table} {loss.removesuffix('.')}"


def _proof(layout: Layout, model: str, successor: Successor) -> Proof | None:
    if active := layout.active_tables.get(model):
        return prove_model(
            layout, active, successor if successor.definition.storage else None, lambda _: True
        )
    taken = layout.catalog.relations.get(successor.definition.relation)
    is_foreign = taken and not (taken.mark and taken.mark.project == layout.project)
    return prove_taken_over(layout, taken, successor, None) if taken and is_foreign else None
