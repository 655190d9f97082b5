"""Starts a command as a process of its own. This module imports nothing that is slow."""

import gc
import importlib
import signal

from yobx._deferred_imports import deferring


def run_command(module: str) -> None:
    """Imports the module, and calls its `main`. Ctrl-C ends the process without a traceback, at any time."""
    handler = signal.getsignal(signal.SIGINT)
    # Before and after `main` there is nothing to clean up, and a library may turn KeyboardInterrupt into ImportError.
    at_once = signal.SIG_DFL if handler is signal.default_int_handler else handler
    signal.signal(signal.SIGINT, at_once)
    gc.disable()
    # onnx-ir needs these only for arithmetic on sizes, which yobx does itself.
    with deferring("sympy", "onnx_ir._symbolic_shapes"):
        command = importlib.import_module(module)
    gc.freeze()  # The garbage collector then leaves the imported modules alone.
    gc.enable()
    try:
        signal.signal(signal.SIGINT, handler)
        command.main()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGINT, at_once)
        gc.freeze()  # Otherwise the interpreter searches all of a framework's objects for garbage as it exits.
