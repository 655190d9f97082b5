"""Time limits for runs that may never end."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

#: The limit until a run has been timed.
FIRST_SECONDS = 30.0
#: Later runs may take `_SLACK` times as long as the slowest run so far, and at least `_LEAST_SECONDS`.
_SLACK = 20
_LEAST_SECONDS = 2.0


@contextmanager
def stopping_after(seconds: float | None, stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` from another thread if the block is still running after `seconds`. None means no limit.

    `stop` must make the block raise an exception, which is then replaced by `TimeoutError`.
    """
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
    """Raises `TimeoutError` in a block that still runs Python code after `seconds`. A native call ends first."""
    thread, error = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_Interrupted)
    return stopping_after(seconds, lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error))


class AdaptiveTimeout:
    """Time limits that follow how long the source's runs have taken so far.

    If `is_needed` is false, as for a source that cannot run forever, every limit is None.
    """

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed
        self._slowest: float | None = None

    @property
    def for_source(self) -> float | None:
        """Returns the limit in seconds for a run of the source."""
        if not self._is_needed:
            return None
        return FIRST_SECONDS if self._slowest is None else max(_LEAST_SECONDS, _SLACK * self._slowest)

    @property
    def for_file(self) -> float | None:
        """Returns the limit for a run of the ONNX file. It is generous, since exceeding it fails the check."""
        return self.for_source and FIRST_SECONDS + self.for_source

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Times a run of the source, which sets the later limits. A run that raises does not count."""
        start = time.monotonic()
        yield
        self._slowest = max(self._slowest or 0, time.monotonic() - start)
