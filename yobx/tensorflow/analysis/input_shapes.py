"""Works out the shapes of inputs whose rank is not declared, from how the graph uses them.

Shapes go by an input's position among the inputs of the function's graph.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import NESTING, all_operations, arguments, bodies
from yobx.tensorflow.analysis.shape_probe import rejecting_op

Shapes: TypeAlias = dict[int, tuple[int | None, ...]]

_RANKS = range(7)
#: The size with which an axis is probed. It divides well, so an op that rejects it probably needs one certain size.
_PLAIN_MULTIPLE = 2**6 * 3**2 * 5 * 7
#: The ops that accept every multiple of some number, perhaps after padding.
_DIVIDING = re.compile(r"Reshape|Split|SpaceTo.*|.*ToSpace(ND)?")
#: The names that TensorFlow 1's tutorials and Keras give to scalars: a float's, and a boolean's.
_RATE, _FLAG = re.compile(r"(?i).*keep_?prob.*"), re.compile(r"(?i).*(train|phase).*")
#: The ops that lie between a dropout's rate or its draws, and the op where the two meet.
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "Cast", "Identity"})
_MEETINGS = frozenset({"Add", "AddV2", "GreaterEqual", "Less"})


def required_shapes(graph: tf.Graph, unknown: Mapping[int, str]) -> Shapes:
    """Returns the shape of each input that can have only one rank, and of each that is a rate or a flag.

    `unknown` has the names of the inputs to work out.
    """
    shapes: Shapes = {}
    for position, name in unknown.items():
        x = graph.inputs[position]
        is_named_so = (_FLAG if x.dtype == tf.bool else _RATE).fullmatch(name)
        if (is_named_so or _is_dropout_rate(x)) and _accepts(graph, shapes | {position: ()}):
            shapes[position] = ()
    count = -1
    while count < len(shapes):  # One input's rank may settle another's.
        count = len(shapes)
        for position in unknown.keys() - shapes.keys():
            if len(ranks := _possible_ranks(graph, shapes, position)) == 1:
                shapes[position] = (None,) * ranks[0]
    return _with_sizes(graph, shapes)


def possible_shapes(graph: tf.Graph, positions: list[int], preferred_ranks: Iterable[int]) -> Iterator[Shapes]:
    """Yields shapes that the graph accepts for these inputs: for each preferred rank, those nearest to it."""
    seen = []
    for preferred in preferred_ranks:
        shapes: Shapes = {}
        for position in positions:
            ranks = _possible_ranks(graph, shapes, position)
            shapes[position] = (None,) * min(ranks, key=lambda rank: abs(rank - preferred), default=preferred)
        if shapes not in seen:
            seen.append(shapes)
            yield _with_sizes(graph, shapes)


def _accepts(graph: tf.Graph, shapes: Shapes) -> bool:
    return rejecting_op(graph, shapes) is None


def _possible_ranks(graph: tf.Graph, known: Shapes, position: int) -> list[int]:
    return [rank for rank in _RANKS if _accepts(graph, known | {position: (None,) * rank})]


def _with_sizes(graph: tf.Graph, shapes: Shapes) -> Shapes:
    shapes = dict(shapes)
    for position in shapes:
        for axis in reversed(range(len(shapes[position]))):
            shapes[position] = _with_size(graph, shapes, position, axis)
    return shapes


def _with_size(graph: tf.Graph, shapes: Shapes, position: int, axis: int) -> tuple[int | None, ...]:
    """Returns an input's shape with the size that the graph needs on one axis, if it needs a certain size."""
    shape = shapes[position]

    def sized(size: int) -> Shapes:
        return shapes | {position: (*shape[:axis], size, *shape[axis + 1 :])}

    op = rejecting_op(graph, sized(_PLAIN_MULTIPLE))
    if op is None or _DIVIDING.fullmatch(op.type):
        return shape
    candidates = {1, *(size for x in op.inputs if x.shape.rank for size in x.shape if size)}
    fitting = [size for size in sorted(candidates) if _accepts(graph, sized(size))]
    if op.type in ("Conv", "Conv2D", "Conv3D"):  # A multiple of the filter's channels would make it grouped.
        size = min(fitting, default=None)
    else:  # Where 1 fits beside another size, it only broadcasts.
        size = next((n for n in reversed(fitting) if not _accepts(graph, sized(2 * n))), None)
    return shape if size is None else sized(size)[position]


def _is_dropout_rate(x: tf.Tensor) -> bool:
    """Whether uniform draws are compared with `x` or added to it, as dropout does, in this function or a nested one."""
    if not any(op.type == "RandomUniform" for op in all_operations(x.graph)):
        return False
    waiting, seen = [x], set[tf.Operation]()
    for tensor in waiting:
        for op in set(tensor.consumers()) - seen:
            seen.add(op)
            if op.type in _MEETINGS and any(map(_is_uniform_draw, op.inputs)):
                return True
            if op.type in NESTING:
                positions = [i for i, given in enumerate(arguments(op)) if given is tensor]
                waiting += (body.inputs[i] for body in bodies(op) for i in positions)
            elif op.type in _ARITHMETIC and all(y is tensor or y.shape.rank == 0 for y in op.inputs):
                waiting += op.outputs
    return False


def _is_uniform_draw(tensor: tf.Tensor) -> bool:
    for _ in range(2):  # `tf.random.uniform` scales and shifts its draws.
        if tensor.op.type in _ARITHMETIC:
            tensor = tensor.op.inputs[0]
    return bool(tensor.op.type == "RandomUniform")
