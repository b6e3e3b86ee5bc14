"""Put the commands together. Each is a thin call of `Linker` or of one function."""

import sys
from typing import Annotated

import typer
from typer import Option

from knowlink.cli import converting, display, editing, linking, tasks, training, upkeep
from knowlink.data import progress

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"knowlink {version('knowlink')}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Link text to your own knowledge base, with a probability and evidence for each answer."""
    if sys.stderr.isatty():
        context.with_resource(progress.watch(display.Bars()))


for group in editing, linking, upkeep, converting, training, tasks:
    app.add_typer(group.app)
