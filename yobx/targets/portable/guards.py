"""The `unguarding` pass removes the tests whose outcome is the same for all inputs that are finite and not empty.

    Where(IsNaN(Conv(x)), a, b)                          becomes   b
    Max(Shape(x), 1)                                     becomes   Shape(x)
    Reshape(x, Concat(batch, 4, 8 * height * width))     becomes   Reshape(x, [0, 4, -1])

A test that the source itself makes on an input stays, as in `tf.where(tf.math.is_nan(x), 0, x)`: such a model is meant
to be fed missing values.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property, partial

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.passes.runner import Pass, TargetPasses
from yobx.targets.portable.finite_values import FiniteValues
from yobx.targets.portable.ordinary_inputs import Bounds, OrdinaryInputs
from yobx.targets.target import Target

#: Every framework has one of these words in the names of its ops for missing values.
_ABOUT_MISSING_VALUES = re.compile("nan|inf|finite", re.IGNORECASE)


def remove_guards(g: GraphBuilder, in_int8: bool = False) -> None:
    editor.sweep(g, _GuardRemover(g, in_int8).rule)


def for_int8(target: Target) -> Target:
    """Returns a target without the guards for NaN and infinity, which integers lack. Those for empty inputs stay."""

    def workarounds(opset: int) -> TargetPasses:
        passes, unguarding = target.workarounds(opset), Pass("unguarding", partial(remove_guards, in_int8=True))
        return replace(passes, before_optimization=[*passes.before_optimization, unguarding])

    return replace(target, workarounds=workarounds)


class _GuardRemover:
    def __init__(self, main: GraphBuilder, in_int8: bool) -> None:
        self._main, self._in_int8, self._known = main, in_int8, OrdinaryInputs(main, may_be_empty=in_int8)

    def rule(self, g: GraphBuilder, node: Node) -> str | None:
        self._known.learn(g, node)
        if len(node.results) > 1 or not node.operands or node.bodies:
            return None
        (result,) = node.results
        if node.kind in ("IsInf", "IsNaN") and self._cannot_be_set_off(node):
            self._known.assume(result, Bounds(0, 0))
        elif node.kind == "Equal" and len(set(node.operands)) == 1 and self._cannot_be_set_off(node):
            self._known.assume(result, Bounds(1, 1))  # This too is a test for NaN.
        bounds = self._known.bounds(result)
        replacement = self._uniform_result(g, node) or self._chosen_operand(g, node) or self._plain_reshape(g, node)
        if replacement is not None and replacement not in node.operands and not editor.fact(g, replacement).is_constant:
            self._known.assume(replacement, bounds)
        return replacement

    def _cannot_be_set_off(self, test: Node) -> bool:
        x, source_op = test.operands[0], test.origin.op_type if test.origin else ""
        is_sources_own = test.kind == "Equal" or _ABOUT_MISSING_VALUES.search(source_op)
        return x in self._finite and not (is_sources_own and x in self._near_inputs)

    @cached_property
    def _finite(self) -> FiniteValues:
        return FiniteValues(self._main, self._in_int8)

    @cached_property
    def _near_inputs(self) -> set[str]:
        """The values in which each element stems from single elements of the inputs."""
        near, kinds = set(editor.inputs(self._main)), ELEMENTWISE | REARRANGING | {"Concat", "Identity"}
        for _, node in editor.walk(self._main):
            if node.kind in kinds and not near.isdisjoint(node.operands):
                near.update(node.results)
        return near

    def _uniform_result(self, g: GraphBuilder, node: Node) -> str | None:
        """Returns a filled tensor in place of a result whose elements all have one known value."""
        result = editor.fact(g, node.results[0])
        value = self._known.bounds(result.name).only_value
        if value is None or result.is_constant or node.kind == "Expand":
            return None
        if result.size is not None:
            return g.op.Expand(g.constant(value, result.dtype), g.constant(result.shape, "int64"))
        alike = (x for x in node.operands if x and (node.kind.startswith("Is") or _has_shape_of(g, x, result.name)))
        like = next(alike, None)
        return like and g.op.Expand(g.constant(value, result.dtype), g.op.Shape(like))

    def _chosen_operand(self, g: GraphBuilder, node: Node) -> str | None:
        """Returns the operand that a node always passes on."""
        operands = node.operands
        if node.kind == "Pad" and self._known.bounds(operands[1]).only_value == 0:
            return operands[0]
        if node.kind == "Where" and (condition := self._known.bounds(operands[0]).only_value) is not None:
            chosen = [operands[1 if condition else 2]]
        elif node.kind in ("And", "Max", "Min", "Or") and len(operands) == 2:
            a, b = map(self._known.bounds, operands)
            are_chosen = (
                (a.low >= b.high, b.low >= a.high) if node.kind in ("Max", "Or") else (a.high <= b.low, b.high <= a.low)
            )
            chosen = [x for x, is_chosen in zip(operands, are_chosen, strict=True) if is_chosen]
        else:
            return None
        return next((x for x in chosen if _has_shape_of(g, x, node.results[0])), None)

    def _plain_reshape(self, g: GraphBuilder, node: Node) -> str | None:
        """A tensor with elements has no size 0, so it needs no `allowzero`, and -1 may stand beside a copied size."""
        if node.kind != "Reshape" or not self._known.has_elements(x := node.operands[0]):
            return None
        shape, result = node.operands[1], editor.fact(g, node.results[0])
        if result.shape is not None and not editor.fact(g, shape).is_constant and result.symbolic is None:
            before = g.get_shape(x) or ()
            target = [
                n if isinstance(n, int) else 0 if before[i : i + 1] == (n,) else -1 for i, n in enumerate(result.shape)
            ]
            if target.count(-1) <= 1:
                return g.op.Reshape(x, target)
        return g.op.Reshape(x, shape) if node.settings.get("allowzero") else None


def _has_shape_of(g: GraphBuilder, x: str, other: str) -> bool:
    return g.get_shape(x) is not None and g.get_shape(x) == g.get_shape(other)
