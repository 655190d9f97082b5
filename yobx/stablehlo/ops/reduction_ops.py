"""Reductions."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import formula


@formula("reduce")
def convert_reduce(op: Op, x: Term, start: Term) -> Term:
    body, axes = [each.type for each in op.bodies[0].ops], x.constant(op.attributes["dimensions"], "int64")
    if body == ["add"] and start.known == 0:
        return call(reductions.reduce_sum, x, axes, False)
    raise ConversionError("its body is not a sum")
