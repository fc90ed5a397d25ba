"""The commands that need no server: `init`, `discover` and `compile`."""

import shlex
from pathlib import Path

import click

from streambuild.cli import options
from streambuild.cli.output import notify, print_diagnostics, print_json, print_table, say
from streambuild.compiler import artifacts
from streambuild.compiler.compile import compile_project
from streambuild.compiler.graph import Graph
from streambuild.errors import ProjectError
from streambuild.project.settings import Overrides
from streambuild.wording import counted

_target_dir_option = click.option(
    "--target-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to write.  [default: target/ in the project]",
)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Create a small project that builds at once on the sandbox."""
    from streambuild.project.scaffold import write_starter

    written = write_starter(directory)
    say(f"Created {counted(len(written), 'file')} in {directory}. Next:", bold=True)
    say(f"  cd {shlex.quote(str(directory))}")
    say("  streambuild build --sandbox")
    say("  streambuild produce events sample_data/events.jsonl --sandbox")
    say("""  streambuild query 'SELECT * FROM __ref("top_pages")' --sandbox""")


@click.command()
@_target_dir_option
@options.json_option
@options.with_project
def discover(root: Path, overrides: Overrides, target_dir: Path | None, as_json: bool) -> None:
    """List the project's sources, pipelines and models, and write the manifest."""
    graph = _compiled(root, overrides)
    manifest = artifacts.write_manifest(graph, target_dir or root / artifacts.DIRECTORY)
    if as_json:
        print_json(manifest)
        return
    print_table(
        ["Source", "Kind", "Reads", "File"],
        (
            [name, source["kind"], source["reads"], source["file"]]
            for name, source in manifest["sources"].items()
        ),
    )
    for name, pipeline in manifest["pipelines"].items():
        are_views = all(graph.models[model].kind == "view" for model in pipeline["models"])
        without_source = "views only" if are_views else "no streaming models"
        traits = [pipeline["mode"], f"from {pipeline['source']}" if pipeline["source"] else without_source]
        say(f"\n{name} ({', '.join(traits + ['protected'] * bool(pipeline['protection']))})", bold=True)
        width = max(map(len, pipeline["models"]), default=0)
        kinds = max([len("table"), *(len(graph.models[model].kind) for model in pipeline["models"])])
        for model in pipeline["models"]:
            say(f"  {model:<{width}}  {graph.models[model].kind:<{kinds}}  {graph.models[model].relation}")
    if graph.sinks:
        say()
        sinks = ([name, sink.kind, sink.model, sink.address] for name, sink in graph.sinks.items())
        print_table(["Sink", "Kind", "Model", "Writes"], sinks)
    _say_skipped(graph)


@click.command("compile")
@_target_dir_option
@click.option("--check", is_flag=True, help="Also create everything, empty, on a throwaway engine.")
@options.json_option
@options.with_project
def compile_command(
    root: Path, overrides: Overrides, target_dir: Path | None, check: bool, as_json: bool
) -> None:
    """Check the project offline, and write its manifest, graph and DDL to target/.

    --check also finds SQL syntax errors and unknown columns, functions, types and engines, and writes
    column lineage. It needs the sandbox extra, but no server.
    """
    graph = _compiled(root, overrides)
    directory = target_dir or root / artifacts.DIRECTORY
    artifacts.write_manifest(graph, directory)
    artifacts.write_compiled(graph, directory)
    unchecked = _check(root, overrides, graph, directory) if check else {}
    counts = {"source": len(graph.sources), "pipeline": len(graph.pipelines), "model": len(graph.models)}
    counts |= {"test": len(graph.tests), "audit": len(graph.audits)}
    counts |= {"sink": len(graph.sinks)} if graph.sinks else {}
    if as_json:
        print_json(
            {
                "status": "succeeded",
                **{f"{noun}s": number for noun, number in counts.items()},
                "skipped": list(graph.disabled),
                "checked": check,
                "unchecked": unchecked,
                "diagnostics": graph.warnings,
                "target_dir": directory,
            }
        )
        return
    for model, reason in unchecked.items():
        notify(f"Could not check {model}: {reason}", "yellow")
    _say_skipped(graph)
    summary = ", ".join(counted(number, noun) for noun, number in counts.items())
    shown = directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
    say(f"Compiled{' and checked' * check} {summary} into {shown}.", "green")
    if not check:
        say("SQL syntax was not checked. `streambuild compile --check` checks it, with names and types.")


def _compiled(root: Path, overrides: Overrides) -> Graph:
    graph = compile_project(root, overrides)
    print_diagnostics(graph.warnings)
    return graph


def _check(root: Path, overrides: Overrides, graph: Graph, directory: Path) -> dict[str, str]:
    from streambuild.checks.compile_check.report import check_project
    from streambuild.compiler.lineage import project_lineage
    from streambuild.workspace import Workspace

    result = check_project(Workspace(root, overrides, compiled=graph))
    if result.problems:
        raise ProjectError(result.problems)
    artifacts.write_json(directory / "column_lineage.json", project_lineage(graph))
    return dict(result.unchecked)


def _say_skipped(graph: Graph) -> None:
    if graph.disabled:
        say(f"Skipped, because disabled: {', '.join(graph.disabled)}", dim=True)
