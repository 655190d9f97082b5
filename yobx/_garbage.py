"""Keeps Python's garbage collector from searching a framework's millions of objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Surrounds work that makes many objects and frees few."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Surrounds work whose objects last until the process ends, such as imports. The collector never visits them.

    It affects all objects that exist, so it is only for a process that a command of yobx owns.
    """
    with collector_paused():
        yield
        gc.freeze()
