"""`import`."""

import shlex
from pathlib import Path
from typing import Any

import click

from streambuild.cli import options
from streambuild.cli.output import print_json, say
from streambuild.project.connection import read_connections
from streambuild.project.settings import Overrides
from streambuild.wording import counted


@click.command("import")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.login_options
@click.option("--database", required=True, help="The database to import.")
@click.option("--secure", is_flag=True, help="Connect with TLS.")
@click.option(
    "--ca-cert",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="The PEM file of the authority that signed the server's certificate.",
)
@options.json_option
def import_command(
    directory: Path, database: str, secure: bool, ca_cert: str | None, as_json: bool, **login: Any
) -> None:
    """Write a project that describes a running database. It only reads the server.

    \b
      streambuild import my_project --host clickhouse.internal --database analytics
      cd my_project && streambuild build --take-over
    """
    from streambuild.importing.project import REPORT, import_project

    given = {
        "host": "localhost",
        "secure": secure or bool(ca_cert),
        **({"ca_cert": ca_cert} if ca_cert else {}),
    }
    (connection,) = read_connections(directory, "live", [given], Overrides(**login))
    imported = import_project(directory, connection, database)
    graph = imported.graph
    if as_json:
        print_json(
            {
                "status": "succeeded",
                "sources": list(graph.sources),
                "models": {name: model.relation for name, model in graph.models.items()},
                "left_alone": imported.left_alone,
                "environment": imported.variables,
                "files": imported.files,
                "diagnostics": graph.warnings,
            }
        )
        return
    counts = {"source": len(graph.sources), "pipeline": len(graph.pipelines), "model": len(graph.models)}
    say(
        f"Wrote {', '.join(counted(number, noun) for noun, number in counts.items())} to {directory}.",
        "green",
    )
    if imported.left_alone:
        say(f"\nLeft alone, and listed in {REPORT}:", "yellow", bold=True)
        for name, reason in imported.left_alone.items():
            say(f"  {name}: {reason}.")
    if graph.warnings:
        warnings = counted(len(graph.warnings), "warning")
        say(f"\n`streambuild compile` has {warnings} about the SQL as it runs today.")
    say("\nNext:", bold=True)
    say(f"  cd {shlex.quote(str(directory))}")
    for variable in imported.variables:
        say(f"  export {variable}=...")
    say("  streambuild build --take-over")
