"""The `yobx` command. Exit status 0 is success, 1 a refusal or a parity failure, and 2 wrong usage.

Each subcommand has a module of its name; start at `convert`. The options that they share are declared in `options` and
parsed in `option_values`. `terminal` shows progress and errors, and `output_steps` checks and saves a result.
A command imports what it runs only once its arguments are parsed (`startup`), so that help and usage errors are quick.
"""

from __future__ import annotations

from typing import Annotated

import typer

from yobx._version import VERSION
from yobx.cli.command_lines import RememberingCommand
from yobx.cli.convert import convert
from yobx.cli.inspect import inspect
from yobx.cli.ops import ops
from yobx.cli.optimize import optimize
from yobx.cli.startup import escape_unprintable_output
from yobx.cli.verify import VerifyCommand, verify

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=RememberingCommand)(convert)
app.command(cls=VerifyCommand)(verify)
app.command(cls=RememberingCommand)(inspect)
app.command(cls=RememberingCommand)(optimize)
app.command()(ops)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"yobx {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Converts TensorFlow, Keras, TFLite, PyTorch and JAX models to ONNX, and checks the result against the source."""


def main() -> None:
    escape_unprintable_output()
    app(prog_name="yobx")
