"""Writes a graph, and the subgraphs that it calls, as a TFLite file of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import flatbuffers
import numpy as np

from yobx.builder.dtypes import as_bytes
from yobx.tflite.graph import Graph, Model, Op, Quantization, Tensor
from yobx.tflite.schema import OP_CODES, PACKED_BITS, TYPE_CODES, tables

#: The largest number that the old, one-byte field for an operator's code holds.
_LAST_OLD_CODE = 127


def serialize(model: Model, graph: Graph, changed: Mapping[Tensor, np.ndarray] | None = None) -> bytes:
    """Returns a file whose first subgraph is `graph`. `changed` has other contents for some of the constants.

    The subgraphs of `model` keep their indices, so `graph` must not call the model's first.
    """
    writer, called = _Writer(changed or {}), set(model.called_by(graph.ops))
    others = [model.graphs[i] if i in called else Graph([], [], []) for i in range(1, max(called, default=0) + 1)]
    subgraphs = [writer.subgraph(each) for each in (graph, *others)]
    root = tables.ModelT(version=3, operatorCodes=writer.codes, subgraphs=subgraphs, buffers=writer.buffers)
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _Writer:
    def __init__(self, changed: Mapping[Tensor, np.ndarray]) -> None:
        self._changed = changed
        self.buffers = [tables.BufferT()]
        #: Tensors that share an array share a buffer. Holding the array keeps its id from being reused.
        self._buffer_indices: dict[tuple[int, str], tuple[int, np.ndarray]] = {}
        self._code_indices: dict[tuple[str, bool, int], int] = {}

    @property
    def codes(self) -> list[Any]:
        codes = []
        for op_type, is_custom, version in self._code_indices:
            number = OP_CODES["CUSTOM" if is_custom else op_type]
            codes.append(
                tables.OperatorCodeT(min(number, _LAST_OLD_CODE), op_type if is_custom else None, version, number)
            )
        return codes

    def subgraph(self, graph: Graph) -> Any:
        indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
        tensors = [self._tensor(tensor) for tensor in indices]
        for tensor, index in indices.items():
            if (quantization := tensor.quantization) is not None and quantization.block_size:
                tensors[index].quantization = self._in_blocks(tensor, quantization, tensors)

        def listed(items: Sequence[Tensor | None]) -> np.ndarray:
            return np.array([-1 if tensor is None else indices[tensor] for tensor in items], np.int32)

        operators = [self._operator(op) for op in graph.ops]
        for operator, op in zip(operators, graph.ops, strict=True):
            operator.inputs, operator.outputs = listed(op.inputs), listed(op.outputs)
            operator.intermediates = listed(op.intermediates) if op.intermediates else None
        return tables.SubGraphT(tensors, listed(graph.inputs), listed(graph.outputs), operators)

    def _tensor(self, tensor: Tensor) -> Any:
        stored = tables.TensorT(np.array(tensor.shape, np.int32), TYPE_CODES[tensor.type], name=tensor.name)
        stored.isVariable = tensor.is_variable
        if tensor.dynamic_axes:
            signature = [-1 if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
            stored.shapeSignature = np.array(signature, np.int32)
        if (quantization := tensor.quantization) is not None:
            stored.quantization = tables.QuantizationParametersT(
                scale=quantization.scale,
                zeroPoint=np.array(quantization.zero_point),
                quantizedDimension=quantization.axis,
            )
        if tensor.constant is not None:
            values = self._changed.get(tensor, tensor.constant)
            if (key := (id(values), tensor.type)) not in self._buffer_indices:
                self._buffer_indices[key] = len(self.buffers), values
                self.buffers.append(tables.BufferT(_encoded(tensor, values)))
            stored.buffer = self._buffer_indices[key][0]
        return stored

    def _in_blocks(self, tensor: Tensor, quantization: Quantization, tensors: list[Any]) -> Any:
        """The scales and the zero points of blocks are tensors of their own, which this appends to `tensors`."""

        def added(type_name: str, values: np.ndarray) -> int:
            constant = values.reshape(*tensor.shape[:-1], -1).astype(type_name.lower())
            tensors.append(
                self._tensor(Tensor(f"{tensor.name} {type_name}", type_name, constant.shape, constant=constant))
            )
            return len(tensors) - 1

        zero_points = added("INT32", quantization.zero_point) if quantization.zero_point.any() else -1
        details = tables.BlockwiseQuantizationT(
            added("FLOAT16", quantization.scale), zero_points, quantization.block_size
        )
        kind = tables.QuantizationDetails.BlockwiseQuantization
        return tables.QuantizationParametersT(detailsType=kind, details=details)

    def _operator(self, op: Op) -> Any:
        key = op.type, op.custom_options is not None, op.version
        operator = tables.OperatorT(self._code_indices.setdefault(key, len(self._code_indices)))
        if op.custom_options:
            operator.customOptions = np.frombuffer(op.custom_options, np.uint8)
        name = type(op.options).__name__.removesuffix("T")
        if hasattr(tables.BuiltinOptions, name):
            operator.builtinOptionsType, operator.builtinOptions = getattr(tables.BuiltinOptions, name), op.options
        elif hasattr(tables.BuiltinOptions2, name):
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(tables.BuiltinOptions2, name), op.options
        return operator


def _encoded(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """The inverse of `buffers.decode`, for a dense tensor."""
    if tensor.type == "STRING":
        texts = as_bytes(values).reshape(-1).tolist()
        offsets = accumulate(map(len, texts), initial=4 * (len(texts) + 2))
        return np.frombuffer(np.array([len(texts), *offsets], "<i4").tobytes() + b"".join(texts), np.uint8)
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if bits := PACKED_BITS.get(tensor.type):
        rows = np.pad(data & (2**bits - 1), (0, -data.size % (8 // bits))).reshape(-1, 8 // bits)
        return np.bitwise_or.reduce(rows << np.arange(0, 8, bits, dtype=np.uint8), axis=1)
    return data
