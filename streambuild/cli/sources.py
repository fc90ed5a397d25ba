"""The `source` commands and `produce`."""

from pathlib import Path

import click

from streambuild.actions import producing, retries, sources
from streambuild.cli import options, steering
from streambuild.cli.applying import ask, carry_out, require_unattended
from streambuild.cli.output import print_json, say
from streambuild.planner.gates import Approval
from streambuild.wording import counted
from streambuild.workspace import Workspace

_change_options = options.combined(
    click.argument("name"),
    options.auto_approve_option,
    options.confirm_option,
    options.json_option,
    options.with_workspace,
)


@click.group(commands=steering.COMMANDS)
def source() -> None:
    """Change a source that has been built."""


@source.command()
@_change_options
def update(
    workspace: Workspace, name: str, auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Apply new columns, a TTL, settings or credentials. Landed rows and the consumer group stay.

    \b
      streambuild source update order_events
    """
    require_unattended(auto_approve)
    plan = sources.plan_source_update(workspace, name, writing=True)
    carry_out(workspace, plan, Approval(confirm), auto_approve)


@source.command()
@_change_options
def reset(
    workspace: Workspace, name: str, auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Start over on another topic, group or cluster. The old landing table is set aside.

    \b
      streambuild source reset order_events --confirm order_events
    """
    require_unattended(auto_approve)
    plan = sources.plan_source_reset(workspace, name, writing=True)
    carry_out(workspace, plan, Approval(confirm), auto_approve)


@source.command()
@_change_options
def retry(
    workspace: Workspace, name: str, auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Decode the messages that were set aside again, and pass each one that decodes on once.

    \b
      streambuild source retry order_events
    """
    require_unattended(auto_approve)
    plan = retries.plan_source_retry(workspace, name, writing=True)
    carry_out(workspace, plan, Approval(confirm), auto_approve)


@click.command()
@click.argument("name", metavar="SOURCE")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--topic", help="The topic to send to, if the source reads several.")
@options.auto_approve_option
@options.json_option
@options.with_workspace
def produce(
    workspace: Workspace, name: str, file: Path, topic: str | None, auto_approve: bool, as_json: bool
) -> None:
    """Send each line of a file to a source's topic, in its format. Outside the sandbox it asks first.

    \b
      streambuild produce order_events sample_data/order_events.jsonl --sandbox
    """
    managed = producing.on_one_topic(sources.managed_source(workspace, name), topic)
    if not (workspace.sandbox or auto_approve):
        require_unattended(auto_approve)
        messages = counted(producing.count_messages(managed, file), "message")
        ask(f"Send {messages} to the topic {managed.topic} at {managed.broker_list}?")
    sent = producing.produce(workspace, name, file, topic)
    if as_json:
        print_json({"source": name, "topic": managed.topic, "messages": sent})
    else:
        say(f"Sent {counted(sent, 'message')} to the topic {managed.topic}.")
