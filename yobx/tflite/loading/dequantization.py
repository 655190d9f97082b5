"""Turns a quantised model into a float one, for `dequantize=True`. LiteRT can run the result, so `verify` still can.

The rounding goes, and the limits of each quantised range stay. TFLite's converter drops a ReLU whose work those limits
do, and a model that was trained with quantisation relies on them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32
from yobx.tflite.graph import Graph, Model, Op, Quantization, Tensor
from yobx.tflite.schema import tables

#: For each layer, the positions of its input, its weights and its bias.
_LAYERS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
#: The ranges of these ops' results are fixed, and end one step short of the true ones.
_BOUNDED = ("L2_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "LSTM", "SOFTMAX", "TANH")
#: The results of these ops may exceed the range of their operands, even where they have the same scale.
_WIDENING = frozenset({"ADD", "BATCH_MATMUL", "DIV", "MUL", "SUB", "SUM", *_LAYERS})
_READS_LEVELS = frozenset({"BITCAST", "CAST"})


def dequantize(model: Model, graph: Graph) -> Graph:
    """Returns the float form of `graph`. It changes the model's tensors, and the subgraphs that `graph` calls."""
    called = model.called_by(graph.ops)
    graphs = [graph, *(model.graphs[index] for index in called)]
    tensors = [tensor for each in graphs for tensor in each.tensors if tensor.is_quantized]
    if not tensors:
        return graph
    result, *callees = (replace(each, ops=[new for op in each.ops for new in _float_ops(op)]) for each in graphs)
    for index, callee in zip(called, callees, strict=True):
        model.graphs[index] = callee
    for tensor in tensors:
        if tensor.constant is not None and tensor.quantization is not None:
            tensor.constant = _real_numbers(tensor.constant, tensor.quantization)
        tensor.type, tensor.quantization = "FLOAT32", None
    return result


def dequantize_inside(model: Model, graph: Graph) -> Graph:
    """Works as `dequantize` does, except that the inputs and the outputs stay quantised."""
    border = {x: replace(x, name=f"{x.name};levels") for x in (*graph.inputs, *graph.outputs) if x.is_quantized}
    inner = dequantize(model, graph)
    before = [Op("DEQUANTIZE", [border[x]], [x]) for x in graph.inputs if x in border]
    computed = (y for y in dict.fromkeys(graph.outputs) if y not in graph.inputs and y.constant is None)
    after = [Op("QUANTIZE", [y], [border[y]]) for y in computed if y in border]
    inputs, outputs = ([border.get(x, x) for x in tensors] for tensors in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, [*before, *inner.ops, *after])


def _real_numbers(levels: np.ndarray, quantization: Quantization) -> np.ndarray:
    scale, zero_point, size = quantization.scale, quantization.zero_point.astype(FLOAT32), quantization.block_size
    rows = levels.reshape(-1, size) if size else levels
    shape = [] if quantization.is_per_tensor else [-1, *[1] * (rows.ndim - 1 - quantization.axis)]
    return np.asarray((rows.astype(FLOAT32) - zero_point.reshape(shape)) * scale.reshape(shape)).reshape(levels.shape)


def _float_ops(op: Op) -> Iterator[Op]:
    """Yields the op on floats, and then a MAXIMUM and a MINIMUM that clip each result to its quantised range."""
    if not any(tensor.is_quantized for tensor in (*op.operands, *op.outputs)):
        yield op
        return
    if op.type in _READS_LEVELS:
        raise ConversionError(f"{op.type} at {op.path!r} works on the levels themselves, so leave out `dequantize`")
    limited = [tensor for tensor in op.outputs if tensor.is_quantized and _needs_limits(op, tensor)]
    unlimited = {y: Tensor(f"{y.name};unlimited", "FLOAT32", y.shape, y.dynamic_axes) for y in limited}
    inputs = [_as_float_bias(op, position) for position in range(len(op.inputs))]
    new = replace(op, inputs=inputs, outputs=[unlimited.get(y, y) for y in op.outputs], intermediates=[])
    yield replace(new, type="CAST", options=None, version=1) if op.type in ("QUANTIZE", "DEQUANTIZE") else new
    for y, before in unlimited.items():
        low, high = y.real_range
        if op.option("fusedActivationFunction") == tables.ActivationFunctionType.RELU and low <= 0:
            new.options.fusedActivationFunction, low = tables.ActivationFunctionType.NONE, 0.0
        between = replace(before, name=f"{y.name};raised")
        yield Op("MAXIMUM", [before, _scalar(f"{y.name};lowest", low)], [between])
        yield Op("MINIMUM", [between, _scalar(f"{y.name};highest", high)], [y])


def _needs_limits(op: Op, result: Tensor) -> bool:
    if op.type.endswith(_BOUNDED) or op.callees or op.type == "READ_VARIABLE":
        return False
    ranges = {tensor.real_range for tensor in op.operands if tensor.is_quantized}
    return op.type in _WIDENING or ranges != {result.real_range}


def _as_float_bias(op: Op, position: int) -> Tensor | None:
    """Returns the op's input at this position, in float32 if it is an integer bias."""
    tensor: Tensor | None = op.inputs[position]
    if tensor is None or tensor.type not in ("INT32", "INT64") or tensor.constant is None:
        return tensor
    quantization = tensor.quantization if op.type.endswith(("LSTM", "SVDF")) else None
    if op.type in _LAYERS and position == _LAYERS[op.type][2]:
        x, weights = (op.inputs[place] and op.inputs[place].quantization for place in _LAYERS[op.type][:2])
        quantization = x and weights and Quantization(x.scale * weights.scale, np.zeros(weights.scale.shape))
    if quantization is None:
        return tensor
    values = _real_numbers(tensor.constant, quantization)
    return Tensor(f"{tensor.name};{op.path}", "FLOAT32", tensor.shape, constant=values)


def _scalar(name: str, value: float) -> Tensor:
    return Tensor(name, "FLOAT32", constant=np.array(value, FLOAT32))
