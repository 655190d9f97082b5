"""The bodies of reductions, scatters and sorts, which work on scalars: what they are, and how they run on tensors."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from yobx.builder.dtypes import BOOL
from yobx.lowering.iteration import scan
from yobx.lowering.terms import Term, innermost, product
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.ops.common import ELEMENTWISE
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


def expression_of(y: Tensor, variables: Mapping[Tensor, Hashable]) -> Hashable:
    """Returns how `y` follows from the `variables`, as nested tuples of an op's type and its operands.

    A comparison's type is its direction.
    """

    @cache
    def of(x: Tensor) -> Hashable:
        if x.constant is not None:
            return x.constant.tobytes()
        if x in variables or (op := x.producer) is None or len(op.outputs) > 1 or op.bodies:
            return variables.get(x, x)
        return op.attributes.get("comparison_direction", op.type), *map(of, op.inputs)

    return of(y)


def on_tensors(sts: Scope, body: Block, operands: Sequence[Term]) -> list[Term]:
    """Applies the body to each element. The operands have one shape, and may lie in a loop inside the scope."""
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
    return op.type in ELEMENTWISE and not any(x.rank for x in (*op.inputs, *op.outputs))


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
