"""Decides whether an op that differs on the source's own inputs is wrong, or only sensitive to rounding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.diagnosis.alignment import Alignment, ValuePair, difference
from yobx.diagnosis.open_results import (
    is_tie,
    rounded_differently,
    rows_with_tied_scores,
    spread_at_ties,
    undefined_elements,
)
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.tape import Step, operands_of, replay
from yobx.parity.comparison import Allowed, absolute_errors, relative_error, rounding_noise
from yobx.parity.verdict import MAX_NOISE, SIGMOID_ERROR

#: Two correct kernels may differ by this many times the dtype's epsilon.
_KERNEL_ROUNDINGS = 16
#: An element has jumped if a nudge within the tolerance moves it by this many times the tolerance.
_CLEAR_JUMP = 20


class ErrorKind(Enum):
    FAULT = auto()
    #: The two sides return different positions of equal values, as ArgMax may, or fall to either side of a jump.
    TIE = auto()
    #: Rounding explains the difference, or the source does not define the result.
    HARMLESS = auto()


def classify(alignment: Alignment, pair: ValuePair) -> ErrorKind:
    """Returns the kind of error of a pair that does not agree."""
    ops = alignment.ops_of(pair)
    if any(op.draws or _is_unspecified(op, pair) for op in ops):
        return ErrorKind.HARMLESS
    if not np.isfinite(pair.error):
        return ErrorKind.FAULT
    allowed = alignment.tolerance.allowed(pair.want)
    if any(is_tie(op, pair.got, pair.want) or _has_tied_scores(op, pair, allowed) for op in ops):
        return ErrorKind.TIE
    if any(Behavior.MET_EQUAL_SCORES in op.behavior for op in ops) or _is_open_at_jump(alignment, pair, ops, allowed):
        return ErrorKind.TIE
    if not is_float(pair.want.dtype):
        return ErrorKind.FAULT
    if pair.in_graph.step is not None and pair.in_graph.step.origin.op_type == "Sigmoid":
        allowed = allowed + SIGMOID_ERROR
    with_noise = allowed + _noise(alignment, pair, ops, allowed)
    if any(Behavior.JUMPS in op.behavior for op in ops):  # One value on a threshold would otherwise excuse any error.
        with_noise = np.minimum(with_noise, MAX_NOISE * allowed)
    return ErrorKind.FAULT if difference(pair.got, pair.want, with_noise).problem else ErrorKind.HARMLESS


def exceeds_rounding(alignment: Alignment, pair: ValuePair) -> bool:
    """Whether some element is off by more than its own last bits, even if that is within the tolerance."""
    if not 0 < pair.error < np.inf or not is_float(pair.want.dtype):
        return False
    magnitudes = np.nan_to_num(np.abs(pair.want.astype(np.float64)), posinf=0)
    allowed = _KERNEL_ROUNDINGS * alignment.tolerance.epsilon * magnitudes
    if difference(pair.got, pair.want, allowed).problem is None:
        return False
    with_noise = allowed + _noise(alignment, pair, alignment.ops_of(pair), allowed)
    return difference(pair.got, pair.want, with_noise).problem is not None


def is_discontinuous(alignment: Alignment, pair: ValuePair) -> bool:
    """Whether the last bit of an input may change the pair's value by any amount."""
    return not is_float(pair.want.dtype) or any(Behavior.JUMPS in op.behavior for op in alignment.ops_of(pair))


def _is_open_at_jump(alignment: Alignment, pair: ValuePair, ops: Sequence[Step], allowed: Allowed) -> bool:
    """Whether the pair differs only where a cast is undefined, or a value that the graph lacks is at a jump."""
    if not any(op.jumps for op in ops):
        return False

    def in_graph_order(of_source: Allowed) -> np.ndarray:
        return pair.view.arrange(np.broadcast_to(of_source, pair.in_source.data.shape))

    fixed = alignment.paired_in_source
    if alignment.has_probes:  # A converter may bypass a probed complex value, and read the parts that it was made of.
        read = set(operands_of(alignment.nodes_of(pair)))
        fixed = {other.in_source for other in alignment.pairs if other.in_graph in read}
    spread = in_graph_order(spread_at_ties(ops, pair.in_source, fixed, alignment.tolerance))
    is_open = spread > _CLEAR_JUMP * np.asarray(allowed)
    # The elements that are not open must be enough to show that the value before the jump is right.
    spread = spread if is_open.any() and is_open.mean() <= 0.5 else np.zeros_like(spread)
    spread = np.where(in_graph_order(undefined_elements(ops, pair.in_source)), np.inf, spread)
    return bool(spread.any()) and difference(pair.got, pair.want, allowed + spread).problem is None


def _noise(alignment: Alignment, pair: ValuePair, ops: Sequence[Step], allowed: Allowed) -> Allowed:
    """Returns how far the result of the source's `ops` moves with the operands' last bits, or the order of a sum."""
    floats = [value for value in operands_of(ops) if value.is_array and is_float(value.data.dtype)]
    epsilon = alignment.tolerance.epsilon
    variants: list[np.ndarray] = []
    of_kernels: Allowed = sum(_coordinate_error(op, epsilon) for op in ops)

    def result_after(change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return pair.view(replay(ops, {value: change(value.data) for value in floats})[pair.in_source])

    with suppress(Exception):  # The framework may reject the changed operands, with an error of any class.
        if floats and not relative_error(result_after(np.array), pair.want, alignment.tolerance).agrees:
            return 0.0  # A copy gives another result if an op reads more than its operands' values, like `as_strided`.
        variants = [*map(pair.view, rounded_differently(ops, pair.in_source, epsilon))]
        if floats and Behavior.SUMS in ops[-1].behavior:  # The terms may cancel, while their rounding errors do not.
            magnitudes = np.nan_to_num(np.abs(result_after(np.abs), dtype=np.float64), posinf=0)
            of_kernels = of_kernels + _KERNEL_ROUNDINGS * epsilon * magnitudes
    return rounding_noise(pair.want, variants, allowed) + of_kernels


def _coordinate_error(op: Step, epsilon: float) -> float:
    """Returns what an interpolating op's result may change by, if a coordinate is off by its last two bits."""
    if Behavior.INTERPOLATES not in op.behavior or not op.inputs[0].is_array or not (image := op.inputs[0].data).size:
        return 0.0
    contrast = np.nan_to_num(float(image.max()) - float(image.min()), posinf=0)
    return float(4 * min(epsilon, float(np.finfo(np.float32).eps)) * max(image.shape[1:], default=1) * contrast)


def _is_unspecified(op: Step, pair: ValuePair) -> bool:
    """Whether the framework leaves this result to its kernel: fresh memory, working space, or a vector's sign."""
    if Behavior.FREE_SIGNS in op.behavior and np.isfinite(pair.error):
        return np.allclose(np.abs(pair.got), np.abs(pair.want), rtol=1e-3, atol=1e-3)
    index = op.outputs.index(pair.in_source) if pair.in_source.step is op else 0
    return Behavior.UNDEFINED in op.behavior or (Behavior.WORKSPACE in op.behavior and index > 2)


def _has_tied_scores(op: Step, pair: ValuePair, allowed: Allowed) -> bool:
    """Whether the pair differs only in images whose boxes the op may pick in another order."""
    if Behavior.PICKS_BY_SCORE not in op.behavior or pair.want.shape[:1] != (tied := rows_with_tied_scores(op)).shape:
        return False
    return not (absolute_errors(pair.got, pair.want) > allowed)[~tied].any()
