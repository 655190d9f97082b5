"""Time limits for runs that may never end."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

#: Before it is known how long a run takes, and the least that a run gets after that.
FIRST_SECONDS, _LEAST_SECONDS = 30.0, 2.0
_SLACK = 20


@contextmanager
def stopping_after(seconds: float | None, stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` from another thread if the block takes that long, and turns its error into `TimeoutError`."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        stop()

    timer = threading.Timer(seconds or 0, expire)
    if seconds is not None:
        timer.start()
    try:
        yield
    except Exception:
        if expired.is_set():
            raise TimeoutError(f"it was still running after {seconds:.0f} s") from None
        raise
    finally:
        timer.cancel()


class _Interrupted(Exception):
    pass


def interrupting_after(seconds: float | None) -> AbstractContextManager[None]:
    """`stopping_after` for a block that runs Python code."""
    thread, error = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_Interrupted)
    return stopping_after(seconds, lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error))


class Patience:
    """Learns from the source's runs how long one may take."""

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed
        self._slowest: float | None = None

    @property
    def for_source(self) -> float | None:
        if not self._is_needed:
            return None
        return FIRST_SECONDS if self._slowest is None else max(_LEAST_SECONDS, _SLACK * self._slowest)

    @property
    def for_file(self) -> float | None:
        """Generous, since running out of it fails the check."""
        return self.for_source and FIRST_SECONDS + self.for_source

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around a run of the source. One that raises does not count."""
        start = time.monotonic()
        yield
        self._slowest = max(self._slowest or 0, time.monotonic() - start)
