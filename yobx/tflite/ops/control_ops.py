"""Loops, branches, calls and variables. The variables' values pass through loops and branches like any others."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.protocol import Shape
from yobx.lowering.control_flow import LoopBody, join_branches
from yobx.lowering.terms import Term
from yobx.tflite.graph import Graph, Op
from yobx.tflite.loading.state import resource_key
from yobx.tflite.ops.common import Builder
from yobx.tflite.registry import built_in
from yobx.tflite.translation.scope import GraphScope, Handle

_Variables = dict[Hashable, str]


def _callees(sts: GraphScope, op: Op) -> list[Graph]:
    return [sts.context.model.graphs[index] for index in op.callees]


def _operands(sts: GraphScope, op: Op) -> list[Any]:
    return [sts.value_of(tensor) for tensor in op.operands]


@built_in("STABLEHLO_COMPOSITE")
def convert_composite(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[Any]:
    """LiteRT runs a composite's decomposition. The passes find a normalisation or the like in its arithmetic."""
    return sts.context.call(g, _callees(sts, op)[0], _operands(sts, op), sts.variables)


@built_in("CALL_ONCE")
def convert_call_once(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> None:
    """`loading.state` has put this op before those that set the state, so it leaves only the constants in effect."""
    if op.callees[0] not in sts.context.initialized:
        sts.context.initialized.add(op.callees[0])
        sts.context.call(g, _callees(sts, op)[0], [], sts.variables)


@built_in("VAR_HANDLE", "HASHTABLE")
def convert_handle(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> Handle:
    return Handle(resource_key(op))


@built_in("ASSIGN_VARIABLE")
def convert_assignment(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> None:
    sts.variables[sts.handle_of(op.inputs[0]).key] = sts.value_of(op.inputs[1])


@built_in("READ_VARIABLE")
def convert_read(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    """The kernel never resizes a result that has axes. It fills the stored shape with the variable's first elements."""
    key, result = sts.handle_of(op.inputs[0]).key, op.outputs[0]
    if key not in sts.variables:
        raise ConversionError("it reads a variable that has no value yet")
    value, shape = Term(g, sts.variables[key]), result.array_shape
    if not result.shape or g.get_shape(value.name) == shape:
        return value.name
    if result.dynamic_axes:
        g.warn(f"LiteRT reads a variable of dynamic size as {list(result.shape)}, whatever it holds. So does the file.")
    return value.flat()[: math.prod(shape)].reshape(*shape).name


@built_in("IF")
def convert_if(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[Any]:
    condition, *arguments = _operands(sts, op)
    return _choose(g, sts, [g.op.Reshape(condition, [])], _callees(sts, op), arguments, sts.variables)


@built_in("STABLEHLO_CASE")
def convert_case(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[Any]:
    """An index that is out of range picks the last branch."""
    (index, *arguments), branches = _operands(sts, op), _callees(sts, op)
    conditions = [g.op.Equal(g.op.Reshape(index, []), number) for number in range(len(branches) - 1)]
    return _choose(g, sts, conditions, branches, arguments, sts.variables)


def _choose(
    g: Builder,
    sts: GraphScope,
    conditions: list[str],
    branches: list[Graph],
    arguments: list[Any],
    variables: _Variables,
) -> list[Any]:
    """Converts the first branch whose condition holds, or else the last one."""
    known = g.get_constant(conditions[0]) if conditions else True
    if known is not None and known:
        return sts.context.call(g, branches[0], arguments, variables)
    if known is not None:
        return _choose(g, sts, conditions[1:], branches[1:], arguments, variables)
    then, otherwise, in_then, in_otherwise = g.make_subgraph(), g.make_subgraph(), dict(variables), dict(variables)
    first = sts.context.call(then, branches[0], arguments, in_then)
    second = _choose(otherwise, sts, conditions[1:], branches[1:], arguments, in_otherwise)
    pairs = [*zip(first, second, strict=True), *((in_then[key], in_otherwise[key]) for key in variables)]
    if not all(one == other or (isinstance(one, str) and isinstance(other, str)) for one, other in pairs):
        raise ConversionError("its branches return different handles")
    joined = join_branches(g, conditions[0], then, otherwise, pairs)
    variables.update(zip(list(variables), (joined[pair] for pair in pairs[len(first) :]), strict=True))
    return [joined[pair] for pair in pairs[: len(first)]]


@built_in("WHILE", "STABLEHLO_WHILE")
def convert_while(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[Any]:
    """The body is first converted on the assumption that it changes no value and no size.

    If it does change one, yobx drops that assumption and converts the body again. What survives holds by induction.
    """
    (condition, body), arguments = _callees(sts, op), _operands(sts, op)
    first = _test(g, sts, condition, arguments, sts.variables)
    if (known := g.get_constant(first)) is not None and not known:
        return arguments
    keys, initial = list(sts.variables), [*arguments, *sts.variables.values()]
    # For each value that changes, a shape that fits every iteration. An inner loop is converted each time that its
    # outer loop is, so it starts from what it has found before. Otherwise the time would double with each level.
    earlier = sts.context.loop_shapes.get(op, {}).items()
    shapes = {i: _common_shape(shape, g.get_shape(initial[i])) for i, shape in earlier if i < len(initial)}
    refusals = sts.context.refusals.count
    while True:
        loop = LoopBody(g)
        before = [loop.carry(x, shapes[i]) if i in shapes else x for i, x in enumerate(initial)]
        variables = dict(zip(keys, before[len(arguments) :], strict=True))
        results = sts.context.call(loop.g, body, before[: len(arguments)], variables)
        later = _test(loop.g, sts, condition, results, variables)
        after = [*results, *(variables[key] for key in keys)]
        changing = [i for i, (x, y) in enumerate(zip(before, after, strict=True)) if x != y or i in shapes]
        if not all(isinstance(values[i], str) for values in (before, after) for i in changing):
            raise ConversionError("its body changes a handle")
        found = {i: _common_shape(shapes.get(i, g.get_shape(initial[i])), loop.g.get_shape(after[i])) for i in changing}
        if found == shapes:
            break
        shapes = sts.context.loop_shapes[op] = found
        sts.context.refusals.keep_first(refusals)
    final = dict(zip(shapes, loop.close(None, (first, later), [after[i] for i in shapes]), strict=True))
    for i, value in final.items():
        g.annotate(value, shape=shapes[i])
    values = [final.get(i, x) for i, x in enumerate(initial)]
    sts.variables.update(zip(keys, values[len(arguments) :], strict=True))
    return values[: len(arguments)]


def _test(g: Builder, sts: GraphScope, condition: Graph, arguments: Sequence[Any], variables: _Variables) -> str:
    return g.op.Reshape(sts.context.call(g, condition, arguments, variables)[0], [])


def _common_shape(one: Shape | None, other: Shape | None) -> Shape | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))
