"""What every writing command does with its plan: show it, ask, apply it and report."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import wraps
from typing import Any

import click

from streambuild.cli import options
from streambuild.cli.output import print_json, say, styled
from streambuild.cli.plan_view import print_plan
from streambuild.cli.progress import progress, shard_number
from streambuild.errors import Diagnostic, Refused
from streambuild.events import Event
from streambuild.planner.gates import Approval, closed_gates, require_open
from streambuild.planner.plan import Plan
from streambuild.workspace import Run, Workspace


def output_format() -> str | None:
    """`json` or `events` if that option was given, and None for output to a person."""
    format: str | None = click.get_current_context().meta.get("format")
    return format


def require_unattended(auto_approve: bool) -> None:
    """Refuses --json or --events without --auto-approve. Call it before planning, so that it fails early."""
    if output_format() and not auto_approve:
        raise click.UsageError(f"--{output_format()} cannot ask for approval, so it needs --auto-approve.")


def applies_its_plan(make_plan: Callable[..., Plan]) -> options.Command:
    """Makes a writing command of a function that takes `workspace` and returns a plan."""

    @options.auto_approve_option
    @options.confirm_option
    @options.json_option
    @options.with_workspace
    @wraps(make_plan)
    def run(
        workspace: Workspace, auto_approve: bool, confirm: tuple[str, ...], as_json: bool, **arguments: Any
    ) -> None:
        require_unattended(auto_approve)
        carry_out(workspace, make_plan(workspace, **arguments), Approval(confirm), auto_approve)

    return run


def carry_out(
    workspace: Workspace, plan: Plan, approval: Approval, auto_approve: bool, *, verbose: bool = False
) -> None:
    format = output_format()
    if format == "events":
        print_json({"kind": "plan", "plan": plan.to_json()}, one_line=True)
    elif format is None:
        print_plan(plan, verbose=verbose)
    if "" in approval.confirmations:
        _list_confirmations(plan)
    started = time.monotonic()
    if not plan.is_empty:
        approval = _complete(plan, approval, interactive=format is None and sys.stdin.isatty())
        if not auto_approve:
            ask("Go ahead?")
        started = time.monotonic()
        apply_plan(workspace, plan, approval, format)
    seconds = time.monotonic() - started
    result = {"status": "succeeded", "run_id": None if plan.is_empty else plan.run_id, "seconds": seconds}
    if format == "events":
        print_json({"kind": "result", **result}, one_line=True)
    elif format == "json":
        print_json({**result, "plan": plan.to_json()})
    else:
        say("Nothing to do." if plan.is_empty else f"Done in {seconds:.1f} s.", "green", bold=True)


def ask(question: str) -> None:
    if _read_answer(f"{question} [y/N]").lower() not in ("y", "yes"):
        hint = None if sys.stdin.isatty() else "To go ahead without being asked, add --auto-approve."
        raise Refused([Diagnostic("Not approved. Nothing was changed.", hint=hint)])


def _read_answer(prompt: str) -> str:
    click.echo(styled(prompt, bold=True), err=True, nl=not sys.stdin.isatty())
    click.echo(" " * sys.stdin.isatty(), err=True, nl=False)
    return sys.stdin.readline().strip()


def _list_confirmations(plan: Plan) -> None:
    needed = "\n".join(f"{gate.flag}  ({gate.subject})" for gate in plan.gates if gate.token)
    message = "--confirm needs a value. This plan asks for" + (":" if needed else " none.")
    raise Refused([Diagnostic(message, hint=needed or "Leave it out.")])


def _complete(plan: Plan, approval: Approval, interactive: bool) -> Approval:
    closed = closed_gates(plan, approval)
    # Prompt only if tokens can open every closed gate. Otherwise the user would type one and still be
    # refused.
    if interactive and all(gate.token for gate in closed):
        for gate in closed:
            if not approval.opens(gate):
                typed = _read_answer(f"Type {gate.token} to confirm {gate.subject}:")
                approval = replace(approval, confirmations=(*approval.confirmations, typed))
            if not approval.opens(gate):
                raise Refused([Diagnostic(f"That is not {gate.token}. Nothing was changed.")])
    require_open(plan, approval)
    return approval


def apply_plan(workspace: Workspace, plan: Plan, approval: Approval, format: str | None) -> None:
    def print_event(event: Event) -> None:
        if format == "events":
            print_json({**asdict(event), "shard": shard_number(plan, event)}, one_line=True)

    with nullcontext(print_event) if format else progress(plan) as listener:

        def listen(event: Event) -> None:
            # An exception from a closed pipe could interrupt a switch, so ask the run to stop instead.
            try:
                listener(event)
            except BrokenPipeError:
                run.cancel()

        run = Run(plan.run_id, plan.command, listen)
        with _cancelling_on_signals(run):
            workspace.carry_out(plan, approval, run)


@contextmanager
def _cancelling_on_signals(run: Run) -> Iterator[None]:
    """Makes a signal ask the run to stop at a safe point.

    An exception could arrive in the middle of a hold.
    """
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, a hang-up stays ignored.
    numbers = [number for number in numbers if number.name != "SIGHUP" or not signal.getsignal(number)]
    previous = {number: signal.signal(number, lambda *_: run.cancel()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
