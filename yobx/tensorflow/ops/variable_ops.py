"""Ops that read a variable or assign to it. An assignment only changes which value later reads get."""

from __future__ import annotations

import tensorflow as tf

from yobx.lowering.gather_scatter import gather_nd
from yobx.tensorflow.ops.common import Builder, State, operands
from yobx.tensorflow.ops.scatter_ops import assign_to_slice, scatter
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype


@built_in("ReadVariableOp")
def convert_read(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return sts.read(g, op.inputs[0], op.outputs[0].dtype)


@built_in("ResourceGatherNd")
def convert_gather_nd(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return gather_nd(g, sts.read(g, op.inputs[0], op.get_attr("dtype")), sts[op.inputs[1].name])


@built_in("VariableShape")
def convert_shape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    resource, dtype = sts.resource(op.inputs[0]), numpy_dtype(op.get_attr("out_type"))
    if resource in sts.variables:
        return g.op.Cast(g.op.Shape(sts.variables[resource]), to=dtype)
    with tf.init_scope():
        return g.constant(tf.raw_ops.VariableShape(input=resource.handle).numpy(), dtype)


@built_in("AssignVariableOp")
def convert_assign(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> None:
    sts.assign(op.inputs[0], sts[op.inputs[1].name])


@built_in("AssignAddVariableOp", "AssignSubVariableOp")
def convert_assign_sum(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> None:
    handle, change = op.inputs
    op_type = "Add" if op.type == "AssignAddVariableOp" else "Sub"
    sts.assign(handle, g.make_node(op_type, [sts.read(g, handle, change.dtype), sts[change.name]]))


@built_in(*(f"ResourceScatter{kind}" for kind in ("Update", "Add", "Sub", "Mul", "Min", "Max")))
@built_in(*(f"ResourceScatterNd{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")))
def convert_scatter(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> None:
    _, indices, updates = operands(sts, op)
    indices = indices if "Nd" in op.type else g.op.Unsqueeze(indices, [-1])
    sts.assign(op.inputs[0], scatter(g, op, sts.read(g, op.inputs[0], op.inputs[2].dtype), indices, updates))


@built_in("ResourceStridedSliceAssign")
def convert_assign_to_slice(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> None:
    x = sts.read(g, op.inputs[0], op.get_attr("T"))
    sts.assign(op.inputs[0], assign_to_slice(g, sts, op, x))
