"""Runs audits on live tables. It writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Literal, TypeAlias

from streambuild.compiler.graph import Audit, Graph
from streambuild.compiler.selectors import select
from streambuild.errors import Diagnostic
from streambuild.planner.layout import Layout
from streambuild.project.settings import Severity
from streambuild.warehouse.audits import SAMPLE_ROWS, find_violations
from streambuild.warehouse.blame import blame_block, text_of
from streambuild.warehouse.client import READ_ONLY, Client, Row
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.syntax import check_syntax, is_syntax_error, standing_alone
from streambuild.wording import format_duration
from streambuild.workspace import Workspace

# `warned`: an audit of severity `warning` found rows.
AuditOutcome: TypeAlias = Literal["passed", "warned", "failed", "error", "warming_up", "not_built"]
_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    name: str
    file: str
    line: int
    description: str
    severity: Severity
    # The models and sources that it reads.
    inputs: tuple[str, ...]
    outcome: AuditOutcome
    violations: int = 0
    sample: tuple[Row, ...] = ()
    # Why it was not run.
    reason: str | None = None
    error: Diagnostic | None = None


@dataclass(frozen=True)
class AuditReport:
    audits: tuple[AuditResult, ...]

    @property
    def passed(self) -> bool:
        return audits_pass(self.audits)


def run_audits(
    workspace: Workspace, selectors: Sequence[str] = (), *, force: bool = False
) -> list[AuditResult]:
    """Runs audits on the tables that readers see. `force` also runs those that are in their warm-up."""
    audits = workspace.compiled.audits
    if selectors:
        selected = select(workspace.compiled, selectors)
        audits = tuple(audit for audit in audits if not selected.isdisjoint(audit.inputs))
    if not audits:
        return []
    layouts = workspace.layouts()
    with ThreadPool(_AT_ONCE) as pool:
        return list(pool.imap(partial(run_audit, workspace.clients, layouts, force), audits))


def audits_pass(results: Sequence[AuditResult]) -> bool:
    """Whether no audit failed. It is no pass if all were skipped because nothing is built."""
    outcomes = {result.outcome for result in results}
    return outcomes.isdisjoint({"failed", "error"}) and outcomes != {"not_built"}


def diagnose_audit(client: Client, graph: Graph, audit: Audit, error: ServerError) -> Diagnostic:
    subject = f"ClickHouse cannot run the audit {audit.name}"
    root = graph.settings.root
    misparsed = is_syntax_error(error) and check_syntax(
        client, standing_alone(audit.query), subject, audit.file, audit.line, text_of(root, audit)
    )
    return misparsed or blame_block(error, subject, root, audit)


def blank_result(audit: Audit) -> AuditResult:
    return AuditResult(
        name=audit.name,
        file=audit.file,
        line=audit.line,
        description=audit.description,
        severity=audit.severity,
        inputs=audit.inputs,
        outcome="passed",
    )


def run_audit(clients: Sequence[Client], layouts: Sequence[Layout], force: bool, audit: Audit) -> AuditResult:
    result, graph = blank_result(audit), layouts[0].graph
    for name in audit.inputs:
        absent = [number for number, layout in enumerate(layouts, 1) if not _is_built(layout, name)]
        if absent:
            return replace(result, outcome="not_built", reason=_why_absent(layouts, name, absent))
    if not force and (left := max(_warmup_left(layout, audit) for layout in layouts)) > 0:
        reason = f"its warm-up of {format_duration(audit.warmup)} ends in {left:,} s; --force runs it now"
        return replace(result, outcome="warming_up", reason=reason)
    # One shard is enough if it reads the others, or if all hold the same rows.
    once = graph.settings.cluster or not any(map(layouts[0].is_sharded, audit.inputs))
    try:
        found = [
            find_violations(client, audit.query.render(layout.bind_reader), READ_ONLY)
            for client, layout in zip(clients[:1] if once else clients, layouts, strict=False)
        ]
    except ServerError as error:
        return replace(result, outcome="error", error=diagnose_audit(clients[0], graph, audit, error))
    if count := sum(shard.count for shard in found):
        sample = tuple(row for shard in found for row in shard.sample)[:SAMPLE_ROWS]
        outcome: AuditOutcome = "failed" if audit.severity == "error" else "warned"
        return replace(result, outcome=outcome, violations=count, sample=sample)
    return result


def _is_built(layout: Layout, name: str) -> bool:
    source = layout.graph.sources.get(name)
    return layout.catalog.has(source.relation) if source else name in layout.live


def _why_absent(layouts: Sequence[Layout], name: str, shards: Sequence[int]) -> str:
    if len(shards) < len(layouts):
        return f"{name} is not built on shard {', '.join(map(str, shards))}"
    staged = [found.id for found in layouts[0].deployments.values() if name in found.members]
    if staged:
        return f"{name} is only staged; `streambuild deployment audit {staged[-1]}` audits it there"
    return f"{name} is not built"


def _warmup_left(layout: Layout, audit: Audit) -> int:
    built = [layout.live[name].definition.built_at for name in audit.inputs if name in layout.live]
    return max(built) + audit.warmup - layout.catalog.now if built and audit.warmup else 0
