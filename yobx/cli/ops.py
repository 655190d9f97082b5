"""`yobx ops`, which lists the supported ops."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from yobx._errors import ArgumentError, MissingFramework
from yobx._text import printable
from yobx.cli.startup import load_library

if TYPE_CHECKING:
    from yobx.frontend.op_catalog import OpEntry

_HEADING = "# Supported ops\n\n`yobx ops --markdown` writes this page. `yobx ops NAME` looks one op up."


def ops(
    name: Annotated[str, typer.Argument(help="Only the ops whose name holds this text.", show_default=False)] = "",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's page on all ops.")] = False,
) -> None:
    """List the ops that convert, and why others do not."""
    if name and markdown:
        raise typer.BadParameter("the page lists all ops, so it takes no name", param_hint="--markdown")
    load_library()
    from yobx.cli.terminal import running_command
    from yobx.frontend.op_catalog import HasOpsPage
    from yobx.frontend.registry import FRONTENDS

    with running_command(verbose=False):
        if markdown:
            sections = (frontend.ops_page() for frontend in FRONTENDS.values() if isinstance(frontend, HasOpsPage))
            typer.echo("\n\n".join([_HEADING, *map("\n".join, sections)]))
            return
        wanted = name.casefold().replace("::", ".")
        wanted = ".".join(wanted.split(".")[:2])  # An entry stands for all overloads.
        found = [entry for entry in _entries(wanted) if wanted in entry.op_type.casefold()]
        if not found:
            raise ArgumentError(f"there is no op whose name holds '{printable(name)}'")
    for op_type, converts, note in sorted(found, key=lambda entry: not entry.converts):
        typer.echo(f"{op_type:<40} {'converts' if converts else 'refused':<9} {note}".rstrip())


def _entries(wanted: str) -> list[OpEntry]:
    """Returns the ops of every installed framework. For an aten op it spares the user TensorFlow's slow import."""
    from yobx.frontend.registry import FRONTENDS

    if wanted.startswith("aten."):
        return list(FRONTENDS["torch"].supported_ops())
    entries: list[OpEntry] = []
    for frontend in FRONTENDS.values():
        with suppress(MissingFramework):
            entries += frontend.supported_ops()
    return entries
