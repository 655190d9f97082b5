"""Calls the functions of a module in a process of its own, so that yobx outlives a runtime that crashes or hangs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from yobx._timeouts import stopping_after

_MAIN = Path(__file__).with_name("_worker_main.py")
#: tract puts backtraces in its errors. NumPy's threads would spin as they start, and no worker uses them.
_ENVIRONMENT = {"RUST_BACKTRACE": "0", "OPENBLAS_NUM_THREADS": "1"}
_PIPE_BYTES = 1 << 20
_ALIGNMENT = 64


class WorkerCrashed(RuntimeError):
    pass


class Worker:
    def __init__(self, module_file: Path) -> None:
        """Starts the process, and does not wait for it to be ready."""
        # The worker looks for packages where this process would, and -P keeps the worker's folder off that path.
        search_path = os.pathsep.join(entry for entry in map(str, sys.path) if entry)
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(_MAIN), str(module_file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": search_path},
        )
        _widen(self._process.stdin, self._process.stdout)
        self._stop = weakref.finalize(self, _end, self._process, os.getpid())

    @property
    def is_alive(self) -> bool:
        return self._stop.alive

    def call(self, function: str, *arguments: Any, seconds: float | None) -> Any:
        """Returns the function's result, or raises its error as a `RuntimeError`.

        `WorkerCrashed` and `TimeoutError` end the worker.
        """
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        try:
            with stopping_after(seconds, process.kill):
                pickle.dump((function, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                result, message = _receive(process.stdout)
        except BaseException as error:
            self._stop()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError) and not isinstance(error, TimeoutError):
                raise WorkerCrashed(f"it crashed, with exit status {process.returncode}") from None
            raise
        if message is not None:
            raise RuntimeError(message)
        return result


def _widen(*pipes: Any) -> None:
    """With Linux's small default, the two processes would take turns for every 64 kB."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _receive(stream: Any) -> Any:
    """Reads a reply. Its arrays share one block, which the system maps far faster than many small ones."""
    pickled, sizes = pickle.load(stream)
    *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    block = np.empty(total, np.uint8).data
    parts = [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    if any(stream.readinto(part) < part.nbytes for part in parts):
        raise EOFError
    return pickle.loads(pickled, buffers=parts)


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if owner == os.getpid():  # A forked child must leave its parent's worker alone.
        process.kill()
        with suppress(OSError), process:  # Leaving the block closes the pipes, and waits.
            pass
