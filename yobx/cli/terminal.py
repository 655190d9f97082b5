"""A command's progress display, and the way that it reports an error."""

from __future__ import annotations

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

import typer
from rich.console import Console
from rich.status import Status
from rich.text import Text

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.cli.command_lines import CommandLine
from yobx.output.signals import unwinding_on_termination

_SECONDS = 3
_log = logging.getLogger(__name__)


@contextmanager
def running_command(verbose: bool, typed: CommandLine | None = None) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a step as it starts. An error in the block becomes a message and exit status 1.

    The message of a refusal that has a remedy ends with the `typed` command, changed accordingly.
    """
    try:
        with unwinding_on_termination(resend=False), _private_stderr(verbose) as stderr:
            console = Console(file=stderr, quiet=verbose or not stderr.isatty())
            with console.status("Starting") as status, _showing_progress(status if stderr.isatty() else stderr):
                yield _log.info
    except Exception as error:
        if verbose:
            traceback.print_exc()
        typer.echo(f"error: {message_of(error, typed)}", err=True)
        raise typer.Exit(1) from None


class _Progress(logging.Handler):
    """Shows yobx's log as a terminal's status. Elsewhere it prints a line for each step, and every few seconds."""

    def __init__(self, display: Status | TextIO) -> None:
        super().__init__()
        self._display = display
        self._last_printed: logging.LogRecord | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(self._display, Status):
            self._display.update(Text(record.getMessage()))
        elif (last := self._last_printed) is None or record.msg != last.msg or record.created > last.created + _SECONDS:
            self._last_printed = record
            print(record.getMessage(), file=self._display, flush=True)


@contextmanager
def _showing_progress(display: Status | TextIO) -> Iterator[None]:
    log, handler = logging.getLogger("yobx"), _Progress(display)
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def message_of(error: Exception, typed: CommandLine | None) -> str:
    if not isinstance(error, ConversionError):
        return f"unexpected {type(error).__name__}: {brief(error)} (--verbose shows where)"
    command = typed.with_remedy(error.remedy) if typed and error.remedy else None
    return error.ending_with("this command", command) if command else str(error)


@contextmanager
def _private_stderr(verbose: bool) -> Iterator[TextIO]:
    """Yields a copy of standard error for yobx, and discards all other writes to standard error unless `verbose`.

    The file descriptor itself is redirected, since TensorFlow's C++ logs go straight to it, whatever the log level.
    """
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as stderr, open(os.devnull, "w") as nowhere:
        if not verbose:
            os.dup2(nowhere.fileno(), 2)
        try:
            yield stderr
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
