"""The first steps of a command. Importing the rest of yobx takes a second, so help and usage errors come before it."""

from __future__ import annotations

import importlib
import io
import os
import sys
from glob import escape
from pathlib import Path

import typer

from yobx._startup import slow_imports
from yobx._text import printable


def escape_unprintable_output() -> None:
    """Makes standard output escape the characters that its encoding lacks, which a name from a model may contain."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def load_library(model: Path | None = None) -> None:
    """Imports yobx's API, unless the model is missing. A checkpoint's path is only the start of its files' names."""
    if "yobx._api" in sys.modules:
        return
    if model is not None and not os.path.lexists(model) and not any(model.parent.glob(f"{escape(model.name)}.*")):
        typer.echo(f"error: {printable(model)} does not exist", err=True)
        raise typer.Exit(1)
    with slow_imports():
        importlib.import_module("yobx._api")
