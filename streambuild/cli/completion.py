"""The command `completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in your shell.

    \b
      eval "$(streambuild completion bash)"
      streambuild completion fish | source
    """
    script = get_completion_class(shell)
    assert script
    for name in ("streambuild", "stb"):
        click.echo(script(context.find_root().command, {}, name, f"_{name.upper()}_COMPLETE").source())
