"""What the planner asks of each kind of source."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Generic, TypeVar

from streambuild.frozen import frozen
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.request import Outside
from streambuild.planner.steps import StepDraft

Kind = TypeVar("Kind")


@frozen
class ShardBuild:
    """One shard's build, to which a source adds what it needs. The steps run in the order given here."""

    draft: Draft
    outside: Outside
    # The models that are rebuilt, and those of each mode.
    rebuilt: Collection[str]
    virtual_closure: Closure
    direct_closure: Closure
    setup: StepDraft
    staging: StepDraft
    direct: StepDraft
    finish: StepDraft


class SourcePlanner(ABC, Generic[Kind]):
    def __init__(self, source: Kind) -> None:
        self.source = source

    def why_readers_change(self, layout: Layout, outside: Outside) -> str | None:
        """Set if `build --changed` must rebuild the models that read it."""
        return None

    def check_preconditions(self, draft: Draft, shards: int) -> None:
        """Refuses or warns on the draft, before anything is planned."""
        return

    @abstractmethod
    def plan_build(self, build: ShardBuild) -> None: ...

    def plan_reset(self, draft: Draft, step: StepDraft, outside: Outside) -> None:
        """Plans `source reset`, which is offered only for a stream."""
        raise NotImplementedError
