"""Generates the inputs on which a lossy file is measured where the user gives none."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import is_float
from yobx.frontend.capabilities import input_structure
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.frontend.signature import Port
from yobx.parity.inputs.generated_feeds import generated_samples
from yobx.parity.report import Report

#: A model with state gives a sample for each call. Beyond this many of one size, they would only take time.
_MOST_OF_ONE_SIZE = 12


#: A result has blown up if it is this many times as large as the results on another range of inputs.
_BLOW_UP = 100
#: A result of up to this size never counts as blown up, since it may be an image's pixels.
_LARGE_RESULT = 300


class Spread(NamedTuple):
    """How the values of one float input were spread in the calibration data."""

    low: float
    high: float
    mean: float
    deviation: float
    is_whole: bool

    def draw(self, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        x = np.clip(rng.normal(self.mean, self.deviation, like.shape), self.low, self.high)
        return np.asarray(np.rint(x) if self.is_whole else x, like.dtype)


def spreads_of(ports: Sequence[Port], samples: Sequence[Sample]) -> dict[str, Spread]:
    spreads = {}
    for position, port in enumerate(ports):
        if is_float(port.dtype):
            x = np.concatenate([sample.feed[position].ravel() for sample in samples]).astype(float)
            if np.isfinite(x).all():
                low, high, mean, deviation = (
                    float(f"{figure:.7g}") for figure in (x.min(), x.max(), x.mean(), x.std())
                )
                spreads[port.name] = Spread(low, high, mean, deviation, is_whole=bool((x == np.rint(x)).all()))
    return spreads


def range_of(sample: Sample) -> Hashable:
    """Returns a key for the range in which a sample was generated: around zero, between 0 and 1, or as pixels."""
    floats = [x for x in sample.feed if is_float(x.dtype)]
    return any((x < 0).any() for x in floats), any((x > 10).any() for x in floats)


def plausible(source: RunnableModel, samples: Sequence[Sample]) -> list[Sample]:
    """Leaves out the ranges that the model is plainly not made for, in which a deep network may be chaotic."""
    sizes: dict[Hashable, float] = {}
    for sample in samples:
        size = max(map(_size_of_result, sample.expected), default=0)
        sizes[range_of(sample)] = min(size, sizes.get(range_of(sample), np.inf))
    limit = max(_LARGE_RESULT, _BLOW_UP * min(sizes.values(), default=0))
    if samples and any(x is not None for x in input_structure(source).examples):
        sizes[range_of(samples[0])] = 0  # That is the range of the user's own example.
    return [sample for sample in samples if sizes[range_of(sample)] <= limit]


def _size_of_result(y: np.ndarray) -> float:
    if not is_float(y.dtype) or not y.size:
        return 0
    has_vanished = y.ndim > 1 and y.min() == 0 and np.allclose(y.sum(-1), 1)  # A softmax shows huge logits in this way.
    return np.inf if has_vanished else float(np.abs(y).max(initial=0, where=np.isfinite(y)))


def typical_samples(
    source: RunnableModel,
    file_inputs: list[Port],
    report: Report,
    timeout: AdaptiveTimeout,
    spreads: Mapping[str, Spread],
) -> Iterator[Sample]:
    """Yields `verify`'s samples at all of their sizes, without those of extreme values.

    The inputs that have one of the `spreads` are drawn from that.
    """
    shapes: list[list[tuple[int, ...]]] = []
    rng = np.random.default_rng(0)
    for sample in generated_samples(source, file_inputs, report, timeout, lambda *_: None, only_ordinary=True):
        repeats = shapes.count(own := [x.shape for x in sample.feed])
        shapes.append(own)
        is_long = sample.is_extreme and not repeats
        if (sample.is_extreme and not is_long) or repeats >= _MOST_OF_ONE_SIZE:
            continue
        pairs = zip(file_inputs, sample.feed, strict=True)
        feed = [spreads[port.name].draw(x, rng) if port.name in spreads else x for port, x in pairs]
        with suppress(SourceError):
            expected = source.run(feed, sample.state, timeout.for_source) if spreads else sample.expected
            yield Sample(feed, sample.state, expected, is_long)
