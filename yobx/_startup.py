"""Starts a command as a process of its own. This module imports nothing that is slow."""

import gc
import importlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from yobx._deferred_imports import deferring
from yobx._garbage import making_lasting_objects


def run_command(module: str) -> None:
    """Imports the module, and calls its `main`. Ctrl-C ends the process without a traceback, at any time."""
    with slow_imports():
        command = importlib.import_module(module)
    try:
        command.main()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        _end_at_once_on_ctrl_c()
        gc.freeze()  # Otherwise the interpreter searches all of a framework's objects for garbage as it exits.


@contextmanager
def slow_imports() -> Iterator[None]:
    """Surrounds a command's imports. Nothing needs cleaning up yet, and a library may turn Ctrl-C into ImportError."""
    handler = signal.getsignal(signal.SIGINT)
    _end_at_once_on_ctrl_c()
    # onnx-ir needs these only for arithmetic on sizes, which yobx does itself.
    with making_lasting_objects(), deferring("sympy", "onnx_ir._symbolic_shapes"):
        yield
    signal.signal(signal.SIGINT, handler)


def _end_at_once_on_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
