"""Gives each value of a graph a tensor of its own, and finds the tensors that are read before they have a value."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from yobx.builder.value_table import Names
from yobx.tflite.graph import Graph, Op, Tensor
from yobx.tflite.schema import DTYPES


def assign_once(graph: Graph, names: Names, defects: dict[Tensor, Exception]) -> dict[Tensor, Tensor]:
    """Rewrites the graph so that no tensor is written twice. Returns the last version of each that was.

    LiteRT lets an op overwrite a tensor. What cannot be mended goes into `defects`.
    """
    written, latest = set[Tensor](), dict[Tensor, Tensor]()
    for tensor in graph.inputs:
        if tensor in written:
            defects[tensor] = ValueError(f"a graph lists the input {tensor.name!r} twice")
        tensor.constant = None
        written.add(tensor)

    def read(tensor: Tensor) -> Tensor:
        if tensor.constant is None and not tensor.is_variable and tensor not in written and tensor not in defects:
            if 0 in tensor.shape and tensor.type in DTYPES:  # A tensor without elements needs no writer.
                tensor.constant = np.zeros(tensor.array_shape, tensor.dtype)
            else:
                defects[tensor] = ValueError(f"nothing computes the tensor {tensor.name!r} before it is read")
        return latest.get(tensor, tensor)

    def write(tensor: Tensor) -> Tensor:
        if tensor.constant is not None or tensor.is_variable:
            defects[tensor] = ValueError(f"an op overwrites the stored tensor {tensor.name!r}")
        elif tensor in written and tensor not in defects:
            latest[tensor] = replace(tensor, name=names.unique(tensor.name))
        written.add(tensor)
        return latest.get(tensor, tensor)

    for op in graph.ops:
        if _has_stale_shape(op, written):
            del op.inputs[1]
        op.inputs = [None if tensor is None else read(tensor) for tensor in op.inputs]
        op.outputs = [*map(write, op.outputs)]
    graph.outputs = [*map(read, graph.outputs)]
    return latest


def _has_stale_shape(op: Op, written: set[Tensor]) -> bool:
    """Whether a RESHAPE has a second input without contents, as old converters wrote. Its options have the shape."""
    shape = op.inputs[1] if op.type == "RESHAPE" and len(op.inputs) == 2 else None
    return shape is not None and shape.constant is None and shape not in written and len(shape.shape) != 1
