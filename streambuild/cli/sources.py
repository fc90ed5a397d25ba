"""The `source` commands and `produce`."""

from pathlib import Path

import click

from streambuild.actions import producing, retries, seeking, sources, steering
from streambuild.cli import options
from streambuild.cli.applying import applies_its_plan, ask, require_unattended
from streambuild.cli.output import print_json, say
from streambuild.planner.plan import Plan
from streambuild.wording import counted
from streambuild.workspace import Workspace


@click.group()
def source() -> None:
    """Change a source that has been built."""


@source.command()
@click.argument("name")
@applies_its_plan
def pause(workspace: Workspace, name: str) -> Plan:
    """Stop reading the topic. The pause lasts through builds and server restarts.

    \b
      streambuild source pause order_events
    """
    return steering.plan_pause(workspace, name, writing=True)


@source.command()
@click.argument("name")
@applies_its_plan
def resume(workspace: Workspace, name: str) -> Plan:
    """Go on reading the topic after a pause, or after a stop by hand.

    \b
      streambuild source resume order_events
    """
    return steering.plan_resume(workspace, name, writing=True)


@source.command()
@click.option(
    "--to",
    metavar="PLACE",
    multiple=True,
    required=True,
    help="earliest, latest, a time, or [TOPIC:]PARTITION:OFFSET, which may be repeated.",
)
@click.argument("name")
@applies_its_plan
def seek(workspace: Workspace, name: str, to: tuple[str, ...]) -> Plan:
    """Skip messages, or go back for those that were skipped. No message counts twice.

    \b
      streambuild source seek order_events --to 2:1500 --confirm order_events
    """
    return seeking.plan_seek(workspace, name, to, writing=True)


@source.command()
@click.argument("name")
@applies_its_plan
def update(workspace: Workspace, name: str) -> Plan:
    """Apply new columns, a TTL, settings or credentials. Landed rows and the consumer group stay.

    \b
      streambuild source update order_events
    """
    return sources.plan_source_update(workspace, name, writing=True)


@source.command()
@click.argument("name")
@applies_its_plan
def reset(workspace: Workspace, name: str) -> Plan:
    """Start over on another topic, group or cluster. The old landing table is set aside.

    \b
      streambuild source reset order_events --confirm order_events
    """
    return sources.plan_source_reset(workspace, name, writing=True)


@source.command()
@click.argument("name")
@applies_its_plan
def retry(workspace: Workspace, name: str) -> Plan:
    """Decode the messages that were set aside again, and pass each one that decodes on once.

    \b
      streambuild source retry order_events
    """
    return retries.plan_source_retry(workspace, name, writing=True)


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
