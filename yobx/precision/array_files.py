"""Reads calibration data from NumPy's files a block of rows at a time. `numpy.load` reads an archive's arrays whole."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from yobx.output.arrays import reading_arrays

_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class ArrayFiles:
    """Feeds from .npz and .npy files. It can be iterated more than once."""

    paths: Sequence[Path]

    def __iter__(self) -> Iterator[Any]:
        for path in self.paths:
            with reading_arrays(path, "calibration data"), path.open("rb") as file:
                is_archive = file.read(2) == b"PK"
                yield from _archive_blocks(path) if is_archive else _array_blocks(np.load(path, mmap_mode="r"))


def _array_blocks(array: np.ndarray) -> Iterator[list[np.ndarray]]:
    parts = np.array_split(array, min(-(-array.nbytes // _BLOCK_BYTES), len(array))) if array.size > 1 else [array]
    return ([np.array(part)] for part in parts)


def _archive_blocks(path: Path) -> Iterator[dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive, ExitStack() as streams:
        members = {name: _Member(streams.enter_context(archive.open(name))) for name in archive.namelist()}
        counts = {member.rows for member in members.values()}
        nbytes = sum(info.file_size for info in archive.infolist())
        if nbytes <= _BLOCK_BYTES or len(counts) > 1 or not (count := counts.pop()):
            with np.load(path, allow_pickle=False) as arrays:
                yield dict(arrays)
            return
        step = max(count * _BLOCK_BYTES // nbytes, 1)
        for start in range(0, count, step):
            yield {name.removesuffix(".npy"): x.read(min(step, count - start)) for name, x in members.items()}


class _Member:
    def __init__(self, stream: IO[bytes]) -> None:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        self._stream = stream
        self._shape, is_column_major, self._dtype = read_header(stream)
        #: The size of the first axis, or 0 if the array cannot be read by rows.
        self.rows = self._shape[0] if self._shape and not is_column_major and not self._dtype.hasobject else 0

    def read(self, rows: int) -> np.ndarray:
        shape = rows, *self._shape[1:]
        return np.frombuffer(self._stream.read(math.prod(shape) * self._dtype.itemsize), self._dtype).reshape(shape)
