"""Arithmetic on sizes and on loop counters, which stays a formula and adds no nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import INT32, INT64
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.registry import ON_SIZES
from yobx.stablehlo.translation.scope import Entry, Scope, Sizes
from yobx.stablehlo.translation.size_tables import simplified
from yobx.stablehlo.translation.sizes import Formula, Size, is_natural, larger, smaller, terms_of

#: Formulas do not wrap around as int32 does, so they are kept only while they look like sizes.
_MAX_COEFFICIENT, _MAX_DEGREE, _MAX_TEXT = 1 << 20, 4, 4000


@built_in("get_dimension_size")
@on_complex("get_dimension_size")
def convert_size(sts: Scope, op: Op) -> Entry:
    return Sizes(np.array(sts.shape(op.inputs[0])[op.attributes["dimension"]], object))


def _by_positive_number(function: Callable[[Any, int], Size]) -> Callable[[Size, Size], Size | None]:
    return lambda a, b: function(a, b) if isinstance(b, int) and b > 0 else None


def _each(function: Callable[..., Size | None]) -> Callable[..., np.ndarray]:
    return lambda op, *arrays: np.frompyfunc(function, len(arrays), 1)(*arrays)


_RULES: dict[str, Callable[..., Any]] = {
    "add": _each(operator.add),
    "subtract": _each(operator.sub),
    "multiply": _each(operator.mul),
    "negate": _each(operator.neg),
    "maximum": _each(larger),
    "minimum": _each(smaller),
    "jnp.floor_divide": _each(_by_positive_number(operator.floordiv)),
    "jnp.remainder": _each(_by_positive_number(operator.mod)),
    "convert": lambda op, x: x,
    "reshape": lambda op, x: x.reshape(op.outputs[0].shape),
    "broadcast_in_dim": lambda op, x: np.broadcast_to(x, op.outputs[0].shape) if not x.ndim else None,
    "concatenate": lambda op, *parts: np.concatenate(parts, op.attributes["dimension"]),
}


def _clamp(sts: Scope, op: Op) -> Entry | None:
    def clamped(low: Size, size: Size, high: Size) -> Size:
        return size if (low, high + 1) == (0, sts.indices.get(size)) else smaller(larger(size, low), high)

    return _follow(_each(clamped), sts, op)


def _follow(rule: Callable[..., Any], sts: Scope, op: Op) -> Entry | None:
    """Applies the rule to the operands' formulas. Returns None unless the op computes sizes from sizes."""
    y = op.outputs[0]
    if not all(x.dtype in (INT32, INT64) for x in (*op.inputs, y)) or not y.may_hold_sizes:
        return None
    if not any(isinstance(sts.entry(x), Sizes) for x in op.inputs):
        return None
    operands = [sts.known_sizes(x) for x in op.inputs]
    if any(x is None for x in operands) or (result := rule(op, *operands)) is None:
        return None
    elements = np.array(result, object)
    if not all(map(_looks_like_size, elements.flat)):
        return None
    return Sizes(np.array(np.frompyfunc(simplified, 1, 1)(elements), object))


def _looks_like_size(size: Size | None) -> bool:
    if size is None or len(repr(size)) > _MAX_TEXT:
        return False
    for atoms, factor in terms_of(size).items():
        counts_steps = any(atom.kind == "step" for atom in atoms)
        limit, degree = (1, 1) if counts_steps else (_MAX_COEFFICIENT, _MAX_DEGREE)
        if abs(factor) > limit or len(atoms) > degree:
            return False
    return True


def _is_negative(sts: Scope, op: Op) -> Entry | None:
    """Folds `index < 0` to false for a size or a loop's index. JAX makes that test to wrap negative indices around."""
    entry, bound = sts.entry(op.inputs[0]), op.inputs[1].constant
    if op.attributes["comparison_direction"] != "LT" or not isinstance(entry, Sizes) or bound is None or bound.ndim:
        return None
    size = entry.elements.item()
    return sts.g.constant(False) if bound == 0 and (is_natural(size) or size in sts.indices) else None


def _choose(sts: Scope, op: Op) -> Entry | None:
    known = None if op.inputs[0].rank else sts.term(op.inputs[0]).known
    return None if known is None else sts.entry(op.inputs[1 if known else 2])


ON_SIZES.update(
    {name: partial(_follow, rule) for name, rule in _RULES.items()}, clamp=_clamp, compare=_is_negative, select=_choose
)


def forbids_empty_axis(assertion: Op) -> bool:
    """Whether this is JAX's assertion that a size is positive. The file omits it, and takes empty tensors too."""
    test = assertion.inputs[0].produced_by("compare")
    if test is None or test.attributes["comparison_direction"] != "GE" or test.inputs[1].uniform_value != 1:
        return False
    widened = test.inputs[0].produced_by("convert")  # With jax_enable_x64, a size is an int64.
    return (widened or test).inputs[0].produced_by("get_dimension_size") is not None


@built_in("shape_assertion")
def convert_assertion(sts: Scope, op: Op) -> list[Entry]:
    """The file fails at the sizes that the export ruled out."""
    test = op.inputs[0].produced_by("compare")
    is_equality = test is not None and test.attributes["comparison_direction"] == "EQ"
    if forbids_empty_axis(op) or (test and is_equality and sts.sizes(test.inputs[0]) == sts.sizes(test.inputs[1])):
        return []
    if sts.g is sts.main_graph:  # Inside a body, it repeats what an export that is called there asks of its inputs.
        sts.walk.checks.append((sts.value(op.inputs[0]), "the inputs must have sizes that the JAX export allows"))
        if test and is_equality:
            _note_multiple(sts, test)
    return []


def _note_multiple(sts: Scope, test: Op) -> None:
    """After a check that `h % 8 == 0`, the axis has the size `8 * (h // 8)`, as it does in JAX's own formulas."""
    division = test.inputs[0].produced_by("jnp.remainder")
    if division is None or sts.sizes(test.inputs[1]) != [0]:
        return
    (size,), (divisor,) = map(sts.sizes, division.inputs)
    if (
        isinstance(size, Formula)
        and size.atom
        and size.atom.kind == "axis"
        and isinstance(divisor, int)
        and divisor > 0
    ):
        value, axis = size.atom.operands
        sts.restate_axis(value, axis, size // divisor * divisor)
