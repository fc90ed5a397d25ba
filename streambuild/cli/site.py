"""`docs`."""

from pathlib import Path

import click

from streambuild.cli import options
from streambuild.cli.output import print_json, say
from streambuild.compiler import artifacts
from streambuild.compiler.compile import compile_project
from streambuild.project.settings import Overrides
from streambuild.wording import counted


@click.command()
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to write.  [default: target/docs/ in the project]",
)
@options.json_option
@options.with_project
def docs(root: Path, overrides: Overrides, output: Path | None, as_json: bool) -> None:
    """Write the catalog and lineage as static pages. It needs no server, and shows no secrets."""
    from streambuild.site.pages import write_site

    directory = output or root / artifacts.DIRECTORY / "docs"
    pages = write_site(compile_project(root, overrides), directory)
    if as_json:
        print_json({"status": "succeeded", "directory": directory, "pages": pages})
    else:
        say(f"Wrote {counted(len(pages), 'page')}. Open {directory / 'index.html'}", "green")
