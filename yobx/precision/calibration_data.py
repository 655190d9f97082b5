"""Checks the user's typical inputs, and streams them in runs of a moderate size. A quarter is held out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from yobx._errors import ArgumentError
from yobx.builder.dtypes import STRING, as_array, as_dtype, dtype_name, is_float
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.signature import Port
from yobx.output.arrays import UnreadableArrays
from yobx.parity.inputs.given_feeds import as_input, feed_items
from yobx.precision.array_files import ArrayFiles

#: The inputs of one run, in the source's order.
Feed: TypeAlias = list[np.ndarray]

FEWEST_EXAMPLES = 8
#: One run in so many is held out, up to these many runs and input values.
_HOLD_EVERY, _MOST_HELD_RUNS, _MOST_HELD_VALUES = 4, 32, 8_000_000
#: A run has at most this many input values, and a part of a lone batch at most this many rows.
_RUN_VALUES, _RUN_ROWS = 1_000_000, 32
#: Of an iterator, which can be read only once, this many runs are checked beforehand and the rest as they come.
_CHECKED_AHEAD = 16


class CalibrationData:
    def __init__(self, source: RunnableModel, given: Any, needs_spare_examples: bool) -> None:
        """Raises `ArgumentError` for data that does not fit the source, or is too scant for holding some out."""
        self._source, self._ports = source, source.signature.inputs
        feeds = ArrayFiles(paths) if (paths := as_paths(given)) else given
        runs = self._runs(feeds)
        first = list(islice(runs, _CHECKED_AHEAD))
        self._rest: Callable[[], Iterable[Feed]] = lambda: chain(first, runs)
        if is_repeatable := not isinstance(feeds, Iterator):
            self._rest = lambda: self._runs(feeds)
        examples: set[int] = set()
        for feed in chain(first, runs if is_repeatable else ()):  # Reading a run checks it.
            if len(examples) < FEWEST_EXAMPLES:
                examples.update(self._examples(feed))
        distinct = len(examples)
        self._holds_out = distinct >= FEWEST_EXAMPLES and len(first) > 1
        self._hold_every = min(len(first), _HOLD_EVERY)
        if not first:
            raise ArgumentError("the calibration data is empty")
        if needs_spare_examples and not self._holds_out:
            found = f"only {distinct} distinct example{'s' * (distinct > 1)}"
            raise ArgumentError(
                f"the calibration data is too scant: it has {found if distinct < FEWEST_EXAMPLES else 'one batch'}."
                f" Give at least {FEWEST_EXAMPLES} examples in two batches or more, and better a hundred, since yobx"
                " holds out a quarter to measure the error"
            )

    def stream(self, calibrate: Callable[[Feed], None]) -> list[Feed]:
        """Calls `calibrate` with each run that is not held out, and returns those that are.

        The held-out runs are a uniform draw from the whole data. With too little data, the same runs serve for both.
        """
        held: list[Feed] = []
        rng, candidates = np.random.default_rng(0), 0
        for number, feed in enumerate(self._rest(), 1):
            if self._holds_out and number % self._hold_every:
                calibrate(feed)
                continue
            candidates += 1
            if not self._holds_out:
                calibrate(feed)
            if len(held) < _MOST_HELD_RUNS and sum(x.size for run in held for x in run) < _MOST_HELD_VALUES:
                held.append(feed)
                continue
            if (place := rng.integers(candidates)) < len(held):
                held[place], feed = feed, held[place]
            if self._holds_out:
                calibrate(feed)
        return held

    def describe(self, held: Sequence[Feed]) -> str:
        count = sum(self._rows(feed) or 1 for feed in held)
        kind = "held-out " * self._holds_out
        return f"{count} {kind}example{'s' * (count > 1)} of the calibration data"

    def _runs(self, feeds: Any) -> Iterator[Feed]:
        is_loader = not isinstance(feeds, Mapping | Sequence) and not hasattr(feeds, "shape")
        try:
            batches = (
                [_checked(item, port, number) for item, port in zip(items, self._ports, strict=True)]
                for number, items in enumerate(feed_items(self._source, self._ports, feeds))
            )
            if is_loader:  # It may fill the same arrays again.
                batches = ([x.copy() for x in batch] for batch in batches)
            first = list(islice(batches, _HOLD_EVERY))
            for number, batch in enumerate(chain(first, batches)):
                for run in self._split(batch, is_scarce=len(first) < _HOLD_EVERY):
                    yield [as_input(x, port, number) for x, port in zip(run, self._ports, strict=True)]
        except UnreadableArrays:
            raise
        except ArgumentError as error:
            raise ArgumentError(f"the calibration data does not fit the model: {error}") from error

    def _split(self, batch: Feed, is_scarce: bool) -> Iterable[Feed]:
        """Cuts a batch along its first axis: to the model's batch size, to save memory, or to have runs to hold out."""
        shapes = [x.shape if port.shape is None else port.shape for x, port in zip(batch, self._ports, strict=True)]
        is_stacked = all(x.ndim == len(shape) + 1 for x, shape in zip(batch, shapes, strict=True))
        if not (rows := self._rows(batch)) or not batch:
            return [batch]
        if is_stacked:
            return ([np.asarray(x[row]) for x in batch] for row in range(rows))
        fixed = [port.shape[0] for port in self._ports if port.shape and isinstance(port.shape[0], int)]
        step = fixed[0] if fixed else rows
        if not fixed and is_scarce:
            step = max(rows // _HOLD_EVERY, 1)
        if not fixed and any(x.ndim > 1 for x in batch):  # A vector may be a signal, and no batch.
            fitting = max(_RUN_VALUES * rows // sum(x.size for x in batch), 1)
            step = min(step, fitting, _RUN_ROWS if is_scarce else rows)
        if not 0 < step < rows:
            return [batch]
        starts = range(0, rows - step + 1 if fixed else rows, step)
        return ([x[start : start + step] if x.ndim else x for x in batch] for start in starts)

    @staticmethod
    def _rows(feed: Feed) -> int | None:
        """Returns the size of the first axis, if the inputs that are no scalars agree on it."""
        sizes = {len(x) for x in feed if x.ndim}
        return sizes.pop() if len(sizes) == 1 else None

    def _examples(self, feed: Feed) -> Iterator[int]:
        """Yields a hash for each row."""
        rows = self._rows(feed)
        examples = ([np.asarray(x[row]) for x in feed if x.ndim] for row in range(rows)) if rows else [feed]
        return (hash(tuple(str(x.tolist()) if x.dtype == STRING else x.tobytes() for x in row)) for row in examples)


def as_paths(given: Any) -> list[Path]:
    """Returns the files that the argument `calibration` names, if it is a path or a list of them."""
    items = given if isinstance(given, list | tuple) else [given]
    return [*map(Path, items)] if all(isinstance(item, str | os.PathLike) for item in items) else []


def _checked(item: Any, port: Port, number: int) -> np.ndarray:
    """Returns an item as an array, or raises. Unlike `verify`, it refuses integers for floats, as unscaled data."""
    where = f"feed {number}: {port.name!r}"
    try:
        x = as_array(item.detach() if hasattr(item, "detach") else item)
        dtype = as_dtype(x.dtype)
    except (ValueError, TypeError, RuntimeError):
        raise ArgumentError(f"{where} is no array of {dtype_name(port.dtype)}") from None
    if hasattr(item, "dtype") and (is_float(dtype), dtype == STRING) != (is_float(port.dtype), port.dtype == STRING):
        raise ArgumentError(f"{where} holds {dtype_name(dtype)}, and that input takes {dtype_name(port.dtype)}")
    if not x.size:
        raise ArgumentError(f"{where} is empty")
    if is_float(dtype) and (np.isnan(x).any() or np.isposinf(x).any()):  # A mask may hold minus infinity.
        raise ArgumentError(f"{where} holds {'NaN' if np.isnan(x).any() else 'infinity'}")
    if is_float(dtype) and is_float(port.dtype) and float(x.max()) > float(ml_dtypes.finfo(port.dtype).max):
        raise ArgumentError(f"{where} holds values that are too large for {dtype_name(port.dtype)}")
    return x
