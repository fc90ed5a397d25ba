"""/plan, and the review and applying of every plan: builds, promotions, rollbacks and clean-ups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from starlette.responses import Response

from streambuild.actions.deployments import plan_janitor, plan_promotion, plan_rollback
from streambuild.actions.steering import plan_pause, plan_resume
from streambuild.api import Workspace
from streambuild.errors import Diagnostic, Refused, StreamBuildError
from streambuild.planner.gates import Approval
from streambuild.planner.plan import Gate, Plan
from streambuild.planner.request import BuildRequest
from streambuild.server.visit import Visit, find, go_to, url


class PlanChanged(StreamBuildError):
    def __init__(self) -> None:
        super().__init__(
            "The plan is no longer the one that was shown, so it was not applied.",
            "The files or the warehouse changed meanwhile. Review the new plan.",
        )


class _Planner(Protocol):
    def __call__(self, workspace: Workspace, /, *, writing: bool) -> Plan: ...


@dataclass(frozen=True)
class _Action:
    button: str
    # The same on the command line.
    words: list[str]
    plan: _Planner
    # Otherwise it works while they do not compile, as its command does.
    needs_models: bool = True


def page(visit: Visit) -> Response:
    graph = visit.graph
    tags = sorted({tag for model in graph.models.values() for tag in model.tags})
    selectors = [f"pipeline:{name}" for name in graph.pipelines] + [f"tag:{tag}" for tag in tags]
    selectors += [f"source:{name}" for name in graph.sources]
    return visit.render("plan.html", selectors=[*selectors, *graph.models])


def review(visit: Visit, action: str) -> Response:
    asked = find(_ACTIONS, action, "action")(visit)
    if not asked.needs_models:
        visit = visit.going_by_what_is_live()
    plan = asked.plan(visit.patient_workspace, writing=False)
    return visit.render(
        "panels/plan.html",
        plan=plan,
        action=action,
        button=asked.button,
        command=visit.command(*asked.words, *plan.gate_arguments(for_a_person=True)),
    )


def apply(visit: Visit, action: str) -> Response:
    """Plans again, and applies the plan if its digest is the one that the page showed.

    The browser sends only the request and that digest, never a plan.
    """
    asked = find(_ACTIONS, action, "action")(visit)
    workspace = visit.site.project.for_writing(needs_models=asked.needs_models)
    workspace.person = visit.person.name
    plan = asked.plan(workspace, writing=True)
    if plan.digest != visit.text("digest") or plan.is_empty:
        raise PlanChanged
    visit.site.jobs.start(workspace, plan, _approval(visit, plan))
    return go_to(url("runs", plan.run_id))


def _approval(visit: Visit, plan: Plan) -> Approval:
    """Reads the form's consents.

    A token counts only in its own gate's input. Other gates share a box by kind.
    """
    answers = [
        (gate, visit.text(f"gate-{gate.kind}-{gate.subject}" if gate.token else f"gate-{gate.kind}"))
        for gate in plan.gates
    ]
    if closed := [gate for gate, answer in answers if answer != (gate.token or "accepted")]:
        raise Refused(map(_still_closed, closed))
    kinds = {gate.kind for gate, _ in answers}
    return Approval(
        tuple(answer for gate, answer in answers if gate.token),
        allow_history_loss="history_loss" in kinds,
        take_over="take_over" in kinds,
        force="not_ready" in kinds,
    )


def _still_closed(gate: Gate) -> Diagnostic:
    remedy = f"Type `{gate.token}` exactly." if gate.token else "Tick its box to go on."
    return Diagnostic(f"`{gate.subject}` is not confirmed.", hint=f"Nothing was changed. {remedy}")


def _build(visit: Visit) -> _Action:
    request = BuildRequest(
        select=tuple(filter(None, map(str.strip, visit.given.getlist("select")))),
        changed=bool(visit.text("changed")),
        include_missing_upstream=bool(visit.text("include_missing_upstream")),
        start_time=visit.text("start_time") or None,
        full_refresh=bool(visit.text("full_refresh")),
        prune=bool(visit.text("prune")),
        keep_history=bool(visit.text("keep_history")),
        forward_only=bool(visit.text("forward_only")),
        end_time=visit.text("end_time") or None,
        allow_shrinking=bool(visit.text("allow_shrinking")),
    )

    def plan(workspace: Workspace, /, *, writing: bool) -> Plan:
        return workspace.plan(*request.select, **request.options, heal=writing)

    return _Action("Build", ["build", *request.arguments()], plan)


def _promote(visit: Visit) -> _Action:
    key = visit.text("id")
    return _Action("Promote", ["deployment", "promote", key], partial(plan_promotion, deployment_id=key))


def _roll_back(visit: Visit) -> _Action:
    key = visit.text("id")
    plan = partial(plan_rollback, deployment_id=key)
    return _Action("Roll back", ["deployment", "rollback", key], plan, needs_models=False)


def _clean_up(visit: Visit) -> _Action:
    days = visit.whole_number("retention_days", "The number of days", 36_500)
    rollbacks = visit.whole_number("rollbacks", "The number of deployments", 10_000)
    days, rollbacks = 7 if days is None else days, 2 if rollbacks is None else rollbacks
    words = ["janitor", f"--retention-days={days}", f"--minimum-rollback-deployments={rollbacks}", "--apply"]
    return _Action("Clean up", words, partial(plan_janitor, retention_days=days, rollbacks=rollbacks))


def _pause(visit: Visit) -> _Action:
    name = visit.text("source")
    return _Action("Pause", ["source", "pause", name], partial(plan_pause, name=name))


def _resume(visit: Visit) -> _Action:
    name = visit.text("source")
    return _Action("Resume", ["source", "resume", name], partial(plan_resume, name=name))


_ACTIONS: dict[str, Callable[[Visit], _Action]] = {
    "build": _build,
    "promote": _promote,
    "rollback": _roll_back,
    "clean-up": _clean_up,
    "pause": _pause,
    "resume": _resume,
}
