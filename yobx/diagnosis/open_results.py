"""Finds the range of results that are all right for a source, by running its ops again with ties and roundings changed.

A result is *open* where the framework does not define it. A *jump* is a discontinuity, such as that of Floor.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from yobx.builder.dtypes import is_integer
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import perturbed
from yobx.frontend.tape import Step, Value
from yobx.parity.comparison import Allowed, Tolerance
from yobx.parity.verdict import PERTURBED_RUNS

_Change = Callable[[Step, Value, np.ndarray], np.ndarray]


def spread_at_ties(
    steps: Sequence[Step], result: Value, fixed: Collection[Value], tolerance: Tolerance, only: Step | None = None
) -> Allowed:
    """Returns how far each element of `result` can move if the operands of jumps move within the tolerance.

    The `fixed` values are the same on both sides, and so are copies of them and of the inputs. A quantiser's
    operand can move in any case, unless it is another quantiser's result, which has no rounding error. With `only`, the
    operands of the other steps stay as they are.
    """
    movable = {x for step in steps if step.jumps for x in step.inputs if x.holds_floats and _is_computed(x, fixed)}
    quantized = {step.inputs[0] for step in steps if Behavior.QUANTIZES in step.behavior and step.inputs[0].varies}
    movable = (movable | quantized) - {x for x in quantized if _comes_from(x, Behavior.QUANTIZES)}

    def nudge(sign: int, is_random: bool) -> _Change:
        rng = np.random.default_rng(0)

        def change(step: Step, value: Value, x: np.ndarray) -> np.ndarray:
            if value not in movable or not step.jumps or only not in (None, step):
                return x
            pattern = rng.uniform(-1, 1, x.shape) if is_random else 1
            # No rounding made a whole number, though it may decide the sign of a zero, as in a spectrum.
            is_whole = x == np.floor(x)
            is_exact = is_whole if is_whole.all() else is_whole & (x != 0)
            if value in quantized and not is_whole.all():  # Sums of levels are whole by chance, and limits by design.
                is_exact &= ((x == x.min()) | (x == x.max())) & (not _comes_from(value, Behavior.SUMS))
            return np.where(is_exact, x, x + sign * pattern * tolerance.allowed(x)).astype(x.dtype)

        return change

    changes = [nudge(sign, is_random) for is_random in (False, True) for sign in (1, -1)] if movable else []
    # Several ties can reach one element, and the variants do not try each combination of them.
    return 2 * _spread(result, _variants(steps, result, changes))


def rounded_differently(steps: Sequence[Step], result: Value, epsilon: float) -> list[np.ndarray]:
    """Returns the result of a few runs in which the last bit of every float is changed as an op reads it."""

    def perturb(rng: np.random.Generator) -> _Change:
        def change(step: Step, value: Value, x: np.ndarray) -> np.ndarray:
            if value.step in approximating and value.holds_floats:
                x = np.asarray(x + rng.uniform(-epsilon / 2, epsilon / 2, x.shape)).astype(x.dtype)
            return perturbed(x, epsilon, rng)

        return change

    # In a recurrence, a fused kernel's approximations feed back into it.
    approximating = {step for step in steps if Behavior.APPROXIMATES in step.behavior and step.iterations}
    changes = [perturb(np.random.default_rng(seed)) for seed in range(PERTURBED_RUNS)]
    variants = _variants(steps, result, changes)
    return [y for y in variants if isinstance(y, np.ndarray) and y.shape == result.data.shape]


def undefined_elements(steps: Sequence[Step], result: Value) -> np.ndarray | bool:
    """Returns which elements of `result` follow from the cast of a float that its integer dtype cannot hold."""

    def replace_with(number: int) -> _Change:
        def change(step: Step, value: Value, x: np.ndarray) -> np.ndarray:
            if not is_cast(step) or value is not step.inputs[0]:
                return x
            limits, whole = np.iinfo(step.outputs[0].data.dtype), np.trunc(x.astype(np.float64))
            return np.where((whole >= limits.min) & (whole < limits.max + 1.0), x, number).astype(x.dtype)

        return change

    def is_cast(step: Step) -> bool:
        is_to_integer = any(y.is_array and is_integer(y.data.dtype) for y in step.outputs)
        return Behavior.CASTS in step.behavior and step.inputs[0].holds_floats and is_to_integer

    changes = [replace_with(0), replace_with(101)] if any(map(is_cast, steps)) else []
    return np.asarray(_spread(result, _variants(steps, result, changes))) > 0


def is_tie(op: Step, got: np.ndarray, want: np.ndarray) -> bool:
    """Whether two results of an op such as ArgMax differ only in a choice among equal values that is open."""
    if Behavior.ANY_ORDER in op.behavior and _go_with_same_keys(op.outputs[0].data, got, want):
        return True
    if Behavior.TIES not in op.behavior or not op.inputs[0].is_array or not is_integer(want.dtype):
        return False
    is_open = Behavior.ANY_ORDER in op.behavior or _may_be_rounded(op.inputs[0])
    return is_open and _pick_equal_values(op.inputs[0].data, got, want)


def rows_with_tied_scores(op: Step) -> np.ndarray:
    """Returns, for each image of an op that picks boxes, whether a score that it picked occurs more than once."""
    pairs = zip(op.inputs[1].data, op.outputs[1].data, strict=True)
    return np.array([np.isin(scores, picked[picked != 0]).sum() > len(set(picked) - {0}) for scores, picked in pairs])


def _may_be_rounded(value: Value) -> bool:
    """Whether a value holds floats that are no mere cast of integers or flags, as in a search for the first true."""
    while value.holds_floats and (step := value.step) is not None and step.inputs:
        if Behavior.CASTS not in step.behavior and not step.only_moves(value):
            break
        value = step.inputs[0]
    return value.holds_floats


def _pick_equal_values(x: np.ndarray, got: np.ndarray, want: np.ndarray) -> bool:
    """Whether two arrays of indices point at equal values of `x`, along some axis or flattened, and repeat none."""
    for values, axis in [*((x, axis) for axis in range(x.ndim)), (x.ravel(), 0)]:
        with suppress(IndexError, ValueError):
            indices = [y if y.ndim == values.ndim else np.expand_dims(y, axis) for y in (got, want)]
            picked, picked_by_source = (np.take_along_axis(values, y, axis) for y in indices)
            repeats, repeats_in_source = (np.sum(np.diff(np.sort(y, axis), axis=axis) == 0) for y in indices)
            if np.array_equal(picked, picked_by_source) and repeats <= repeats_in_source:
                return True
    return False


def _go_with_same_keys(keys: np.ndarray, got: np.ndarray, want: np.ndarray) -> bool:
    """Whether two arrays that were sorted by the `keys` differ only in their order where the keys are equal."""
    if not np.shape(keys) == got.shape == want.shape or {keys.dtype.kind, want.dtype.kind} - {*"biuf"}:
        return False
    if np.array_equal(keys, want, equal_nan=True):  # The keys themselves have only one order.
        return False
    for axis in range(want.ndim):
        ours, theirs = (np.take_along_axis(y, np.lexsort((y, keys), axis), axis) for y in (got, want))
        if np.array_equal(ours, theirs, equal_nan=True) and np.array_equal(keys, np.sort(keys, axis), equal_nan=True):
            return True
    return False


def _comes_from(value: Value, behavior: Behavior) -> bool:
    """Whether the value is the result of an op with this behaviour, or only a rearrangement of one."""
    while (step := value.step) is not None and behavior not in step.behavior and step.only_moves(value):
        value = step.inputs[0]
    return step is not None and behavior in step.behavior


def _is_computed(value: Value, fixed: Collection[Value]) -> bool:
    while value not in fixed and value.varies and (step := value.step) is not None:
        if not step.only_moves(value):
            return True
        value = step.inputs[0]
    return False


def _variants(steps: Sequence[Step], result: Value, changes: Sequence[_Change]) -> Iterator[Any]:
    """Yields the result for each change, which may replace any array as a step reads it."""
    for change in changes:
        data: dict[Value, Any] = {}
        with suppress(Exception):  # The framework may reject the changed operands, with an error of any class.
            for step in steps:
                operands = [data.get(x, x.data) for x in step.inputs]
                operands = [change(step, x, y) if x.is_array else y for x, y in zip(step.inputs, operands, strict=True)]
                if any(y is not x.data for x, y in zip(step.inputs, operands, strict=True)):
                    results = zip(step.outputs, step.compute(operands), strict=False)
                    data.update((y, new) for y, new in results if not _is_unchanged(y, new))
            yield data.get(result, result.data)


def _is_unchanged(value: Value, new: Any) -> bool:
    """Compares the bytes, since the sign of a zero may decide a later jump."""
    is_comparable = value.is_array and isinstance(new, np.ndarray) and new.shape == value.data.shape
    return is_comparable and new.dtype.kind != "O" and new.tobytes() == value.data.tobytes()


def _spread(result: Value, variants: Iterator[Any]) -> Allowed:
    spread: Allowed = 0.0
    for variant in variants:
        if isinstance(variant, np.ndarray) and variant.shape == result.data.shape:
            with np.errstate(invalid="ignore"):
                is_text = variant.dtype.kind == "O"
                moves = variant != result.data if is_text else np.abs(variant.astype(np.float64) - result.data)
            spread = np.fmax(spread, moves)
    return spread
