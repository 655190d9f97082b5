"""Makes the next samples in a thread, while the last one is checked."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from queue import SimpleQueue

from yobx.frontend.runs import Sample

#: The most samples that are made before their turn.
_AHEAD = 3


def prefetched(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Yields the same samples, and raises the same error."""
    made: SimpleQueue[Sample | BaseException | None] = SimpleQueue()
    room, is_unwanted = threading.Semaphore(_AHEAD), threading.Event()

    def make() -> None:
        try:
            for sample in samples:
                made.put(sample)
                room.acquire()
                if is_unwanted.is_set():
                    return
            made.put(None)
        except BaseException as error:
            made.put(error)

    threading.Thread(target=make, daemon=True).start()  # An interrupted program must not wait for it.
    try:
        while (item := made.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        is_unwanted.set()
        room.release()
