"""Runs an ONNX graph on its own values, to show how the errors of its ops add up."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from yobx.diagnosis.alignment import Alignment, ValuePair
from yobx.diagnosis.stepper import GraphPosition
from yobx.frontend.tape import Value, steps_leading_to
from yobx.parity.comparison import Tolerance, relative_error

#: Maps a pair of an alignment to a copy whose `got`, `error` and `agrees` include the errors of all earlier ops.
AccumulatedErrors: TypeAlias = Mapping[ValuePair, ValuePair]


def accumulated_errors(
    alignment: Alignment, tolerance: Tolerance, corrected: Collection[ValuePair] = ()
) -> AccumulatedErrors:
    """Runs the graph without replacing its values, and compares again at each pair that is reached and not random.

    At the `corrected` pairs, the op's own error is subtracted from the value.
    """
    by_position = {pair.position: pair for pair in alignment.pairs}
    accumulated: dict[ValuePair, ValuePair] = {}

    def observe(position: GraphPosition, value: Value) -> None:
        if (pair := by_position.get(position)) is None:
            return
        if pair in corrected:
            value.data = subtract_own_error(pair, value.data)
        if not pair.in_source.is_random:
            error, agrees = relative_error(value.data, pair.want, tolerance)
            needs_data = not agrees or position.is_output  # Other arrays are dropped, to save memory.
            accumulated[pair] = replace(pair, got=value.data if needs_data else None, error=error, agrees=agrees)

    alignment.stepper.run(observe)
    return accumulated


def subtract_own_error(pair: ValuePair, data: Any) -> Any:
    """Takes from the graph's `data` for a pair the error that its op makes on the source's inputs."""
    if not isinstance(data, np.ndarray) or data.shape != pair.got.shape:
        return data
    with np.errstate(all="ignore"):
        return np.asarray(data + np.nan_to_num(pair.want - pair.got))


def persistent_errors(
    alignment: Alignment, accumulated: AccumulatedErrors, failing: Collection[int]
) -> list[ValuePair]:
    """Returns the pairs whose accumulated error stays outside the tolerance all the way to a `failing` output.

    Other errors are harmless, such as that of a mean of centred values, which consists of nothing but rounding.
    """
    differing = [pair for pair in alignment.pairs if pair in accumulated and not accumulated[pair].agrees]
    outputs = [pair for pair in differing if pair.is_output_among(failing)]
    agreeing = {pair.in_source for pair in accumulated} - {pair.in_source for pair in differing}
    ops = set(steps_leading_to((pair.in_source for pair in outputs), agreeing))
    return [pair for pair in differing if pair in outputs or (not pair.is_output and pair.in_source.step in ops)]
