"""Recognises the scalar bodies of reductions, scatters and sorts, and applies them to whole tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from yobx.builder.dtypes import BOOL
from yobx.lowering.iteration import scan
from yobx.lowering.terms import Term, innermost, product
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.ops.common import ELEMENTWISE
from yobx.stablehlo.registry import COMPLEX
from yobx.stablehlo.translation.scope import Scope

_ON_NUMBERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_ON_BOOLEANS = {
    **dict.fromkeys(("or", "add", "maximum"), "any"),
    **dict.fromkeys(("and", "multiply", "minimum"), "all"),
}


def reduction_of(body: Block, position: int = 0) -> str | None:
    """Returns "add", "mul", "max", "min", "all" or "any" if that is how the body combines the operand at `position`."""
    y, pair = body.outputs[position], body.inputs[position :: len(body.outputs)]
    if y.producer is None or {*y.producer.inputs} != {*pair} or (y.is_complex and y.producer.type != "add"):
        return None
    return (_ON_BOOLEANS if y.dtype == BOOL else _ON_NUMBERS).get(y.producer.type)


def expression_of(body: Block, y: Tensor, variables: Mapping[Tensor, object]) -> object:
    """Returns how `y` follows from the `variables`, as nested tuples of an op's type and its operands.

    A comparison's type is its direction, after "total " for a total order.
    """
    found = dict(variables)

    def of(x: Tensor) -> object:
        return found.get(x, x) if x.constant is None else (x.dtype, x.constant.tobytes())

    for op in body.ops:
        if op.type == "compare":
            order = "total " if op.attributes.get("compare_type") == "TOTALORDER" else ""
            found[op.outputs[0]] = order + op.attributes["comparison_direction"], *map(of, op.inputs)
        elif len(op.outputs) == 1 and not op.attributes and not op.bodies:
            is_cast = op.type.endswith("convert")
            found[op.outputs[0]] = op.type, *map(of, op.inputs), *[op.outputs[0].dtype] * is_cast
    return of(y)


def on_tensors(sts: Scope, body: Block, operands: Sequence[Term]) -> list[Term]:
    """Applies a body on scalars to each element of the operands, which have one shape and may lie in an inner loop."""
    deepest = innermost(operands)
    operands = [Term(deepest.g, x.name, deepest.depth) for x in operands]
    sizes = operands[0].sizes[: operands[0].rank - body.inputs[0].is_complex]
    if all(map(_is_elementwise, body.ops)):
        return [Term(y.g, y.name, deepest.depth) for y in _widened(sts.inside(deepest.g), body, operands, len(sizes))]

    def step(row: list[Term]) -> tuple[list[Term], list[Term]]:
        return [], sts.inside(row[0].g).run(body, row).terms(body.outputs)

    _, results = scan([x.reshape(product(sizes), *x.sizes[len(sizes) :]) for x in operands], [], step)
    return [y.reshape(*sizes, *[2] * like.is_complex) for y, like in zip(results, body.outputs, strict=True)]


def _is_elementwise(op: Op) -> bool:
    tensors = *op.inputs, *op.outputs
    has_converter = op.type in COMPLEX or not any(x.is_complex for x in tensors)
    return op.type in ELEMENTWISE and has_converter and not any(x.rank for x in tensors)


def _widened(sts: Scope, body: Block, operands: Sequence[Term], rank: int) -> list[Term]:
    """Converts a copy of the body in which each tensor has `rank` axes."""
    shape = sts.shape_of(operands[0])[:rank]

    @cache
    def wide(x: Tensor) -> Tensor:
        return Tensor(x.name, x.dtype, (None,) * rank, x.native)

    for x in body.free_tensors():
        scalar = sts.term(x)
        sts.bind(wide(x), scalar.expand(sts.vector([*shape, 2])) if x.is_complex else sts.broadcast(scalar, shape))
    ops = [replace(op, inputs=[*map(wide, op.inputs)], outputs=[*map(wide, op.outputs)]) for op in body.ops]
    copy = Block([*map(wide, body.inputs)], ops, [*map(wide, body.outputs)])
    return sts.run(copy, operands).terms(copy.outputs)
