"""Turns termination signals into exceptions, so that temporary files are removed when the process is told to stop."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class _Terminated(SystemExit):
    pass


@contextmanager
def unwinding_on_termination(*, resend: bool = True) -> Iterator[None]:
    """Makes SIGTERM and SIGHUP unwind the block, as Ctrl-C does, unless the program handles or ignores that signal.

    With `resend`, the signal then kills the process, as its sender expects. Otherwise Python exits with 128 plus the
    signal's number, and runs its exit handlers.
    """
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if not isinstance(sys.exception(), _Terminated):  # A second signal must not interrupt the clean-up.
            raise _Terminated(128 + number)

    is_main = threading.current_thread() is threading.main_thread()  # Only that thread can have handlers.
    taken = [number for number in _SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received and resend:
            signal.raise_signal(received[0])
        if received:
            raise _Terminated(128 + received[0])
