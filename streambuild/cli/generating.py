"""`generate source` and `generate model`."""

from pathlib import Path

import click

from streambuild.api import Workspace
from streambuild.cli import options
from streambuild.cli.output import print_json, say
from streambuild.generating.files import Generated, generate_model, generate_source


@click.group()
def generate() -> None:
    """Write a new source or model. No file is ever overwritten."""


@generate.command("source")
@click.argument("name")
@click.option("--topic", required=True, help="The Kafka topic to read.")
@click.option("--broker-list", metavar="HOST:PORT", help="The brokers, if the project has no default.")
@click.option("--schema-registry", metavar="URL", help="Take the format and columns from this registry.")
@options.json_option
@options.with_workspace
def source_command(
    workspace: Workspace,
    name: str,
    topic: str,
    broker_list: str | None,
    schema_registry: str | None,
    as_json: bool,
) -> None:
    """Write a Kafka source.

    \b
      streambuild generate source orders --topic shop.orders
      streambuild generate source orders --topic shop.orders --schema-registry http://localhost:8081
    """
    generated = generate_source(workspace, name, topic, broker_list, schema_registry)
    _report(generated, as_json, "generate", "model", f"{name}_parsed", "--source", name)


@generate.command("model")
@click.argument("name")
@click.option("--source", required=True, help="The source whose messages it parses.")
@click.option(
    "--sample",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="JSON Lines to learn from, in place of landed messages and sample_data/.",
)
@options.json_option
@options.with_workspace
def model_command(workspace: Workspace, name: str, source: str, sample: Path | None, as_json: bool) -> None:
    """Write a model that gives each field of a source's messages a typed column, and cannot throw."""
    _report(generate_model(workspace, name, source, sample), as_json, "build", "--select", name)


def _report(generated: Generated, as_json: bool, *next_command: str) -> None:
    if as_json:
        print_json({"status": "succeeded", "files": generated.files, "notes": generated.notes})
        return
    say(f"Wrote {', '.join(generated.files)}.", "green")
    say(f"{' '.join(generated.notes)} Next:\n  {options.command_line(*next_command)}")
