"""`yobx ops`."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Annotated

import typer

from yobx._errors import ArgumentError
from yobx._frontends import has_pytorch, require_pytorch
from yobx._text import printable
from yobx.cli.terminal import working

_HEADING = "# Supported ops\n\n`yobx ops --markdown` writes this page. `yobx ops NAME` looks one op up."


def _catalogues(name: str) -> list[ModuleType]:
    """Without PyTorch installed, only TensorFlow's."""
    is_aten = name.casefold().startswith(("aten.", "aten::"))
    if is_aten:
        require_pytorch()
    frontends = ["tensorflow"] * (not is_aten) + ["torch"] * has_pytorch()
    return [importlib.import_module(f"yobx.{frontend}.catalogue") for frontend in frontends]


def ops(
    name: Annotated[str, typer.Argument(help="Only the ops whose name holds this text.", show_default=False)] = "",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's page on all ops.")] = False,
) -> None:
    """List the ops that convert, and why others do not."""
    if name and markdown:
        raise typer.BadParameter("the page lists all ops, so it takes no name", param_hint="--markdown")
    with working(verbose=False):
        catalogues = _catalogues(name)
        if markdown:
            require_pytorch()
            typer.echo("\n\n".join([_HEADING, *("\n".join(part.page_lines()) for part in catalogues)]))
            return
        wanted = name.casefold().replace("::", ".")
        wanted = ".".join(wanted.split(".")[:2])  # An entry stands for all overloads.
        found = [entry for part in catalogues for entry in part.entries() if wanted in entry.op_type.casefold()]
        if not found:
            raise ArgumentError(f"there is no op whose name holds '{printable(name)}'")
    for op_type, converts, note in sorted(found, key=lambda entry: not entry.converts):
        typer.echo(f"{op_type:<40} {'converts' if converts else 'refused':<9} {note}".rstrip())
