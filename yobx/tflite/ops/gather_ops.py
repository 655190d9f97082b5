"""Ops that read elements at computed indices. Of a quantised table, they dequantise only what they read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from yobx.builder.dtypes import FLOAT32, is_float
from yobx.lowering import arrays
from yobx.lowering.gather_scatter import gather_nd
from yobx.lowering.segments import count_segments, ravel, reduce_segments
from yobx.lowering.terms import Term, call, where
from yobx.tflite.graph import Op, Quantization, Tensor
from yobx.tflite.ops.common import Builder, copying, formula
from yobx.tflite.registry import built_in
from yobx.tflite.schema import tables
from yobx.tflite.translation.quantization import dequantized
from yobx.tflite.translation.scope import GraphScope


@built_in("GATHER")
def convert_gather(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    (table, indices), axis = op.inputs, op.option("axis")
    axis -= axis < 0 and table.is_complex
    if batch_dims := op.option("batchDims"):
        return arrays.gather(g, sts.value_of(table), sts.value_of(indices), axis, batch_dims)
    return _take(g, sts, table, Term(g, sts.value_of(indices)), axis).name


@built_in("EMBEDDING_LOOKUP")
def convert_embedding_lookup(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    indices, table, dtype = Term(g, sts.value_of(op.inputs[0])), op.inputs[1], op.outputs[0].dtype
    if table.quantization is None or not table.is_quantized or not is_float(dtype):
        return _take(g, sts, table, indices, 0).name
    # The kernel ignores zero points, and reads uint8 as int8, which is how old files store symmetric weights.
    symmetric = replace(table.quantization, zero_point=np.zeros_like(table.quantization.zero_point))
    levels = Term(g, sts.value_of(table)).take(indices).cast(np.int8)
    return _real_rows(levels, table.shape, symmetric, indices, 0).cast(dtype).name


def _take(g: Builder, sts: GraphScope, table: Tensor, indices: Term, axis: int) -> Term:
    """If the table is a dequantised constant, this gathers its levels, since runtimes dequantise it on every run."""
    producer = sts.producers.get(table)
    source = producer.inputs[0] if producer is not None and producer.type == "DEQUANTIZE" else None
    if source is not None and source.constant is not None and source.quantization is not None and source.is_quantized:
        rank = len(source.shape)
        if not (source.quantization.block_size and axis in (-1, rank - 1)):  # That would tear blocks apart.
            rows = call(arrays.gather, Term(g, sts.value_of(source)), indices, axis, 0)
            return _real_rows(rows, source.shape, source.quantization, indices, axis % rank).cast(table.dtype)
    return call(arrays.gather, Term(g, sts.value_of(table)), indices, axis, 0)


def _real_rows(rows: Term, shape: tuple[int, ...], quantization: Quantization, indices: Term, axis: int) -> Term:
    """Dequantises the `rows` that `indices` took along `axis` from a table of this shape."""
    if quantization.is_per_tensor:
        return dequantized(rows, quantization)
    if size := quantization.block_size:
        levels, layout = rows.reshape(*rows.sizes[:-1], shape[-1] // size, size), [*shape[:-1], -1, 1]
    elif quantization.axis == axis:
        levels, layout = rows, [count if i == axis else 1 for i, count in enumerate(shape)]
    else:
        moved = quantization.axis + (indices.rank - 1 if quantization.axis > axis else 0)
        return dequantized(rows, replace(quantization, axis=moved))

    def for_rows(parameter: np.ndarray) -> Term:
        return call(arrays.gather, rows.constant(parameter.reshape(layout), FLOAT32), indices, axis, 0)

    numbers = levels.float32()
    if quantization.zero_point.any():
        numbers = numbers - for_rows(quantization.zero_point)
    numbers = numbers * for_rows(quantization.scale)
    return numbers.reshape(*rows.sizes) if size else numbers


@copying("GATHER_ND")
def convert_gather_nd(op: Op, x: Term, indices: Term) -> Term:
    return call(gather_nd, x, indices)


@formula("EMBEDDING_LOOKUP_SPARSE")
def convert_sparse_lookup(op: Op, ids: Term, indices: Term, dense_shape: Term, weights: Term, table: Term) -> Term:
    """Combines the weighted rows of the ids whose `indices` differ only in their last coordinate."""
    shape = dense_shape.int64()[:-1]
    bags, count, per_row = ravel(indices[:, :-1], shape), shape.prod(), (..., *[None] * (table.rank - 1))
    result = reduce_segments(table.take(ids) * weights[per_row], bags, count)
    if (combiner := op.option("combiner")) != tables.CombinerType.SUM:
        is_mean = combiner == tables.CombinerType.MEAN
        totals = reduce_segments(weights if is_mean else weights * weights, bags, count)
        result = result / where(count_segments(bags, count) > 0, totals if is_mean else totals.sqrt(), 1)[per_row]
    return result.reshape(shape, *table.sizes[1:])
