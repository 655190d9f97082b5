"""Runs the ops of a graph one at a time, and keeps what each further run would otherwise work out again."""

from __future__ import annotations

from functools import cached_property, partial

import tensorflow as tf

from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.tensorflow.analysis.planner import Plan, Planner
from yobx.tensorflow.analysis.seeds import SPLIT_AMONG_THREADS, on_one_thread
from yobx.tensorflow.internals import eager_kernel
from yobx.tensorflow.tracing.channels_first import is_channels_first, run_channels_last
from yobx.tensorflow.tracing.fixed_draws import Kernel

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


class PreparedGraph:
    def __init__(self, graph: tf.Graph) -> None:
        self._graph = graph
        self._kernels: dict[tf.Operation, Kernel] = {}

    @cached_property
    def plan(self) -> Plan:
        return Planner((), matches=False).plan(self._graph, range(len(self._graph.outputs)))

    def run(self, op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """Runs an op of the graph, or of a function inside it, on eager tensors."""
        if op not in self._kernels:
            self._kernels[op] = _kernel(op)
        return self._kernels[op](inputs)


def _kernel(op: tf.Operation) -> Kernel:
    if op.type == "Const":
        if (op.outputs[0].shape.num_elements() or 0) > SMALL_CONSTANT_SIZE:  # A kept copy would double the weights.
            return lambda inputs: [_constant(op)]
        value = _constant(op)
        return lambda inputs: [value]
    if op.type in SPLIT_AMONG_THREADS:
        return partial(_run_on_one_thread, op)
    run = partial(run_channels_last, op) if is_channels_first(op) else eager_kernel(op)
    is_valid_convolution = op.type in _CONVOLUTIONS and op.get_attr("padding") == b"VALID"
    return partial(_run_valid_convolution, run) if is_valid_convolution else run


def _constant(op: tf.Operation) -> tf.Tensor:
    return tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)


def _run_on_one_thread(op: tf.Operation, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    inputs = {arg.name: x for arg, x in zip(op.op_def.input_arg, tensors, strict=True)}
    settings = {"output_dtype": op.outputs[0].dtype} if op.type == "StatelessMultinomial" else {}
    return [on_one_thread(partial(getattr(tf.raw_ops, op.type), **inputs, **settings))]


def _run_valid_convolution(run: Kernel, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Gives an empty result where the window does not fit. oneDNN gives garbage in the input's shape instead."""
    (result,) = run(inputs)
    has_no_room = result.shape == inputs[0].shape and max(inputs[1].shape[:-2]) > 1
    return [result[:, :0, :0] if has_no_room else result]
