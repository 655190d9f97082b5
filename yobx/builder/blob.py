"""`for_blob`, which wraps existing memory as a NumPy array without copying it."""

from __future__ import annotations

import ctypes
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from yobx._errors import ArgumentError
from yobx.builder.dtypes import FLOAT32, STRING, DType, as_dtype

_ADDRESS_TYPES = (int, np.integer, ctypes.c_void_p, ctypes._Pointer)  # noqa: SLF001  (ctypes documents this class.)


def for_blob(data: Any, sizes: Sequence[int]) -> TensorMaker:
    """Returns a maker for a tensor of shape `sizes` over `data`, a buffer (array, bytes, mmap) or an address."""
    return TensorMaker(data, sizes)


class TensorMaker:
    """The description of a view of existing memory. Each setter returns the maker, and `make_tensor` ends the chain."""

    def __init__(self, data: Any, sizes: Sequence[int]) -> None:
        self._data = data
        self._sizes = tuple(map(operator.index, sizes))
        self._strides: tuple[int, ...] | None = None
        self._offset = 0
        self._dtype: DType = data.dtype if isinstance(data, np.ndarray) else FLOAT32
        self._release: Callable[[], object] | None = None
        #: The method that set `_release`: "deleter", "context", or "" if neither was called.
        self._release_setter = ""
        self._first_base: weakref.ref[_ViewBase] | None = None

    def strides(self, *strides: Any) -> Self:
        """Sets the strides in elements, as one sequence or as one argument per axis. The default is row-major."""
        steps = strides[0] if len(strides) == 1 and np.ndim(strides[0]) else strides
        self._strides = tuple(map(operator.index, steps))
        return self

    def storage_offset(self, offset: int) -> Self:
        """Sets how many elements into the memory the tensor starts."""
        self._offset = operator.index(offset)
        return self

    def options(self, dtype: Any = None) -> Self:
        """Sets the dtype that the bytes are read as, which is a NumPy dtype or an ONNX element type."""
        if dtype is not None:
            self._dtype = as_dtype(dtype)
        return self

    def deleter(self, deleter: Callable[[Any], object]) -> Self:
        """Calls `deleter(data)` once, after the last view is gone."""
        return self._on_release("deleter", partial(deleter, self._data))

    def context(self, value: Any, deleter: Callable[[Any], object] | None = None) -> Self:
        """Keeps `value` alive until the last view is gone, then calls `deleter(value)` once."""
        return self._on_release("context", partial(deleter or _keep_alive, value))

    def target_device(self, device: Any) -> Self:
        """Accepts the CPU, and refuses any other device."""
        if device is not None and str(device).lower().removeprefix("/").removeprefix("device:").split(":")[0] != "cpu":
            raise ArgumentError(f"a tensor must be in CPU memory, not on {device!r}")
        return self

    def make_tensor(self) -> np.ndarray:
        """Returns an array that shares the memory."""
        strides = self._row_major_strides() if self._strides is None else self._strides
        if self._dtype == STRING:
            raise ArgumentError("strings have no fixed size, so a blob cannot hold them")
        needed = self._elements_spanned(strides) * self._dtype.itemsize
        memory = self._memory(needed)
        if needed > memory.size:
            raise ArgumentError(f"the view ends at byte {needed}, past the end of a buffer of {memory.size} bytes")
        return np.ndarray(
            self._sizes,
            self._dtype,
            np.asarray(self._make_view_base(memory)),
            offset=self._offset * self._dtype.itemsize if needed else 0,
            strides=[step * self._dtype.itemsize for step in strides],
        )

    def _on_release(self, setter: str, release: Callable[[], object]) -> Self:
        if self._release_setter not in ("", setter):
            raise ArgumentError("give a deleter or a context, not both")
        self._release_setter, self._release = setter, release
        return self

    def _row_major_strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self._sizes[axis + 1 :]) for axis in range(len(self._sizes)))

    def _elements_spanned(self, strides: tuple[int, ...]) -> int:
        """Returns how many elements the memory must hold for this view."""
        if len(strides) != len(self._sizes):
            raise ArgumentError(f"{len(self._sizes)} sizes need as many strides, not {len(strides)}")
        if min((self._offset, *self._sizes)) < 0:
            raise ArgumentError(f"sizes {self._sizes} and offset {self._offset} must not be negative")
        if 0 in self._sizes:
            return 0
        spans = [(size - 1) * step for size, step in zip(self._sizes, strides, strict=True)]
        if self._offset + sum(span for span in spans if span < 0) < 0:
            raise ArgumentError("the view starts before the buffer does")
        return self._offset + sum(span for span in spans if span > 0) + 1

    def _memory(self, needed: int) -> np.ndarray:
        """Returns the memory as an array of bytes. An address is trusted to point at `needed` bytes."""
        data = self._data
        if isinstance(data, _ADDRESS_TYPES):
            address = int(data) if isinstance(data, int | np.integer) else ctypes.cast(data, ctypes.c_void_p).value or 0
            if needed and address <= 0:
                raise ArgumentError(f"{address} is not an address")
            return np.ctypeslib.as_array((ctypes.c_uint8 * needed).from_address(address) if needed else bytearray())
        if not isinstance(data, np.ndarray):
            return np.frombuffer(data, np.uint8)
        if not data.flags.c_contiguous or data.dtype.hasobject:
            raise ArgumentError("a blob is one C-contiguous run of numbers: pass the base array, and set strides")
        return data.reshape(-1).view(np.uint8)

    def _make_view_base(self, memory: np.ndarray) -> _ViewBase:
        """Returns the base object for a new tensor.

        Only the first tensor's base releases the memory. Later bases keep that one alive, so the release runs once.
        """
        if self._first_base is None or self._release is None:
            base = _ViewBase(memory, self._release)
            self._first_base = weakref.ref(base)
            return base
        if (first := self._first_base()) is None:
            raise ArgumentError("the memory was released when the maker's earlier tensor went")
        return _ViewBase(memory, partial(_keep_alive, first))


def _keep_alive(value: object) -> None:
    """Does nothing. A `partial` of this function holds a reference to `value`."""


class _ViewBase:
    """The NumPy `base` of a tensor and of all its views. It calls `release` when the last of them is freed."""

    def __init__(self, memory: np.ndarray, release: Callable[[], object] | None) -> None:
        self.__array_interface__ = memory.__array_interface__
        self._memory = memory
        self._release = release

    def __del__(self) -> None:
        del self._memory  # This comes first, since an mmap cannot be closed while its buffer is exported.
        if self._release is not None:
            self._release()
