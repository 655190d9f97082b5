"""Finds the layers in which a float16 or int8 file from any tool loses the most.

No value of such a file agrees with the source's, and some are integers. So values are paired by their correlation,
which no scale or zero point changes. A layer's own error is what it adds to the error of its operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from yobx.builder.dtypes import FLOAT32, is_float
from yobx.diagnosis.value_index import possible_views
from yobx.frontend.capabilities import record
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Step, Tape, Value
from yobx.parity.divergence import LayerError
from yobx.parity.report import Report

#: Two values are compared at up to this many places.
_PLACES = 2048
#: Values with fewer elements may correlate by chance.
_FEWEST_ELEMENTS = 8
#: An element from this size on, about 5e7, is taken for the fill of a mask.
_MASK_FILL = np.finfo(FLOAT32).max ** 0.2
#: Of the values of one size, this many on each side are compared, which bounds the work on a long loop.
_MOST_VALUES = 1000
_LEAST_CORRELATION = 0.6


def find_lossy_layers(report: Report, source: RunnableModel, sample: Sample, of_file: Tape) -> None:
    """Runs the source op by op, and fills in the report's `layers`. `of_file` is the file's run on that sample."""
    of_source = record(source, sample)
    if not report.ok and (step := _first_overflow(of_file)) is not None and _first_overflow(of_source) is None:
        report.notes.append(f"the first value of the file that is not finite is {step.origin.path!r}")
    errors = dict(_paired_errors(of_source, of_file))
    inherited: dict[Value, float] = defaultdict(float)
    layers: dict[str, LayerError] = {}
    for step in of_source.steps:
        before = max((inherited[x] for x in step.inputs), default=0.0)
        for y in step.outputs:
            inherited[y] = errors.get(y, before)
            if y in errors:
                layer = layers.setdefault(step.origin.path, LayerError(step.origin.op_type, step.origin.path))
                layer.error = max(layer.error, errors[y])
                passed_on = max(before, _passed_on(step, y, inherited))
                layer.own_error = max(layer.own_error, max(errors[y] ** 2 - passed_on**2, 0.0) ** 0.5)
    report.layers = list(layers.values())


def _passed_on(step: Step, result: Value, errors: Mapping[Value, float]) -> float:
    """Returns the error that an op without weights inherits from its operands, as a share of its result.

    A Relu or a pool adds no error. But its result may be smaller, so that the same error is a larger share of it.
    """
    if any(x.holds_floats and not x.varies and x.data.ndim > 1 for x in step.inputs):
        return 0.0
    with np.errstate(all="ignore"):
        shares = [
            errors[x] * x.data.std(dtype=float) / result.data.std(dtype=float)
            for x in step.inputs
            if errors[x] and x.holds_floats
        ]
    return float(np.nan_to_num(max(shares, default=0.0)))


def _first_overflow(tape: Tape) -> Step | None:
    def are_finite(values: list[Value]) -> bool:
        return all(np.isfinite(x.data).all() for x in values if x.holds_floats)

    return next((step for step in tape.steps if are_finite(step.inputs) and not are_finite(step.outputs)), None)


def _paired_errors(of_source: Tape, of_file: Tape) -> Iterator[tuple[Value, float]]:
    """Yields each source value whose best match in the file matches no other better, with the error between them."""
    in_source = _by_shape(y for y in _results(of_source) if y.holds_floats)
    in_file = _by_shape(y for y in _results(of_file) if is_float(y.data.dtype) or y.data.dtype in (np.int8, np.uint8))
    for size, source_groups in in_source.items():
        if size not in in_file:
            continue
        places = np.arange(size) if size <= _PLACES else np.random.default_rng(0).integers(size, size=_PLACES)
        sources = [y for group in source_groups.values() for y in group]
        correlations = np.block(
            [
                [_correlations(ours, theirs, places) for theirs in in_file[size].values()]
                for ours in source_groups.values()
            ]
        )
        correlations = correlations.round(12)  # Of equal values, such as that of an Identity, the first wins.
        for row, column in enumerate(correlations.argmax(1)):
            if correlations[:, column].argmax() == row and (best := correlations[row, column]) > _LEAST_CORRELATION:
                yield sources[row], float(np.sqrt(max(1 - best**2, 0)))


def _results(tape: Tape) -> Iterator[Value]:
    results = (y for step in tape.steps for y in step.outputs)
    return (y for y in results if y.varies and y.is_array and y.data.size >= _FEWEST_ELEMENTS)


def _by_shape(values: Iterable[Value]) -> dict[int, dict[tuple[int, ...], list[Value]]]:
    """Groups values by their size, and then by their shape."""
    groups: dict[int, dict[tuple[int, ...], list[Value]]] = defaultdict(lambda: defaultdict(list))
    for value in values:
        if len(group := groups[value.data.size][value.data.shape]) < _MOST_VALUES:
            group.append(value)
    return groups


def _correlations(ours: list[Value], theirs: list[Value], places: np.ndarray) -> np.ndarray:
    """Returns the correlation of each pair, in the layout in which it is highest. Each list has one shape."""
    positions = np.arange(ours[0].data.size, dtype=float).reshape(ours[0].data.shape)
    views = possible_views(positions, np.broadcast_to(0.0, theirs[0].data.shape))
    of_file = _standardized(theirs, places)
    return np.max([_standardized(ours, view(positions).ravel()[places].astype(int)) @ of_file.T for view in views], 0)


def _standardized(values: list[Value], places: np.ndarray) -> np.ndarray:
    """Returns a row of norm 1 and mean 0 for each value. Masked scores and the like count as zeros."""
    with np.errstate(all="ignore"):
        rows = np.array([value.data.flat[places] for value in values], float)
        rows = np.where(np.abs(rows) < _MASK_FILL, rows, 0)
        rows -= rows.mean(1, keepdims=True)
        return np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True))
