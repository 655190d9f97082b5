"""Observes the values inside a model."""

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
from yobx.precision.histogram import Histogram


class Activations:
    """The ranges of a model's float32 values over all runs so far, including those in loops and branches."""

    def __init__(self, model: ExportedModel, counted: Collection[str] = ()) -> None:
        """Only the values in `counted` get a histogram."""
        self._stepper = Stepper(model, {}, [], NodeRunner(Engine()))
        #: The least and the greatest finite element of each value. The range is widened to include zero.
        self.extremes: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        self.histograms = {name: Histogram() for name in counted}
        #: The results that some run has computed.
        self.seen: set[str] = set()

    def add_run(self, feed: Mapping[str, np.ndarray], is_typical: bool = True) -> bool:
        """Runs the model and notes its values. Returns whether every node ran.

        Of a run that is not typical, only the values that overflow float16 count.
        """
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

    def _add(self, name: str, x: np.ndarray, least: float) -> None:
        self.seen.add(name)
        if x.dtype != FLOAT32 or not x.size:
            return
        low, high = float(x.min()), float(x.max())
        if not np.isfinite(high - low):
            self._add(name, x[np.isfinite(x)], least)
            return
        if max(-low, high) < least:
            return
        self.extremes[name] = min(low, self.extremes[name][0]), max(high, self.extremes[name][1])
        if name in self.histograms:
            self.histograms[name].add(x)
