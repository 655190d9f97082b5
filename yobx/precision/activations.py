"""Observes the values inside a model, and chooses the range to which each is quantised."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from yobx.builder.dtypes import FLOAT32
from yobx.builder.export import ExportedModel
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.frontend.tape import TooManySteps, Value
from yobx.parity.engines.engine import Engine

#: A histogram's bin is the top of a float32: its sign, its exponent and four bits more. Such bins suit any range.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
#: Of a larger tensor, about this many values enter the histogram in each run. Its extremes are always taken.
_COUNTED_VALUES = 1 << 16
#: The shares of the observed range that are tried. No less is kept, since outliers often carry a network's signal.
_KEPT_SHARES = np.linspace(1, 0.4, 25)
_LEVELS = 255


class Activations:
    """What the float32 values of a model were in all runs so far, loops and branches included."""

    def __init__(self, model: ExportedModel, counted: Collection[str] = ()) -> None:
        """Only the values in `counted` get a histogram."""
        self._stepper = Stepper(model, {}, [], NodeRunner(Engine()))
        #: The least and the greatest finite element of each value, or zero if that is beyond them.
        self.extremes: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        self._histograms = {name: np.zeros(_BINS) for name in counted}
        self._rng = np.random.default_rng(0)

    def add_run(self, feed: Mapping[str, np.ndarray], is_typical: bool = True) -> bool:
        """Returns whether every node ran. A value of a run that is not typical counts only if it overflows float16."""
        least = 0 if is_typical else float(np.finfo(np.float16).max)

        def observe(position: GraphPosition, value: Value) -> None:
            if position.node is not None and value.is_array:
                self._add(position.node.results[position.output_index], value.data, least)

        for name, x in feed.items():
            self._add(name, x, least)
        with suppress(TooManySteps):  # The first iterations of a long loop must do.
            return self._stepper.given(feed).run(observe).rejected is None
        return True

    def magnitude(self, name: str) -> float:
        low, high = self.extremes[name]
        return max(-low, high)

    def best_range(self, name: str, is_symmetric: bool) -> tuple[float, float]:
        """Returns the range whose clipping and rounding together give the least squared error."""
        (low, high), counts = self.extremes[name], self._histograms[name]
        bins = np.flatnonzero(counts)
        centres = ((bins << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).astype(np.uint32).view(FLOAT32).astype(float)
        lows, highs = (x.reshape(-1, 1) for x in np.meshgrid(low * _KEPT_SHARES, high * _KEPT_SHARES))
        if is_symmetric:
            highs = np.maximum(-lows, highs)
            lows = -highs
        clipping = np.square(centres - np.clip(centres, lows, highs))
        rounding = np.minimum(np.square((highs - lows) / _LEVELS) / 12, np.square(centres))
        best = np.argmin((clipping + rounding) @ counts[bins])
        return float(lows[best, 0]), float(highs[best, 0])

    def _add(self, name: str, x: np.ndarray, least: float) -> None:
        if x.dtype != FLOAT32 or not x.size:
            return
        low, high = float(x.min()), float(x.max())
        if not np.isfinite(high - low):
            self._add(name, x[np.isfinite(x)], least)
            return
        if max(-low, high) < least:
            return
        self.extremes[name] = min(low, self.extremes[name][0]), max(high, self.extremes[name][1])
        if name in self._histograms:
            flat = x.reshape(-1)
            drawn = flat if x.size <= _COUNTED_VALUES else flat[self._rng.integers(x.size, size=_COUNTED_VALUES)]
            counts = np.bincount(drawn.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
            self._histograms[name] += counts * (x.size / drawn.size)
