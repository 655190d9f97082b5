"""What a command shows while it works, and how it ends when it fails."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

import typer
from rich.console import Console
from rich.text import Text

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.output.signals import unwinding_on_termination


def escape_unprintable_output() -> None:
    """A name from a model may not fit the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def working(verbose: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step. An error inside becomes a message and exit status 1."""
    try:
        with unwinding_on_termination(resend=False), _own_stderr(verbose) as stderr:
            console = Console(file=stderr, quiet=verbose or not stderr.isatty())
            with console.status("Starting") as status:
                yield lambda step: status.update(Text(step))
    except Exception as error:
        if verbose:
            traceback.print_exc()
        unexpected = f"unexpected {type(error).__name__}: {brief(error)} (--verbose shows where)"
        typer.echo(f"error: {error if isinstance(error, ConversionError) else unexpected}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def _own_stderr(verbose: bool) -> Iterator[TextIO]:
    """Keeps standard error for yobx. TensorFlow's C++ logs go straight to the descriptor, whatever its log level."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as stderr, open(os.devnull, "w") as nowhere:
        if not verbose:
            os.dup2(nowhere.fileno(), 2)
        try:
            yield stderr
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
