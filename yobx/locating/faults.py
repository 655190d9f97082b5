"""Whether an op that differs on the source's own inputs is wrong, or only sensitive."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.locating.survey import Link, Survey, difference
from yobx.parity.comparison import deviation, rounding_noise
from yobx.parity.judging import MOST_NOISE, SIGMOID_ERROR, VARIANTS
from yobx.parity.reference import perturbed
from yobx.parity.tape import Step, operands_of, replay

#: Ops whose results jump, and those that may give the place of any of several equal values.
_JUMPS = re.compile(r"(?i)floor|ceil|round|rint|trunc|\bsign|sgn|mod\b|remainder|frac\b|quant|heaviside|threshold")
_CHOOSES = re.compile(r"(?i)top_?k|sort|arg_?m(ax|in)|kthvalue|median|\bmode\b|m(ax|in)\.dim")
_SUMS = re.compile(r"(?i)sum|mean|avg_?pool|matmul|conv|linear|mm\.|dot\.|Gemm")
#: The last bits in which two right kernels differ.
_ROUNDINGS = 16


class Nature(Enum):
    FAULT = auto()
    TIE = auto()
    HARMLESS = auto()


def nature_of(survey: Survey, link: Link) -> Nature:
    """For a link that does not agree."""
    ops = survey.ops_of(link)
    if any(op.draws or _is_open(op, link) for op in ops):
        return Nature.HARMLESS
    if not np.isfinite(link.error):
        return Nature.FAULT
    if not is_float(link.want.dtype):
        return Nature.TIE if any(_is_tie(op, link) for op in ops) else Nature.FAULT
    allowed = survey.tolerance.allowed(link.want)
    if link.ours.step is not None and link.ours.step.origin.op_type == "Sigmoid":
        allowed = allowed + SIGMOID_ERROR
    room = allowed + _noise(survey, link, ops, allowed)
    if any(_JUMPS.search(op.origin.op_type) for op in ops):  # One value on a threshold would excuse all.
        room = np.minimum(room, MOST_NOISE * allowed)
    return Nature.FAULT if difference(link.got, link.want, room).problem else Nature.HARMLESS


def exceeds_rounding(survey: Survey, link: Link) -> bool:
    """Whether some value is off by more than its own last bits, however small it is."""
    if not 0 < link.error < np.inf or not is_float(link.want.dtype):
        return False
    allowed = _ROUNDINGS * survey.tolerance.epsilon * np.nan_to_num(np.abs(link.want.astype(np.float64)), posinf=0)
    if difference(link.got, link.want, allowed).problem is None:
        return False
    room = allowed + _noise(survey, link, survey.ops_of(link), allowed)
    return difference(link.got, link.want, room).problem is not None


def jumps(survey: Survey, link: Link) -> bool:
    """Whether the last bit of an input may change the result by any amount."""
    return not is_float(link.want.dtype) or any(_JUMPS.search(op.origin.op_type) for op in survey.ops_of(link))


def _noise(survey: Survey, link: Link, ops: Sequence[Step], allowed: np.ndarray | float) -> np.ndarray | float:
    """How far the source's own result moves when the last bits of its operands change, or its terms' order."""
    floats = [value for value in operands_of(ops) if value.is_array and is_float(value.data.dtype)]
    epsilon, variants, of_terms = survey.tolerance.epsilon, [], 0.0

    def result(change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return link.view(replay(ops, {value: change(value.data) for value in floats})[link.theirs])

    with suppress(Exception):  # The framework may reject such operands, with an error of any class.
        if not floats or not deviation(result(np.array), link.want, survey.tolerance)[1]:
            return 0.0  # It reads more than its operands' values, as `as_strided` does.
        for seed in range(VARIANTS):
            variants.append(result(partial(perturbed, epsilon=epsilon, rng=np.random.default_rng(seed))))
        if _SUMS.search(ops[-1].origin.op_type):  # Its terms may cancel, and their roundings do not.
            of_terms = _ROUNDINGS * epsilon * np.nan_to_num(np.abs(result(np.abs), dtype=np.float64), posinf=0)
    return rounding_noise(link.want, variants, allowed) + of_terms


def _is_open(op: Step, link: Link) -> bool:
    """Whether the framework leaves this result to its kernel: fresh memory, working space, or a vector's sign."""
    op_type, position = op.origin.op_type, op.outputs.index(link.theirs) if link.theirs.step is op else 0
    if re.match(r"Svd|Qr|SelfAdjointEig|aten\._?linalg_(qr|svd|eigh)", op_type) and np.isfinite(link.error):
        return np.allclose(np.abs(link.got), np.abs(link.want), 1e-3, 1e-3)
    return bool(re.match(r"Empty$|aten\.(new_)?empty", op_type)) or ("FusedBatchNorm" in op_type and position > 2)


def _is_tie(op: Step, link: Link) -> bool:
    """Whether both sides give the places of equal values."""
    if not _CHOOSES.search(op.origin.op_type) or not op.inputs[0].is_array or link.want.dtype.kind not in "iu":
        return False
    x = op.inputs[0].data
    for values, axis in [*((x, axis) for axis in range(x.ndim)), (x.ravel(), 0)]:
        with suppress(IndexError, ValueError):
            places = (y if y.ndim == values.ndim else np.expand_dims(y, axis) for y in (link.got, link.want))
            ours, theirs = (np.take_along_axis(values, y, axis) for y in places)
            if np.array_equal(ours, theirs):
                return True
    return False
