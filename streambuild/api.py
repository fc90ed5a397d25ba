"""The public names, for Python programs. The command line and the UI are built on them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from streambuild.errors import Diagnostic
from streambuild.errors import Refused as Refused
from streambuild.errors import StreamBuildError as StreamBuildError
from streambuild.events import Event as Event
from streambuild.planner.gates import Approval as Approval
from streambuild.planner.plan import Plan as Plan
from streambuild.planner.request import BuildRequest
from streambuild.project.load import find_root
from streambuild.project.settings import Overrides
from streambuild.workspace import Run
from streambuild.workspace import Workspace as OpenProject

# Each method imports what it needs, so that a command loads only its own part.
if TYPE_CHECKING:
    from streambuild.checks.audits import AuditReport
    from streambuild.checks.status.report import Status
    from streambuild.checks.verify.report import Verification


@dataclass(frozen=True)
class Compilation:
    """The names in a project that compiles."""

    sources: tuple[str, ...]
    # Each model, after its inputs, to the sources and models that it reads.
    models: Mapping[str, tuple[str, ...]]
    warnings: tuple[Diagnostic, ...]


class Workspace(OpenProject):
    """A project and one of its targets. It reads the files once; to see later edits, open another."""

    @classmethod
    def open(
        cls,
        project_dir: str | os.PathLike[str] = ".",
        *,
        target: str | None = None,
        vars: Mapping[str, Any] | None = None,
        database: str | None = None,
        host: str | None = None,
        port: int | None = None,
        username: str | None = None,
        password: str | None = None,
        sandbox: bool = False,
    ) -> Self:
        """The arguments mean what the flags of the same names do. No server is asked yet."""
        overrides = Overrides(target, vars or {}, database, host, port, username, password, sandbox)
        return cls(find_root(Path(project_dir)), overrides)

    def compile(self) -> Compilation:
        """Checks the files without a server, and raises a StreamBuildError with every mistake in them."""
        graph = self.compiled
        models = {name: tuple(model.inputs) for name, model in graph.models.items()}
        return Compilation(tuple(graph.sources), models, tuple(graph.warnings))

    def plan(
        self,
        *select: str,
        changed: bool = False,
        include_missing_upstream: bool = False,
        start_time: str | None = None,
        end_time: str | None = None,
        full_refresh: bool = False,
        keep_history: bool = False,
        forward_only: bool = False,
        deployment_id: str | None = None,
        prune: bool = False,
        allow_shrinking: bool = False,
        heal: bool = False,
    ) -> Plan:
        """What a build would do. It changes nothing, unless `heal` has it clean up after a dead run first."""
        from streambuild.actions.builds import plan_build

        request = BuildRequest(
            select=select,
            changed=changed,
            include_missing_upstream=include_missing_upstream,
            start_time=start_time,
            end_time=end_time,
            full_refresh=full_refresh,
            keep_history=keep_history,
            forward_only=forward_only,
            deployment_id=deployment_id,
            prune=prune,
            allow_shrinking=allow_shrinking,
        )
        return plan_build(self, request, writing=heal)

    def plan_promotion(self, deployment_id: str, *, heal: bool = False) -> Plan:
        """What publishing a staged deployment would do."""
        from streambuild.actions.deployments import plan_promotion

        return plan_promotion(self, deployment_id, writing=heal)

    def apply(
        self, plan: Plan, approval: Approval | None = None, on_event: Callable[[Event], None] | None = None
    ) -> None:
        """Carries a plan out. Raises Refused, with nothing changed, unless `approval` opens all its gates."""
        if plan.is_empty:
            # There may still be a source that a dead run has left held.
            self.catalogs(writing=True)
        self.carry_out(plan, approval or Approval(), Run(plan.run_id, plan.command, on_event))

    def status(self) -> "Status":
        """Lag, freshness, errors, sizes and drift. Its `health` is `ok`, `warning` or `error`."""
        from streambuild.checks.status.report import read_status

        return read_status(self)

    def audit(self, *select: str, force: bool = False) -> "AuditReport":
        """Runs the audits on the live tables. `force` includes those that are still in their warm-up."""
        from streambuild.checks.audits import AuditReport, run_audits

        return AuditReport(tuple(run_audits(self, select, force=force)))

    def verify(self, *select: str, on_model: Callable[[str], None] = lambda _: None) -> "Verification":
        """Recomputes each model and compares. `on_model` is told the name of each one that is done."""
        from streambuild.checks.verify.report import verify

        return verify(self, select, on_model)
