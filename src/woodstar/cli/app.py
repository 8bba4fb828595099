"""Puts the subcommands together."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from woodstar.cli import output

# Each is a module of this package, with a Typer `app` that holds the command.
COMMANDS = (
    "run",
    "chat",
    "predict",
    "serve",
    "inspect",
    "quantize",
    "eval",
    "compile",
    "bench",
    "tune",
    "vocab",
    "cache",
    "malloc",
    "config",
)


def run_command(arguments: list[str]) -> None:
    # Only help and mistakes need all of the commands.
    make_app(arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS)(arguments, prog_name="woodstar")


def make_app(commands: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        help="Run dense and Mixture-of-Experts language models, and ranking models, on a CPU.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_common_options)
    for command in commands:
        app.add_typer(import_module(f"woodstar.cli.{command}").app)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.write(f"woodstar {version('woodstar')}\n")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass
