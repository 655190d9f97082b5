"""The bytes of a flatbuffer, with the two checks that Python's `flatbuffers` lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

#: How often over a reader may read the bytes. A writer may store equal strings or vectors once.
_MAX_READS = 8
_SLACK = 1 << 16
#: About the least that a useful table takes, with the offset that points to it.
_TABLE_BYTES = 32


class BoundedBytes(np.ndarray):
    """A view whose slices must lie inside it, and which may be read only so often.

    `flatbuffers` reads a string as a slice, so it would shorten one that the end of the file cuts off. And offsets may
    all point to one table, which lets a few kilobytes describe more than fits in memory.
    """

    #: How many more bytes may be read.
    allowance: int

    @classmethod
    def of(cls, content: bytes | memoryview) -> BoundedBytes:
        data = np.frombuffer(content, np.uint8).view(cls)
        data.allowance = _MAX_READS * data.size + _SLACK
        return data

    def __getitem__(self, span: Any) -> Any:
        if not 0 <= span.start <= span.stop <= self.size:
            raise ValueError("a part of it lies past its end")
        self.count(span.stop - span.start)
        return self.view(np.ndarray)[span]

    def count(self, size: int) -> None:
        """Notes that this many bytes have been read."""
        self.allowance -= size
        if self.allowance < 0:
            raise ValueError("its offsets point to the same parts over and over")

    def count_table(self) -> None:
        self.count(_TABLE_BYTES)
