"""`yobx ops`."""

from __future__ import annotations

from typing import Annotated

import typer

from yobx._errors import ArgumentError
from yobx._text import printable
from yobx.cli.terminal import working


def ops(
    name: Annotated[str, typer.Argument(help="Only the ops whose name holds this text.", show_default=False)] = "",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's page on all ops.")] = False,
) -> None:
    """List the ops that convert, with their limits, and the reasons for those that are refused."""
    if name and markdown:
        raise typer.BadParameter("the page lists all ops, so it takes no name", param_hint="--markdown")
    with working(verbose=False):
        from yobx.tensorflow import catalogue

        found = [entry for entry in catalogue.entries() if name.casefold() in entry.op_type.casefold()]
        if not found:
            raise ArgumentError(f"TensorFlow has no op whose name holds '{printable(name)}'")
    if markdown:
        typer.echo(catalogue.page(), nl=False)
        return
    for op_type, converts, note in sorted(found, key=lambda entry: not entry.converts):
        typer.echo(f"{op_type:<40} {'converts' if converts else 'refused':<9} {note}".rstrip())
