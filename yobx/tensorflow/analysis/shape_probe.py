"""Asks TensorFlow's shape functions whether a traced graph would accept inputs of certain shapes.

The ops that the shapes reach are created again in a scratch graph. That stops where a result's shape stays as it was.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import BRANCHES, LOOPS, NESTING, arguments, before_identities, bodies

#: Maps the name of a tensor of one function to its copy in the scratch graph, where more is known of the copy.
_Copies: TypeAlias = dict[str, tf.Tensor]
#: A tensor with at most this many elements may hold sizes, axes or a condition.
_SMALL = 16


class Rejected(Exception):
    """An op does not accept the shapes of its operands."""

    def __init__(self, op: tf.Operation) -> None:
        super().__init__(op.name)
        self.op = op


def rejecting_op(graph: tf.Graph, shapes: Mapping[int, Sequence[int | None]]) -> tf.Operation | None:
    """Returns an op that fails if the graph's inputs at these positions have these shapes, or None."""
    with tf.Graph().as_default():
        inputs = {i: tf.raw_ops.Placeholder(dtype=graph.inputs[i].dtype, shape=shape) for i, shape in shapes.items()}
        try:
            _infer(graph, [inputs.get(position) for position in range(len(graph.inputs))])
        except Rejected as rejection:
            return rejection.op
    return None


def accepts_operands(op: tf.Operation, ranks: Mapping[str, int]) -> bool:
    """Whether the op accepts operands of these ranks, which go by the tensors' names."""
    with tf.Graph().as_default():
        shapes = ((x, [None] * ranks[x.name]) for x in op.inputs if x.name in ranks)
        try:
            _results(op, {x.name: tf.raw_ops.Placeholder(dtype=x.dtype, shape=shape) for x, shape in shapes})
        except Rejected:
            return False
    return True


def _infer(graph: tf.Graph, inputs: Sequence[tf.Tensor | None]) -> _Copies:
    copies = {own.name: x for own, x in zip(graph.inputs, inputs, strict=True) if x is not None}
    for op in graph.get_operations() if copies else ():
        if any(x.name in copies for x in op.inputs):
            results = _nested_results(op, copies) if op.type in NESTING else _results(op, copies)
            for own, y in zip(op.outputs, results, strict=False):
                if y is not None and not own.shape.is_compatible_with(y.shape):
                    raise Rejected(op)
                if y is not None and _tells_more(y, own):
                    y.set_shape(own.shape)
                    copies[own.name] = y
    return copies


def _tells_more(copy: tf.Tensor, own: tf.Tensor) -> bool:
    """Whether the ops that read a tensor can learn something from its copy."""
    is_opaque = own.dtype == tf.variant or own.op.type == "Squeeze"
    return is_opaque or _may_hold_sizes(copy) or not own.shape.is_subtype_of(copy.shape)


def _results(op: tf.Operation, copies: _Copies) -> Sequence[tf.Tensor]:
    if any(bodies(op)):
        return ()
    inputs = [copies[x.name] if x.name in copies else _stand_in(x) for x in op.inputs]
    if op.type == "Assert" and tf.get_static_value(inputs[0]) == False:  # noqa: E712  (It may be None, or an array.)
        raise Rejected(op)
    try:
        return tf.compat.v1.get_default_graph().create_op(op.type, inputs, attrs=dict(op.node_def.attr)).outputs
    except ValueError:
        raise Rejected(op) from None


def _nested_results(op: tf.Operation, copies: _Copies) -> Sequence[tf.Tensor | None]:
    """Follows the shapes into a call, into the first iteration of a loop, or into each side of a branch."""
    graphs, inputs = list(bodies(op)), [copies.get(x.name) for x in arguments(op)]
    if op.type in LOOPS:
        condition, body = graphs
        _require_scalar(op, condition.outputs[0], _infer(condition, inputs))
        updated = _infer(body, inputs)
        _require_scalar(op, condition.outputs[0], _infer(condition, [updated.get(y.name) for y in body.outputs]))
        return ()
    if op.type in BRANCHES:
        _require_scalar(op, op.inputs[0], copies)
        selector = copies.get(op.inputs[0].name)
        if op.type.endswith("If") and selector is not None and (is_true := tf.get_static_value(selector)) is not None:
            graphs = graphs[:1] if is_true else graphs[1:]
    sides, rejections = [], []
    for graph in graphs:
        try:
            inner = _infer(graph, inputs)
            sides.append([inner[y.name] if y.name in inner else _stand_in(y) for y in graph.outputs])
        except Rejected as rejection:
            rejections.append(rejection)
    if not sides:
        raise rejections[0]
    return [reduce(_either, results) for results in zip(*sides, strict=True)]


def _require_scalar(op: tf.Operation, condition: tf.Tensor, copies: _Copies) -> None:
    """Rejects a condition that has axes. `tf.cond` and `tf.while_loop` squeeze one of unknown rank to a scalar."""
    while (condition := before_identities(condition)).op.type == "Squeeze":
        condition = condition.op.inputs[0]
        if condition.name in copies and copies[condition.name].shape.rank:
            raise Rejected(op)


def _either(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Placeholder(dtype=first.dtype, shape=first.shape.most_specific_compatible_shape(second.shape))


def _stand_in(tensor: tf.Tensor) -> tf.Tensor:
    value = tf.get_static_value(tensor) if _may_hold_sizes(tensor) else None
    if value is not None:
        return tf.constant(value, tensor.dtype)
    return tf.raw_ops.Placeholder(dtype=tensor.dtype, shape=tensor.shape)


def _may_hold_sizes(tensor: tf.Tensor) -> bool:
    count = tensor.shape.num_elements()
    return tensor.dtype in (tf.int32, tf.int64, tf.bool) and count is not None and count <= _SMALL
