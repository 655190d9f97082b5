"""Reads the flatbuffer into a `Model`, and refuses a file whose offsets, indices or sizes do not fit together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.value_table import Names
from yobx.frontend.formats import damaged, reading
from yobx.frontend.resource_limits import MAX_GROWTH, check_calls, check_growth
from yobx.tflite.detection_options import DETECTION_OP
from yobx.tflite.graph import Graph, Model, Op, Quantization, SignatureDef, Tensor
from yobx.tflite.loading import buffers
from yobx.tflite.loading.data_flow import assign_once
from yobx.tflite.loading.unpacking import unpack
from yobx.tflite.schema import DTYPES, OP_TYPES, TYPE_NAMES, tables

#: A weight that is not sparse may take this many times its bytes in the file, as one of two bits does.
_WIDENING = 4
_OMITTED = -1
#: The most axes that every supported release of NumPy allows, with one to spare for complex numbers.
_MAX_RANK = 31
_T = TypeVar("_T")


def read_model(path: Path, content: bytes) -> Model:
    """Reads a model from `content`, the bytes of the file at `path`. The model's weights are views of those bytes."""
    with reading(path):
        model = _Reader(unpack(content), np.frombuffer(content, np.uint8)).model()
        _check_calls(model)
        return model


def check_defects(path: Path, model: Model, graph: Graph) -> None:
    """Raises if the graph needs a tensor that the reader could not make sense of. LiteRT ignores the others too."""
    for each in (graph, *(model.graphs[index] for index in model.called_by(graph.ops))):
        for tensor in each.tensors:
            if (defect := model.defects.get(tensor)) is not None:
                raise defect if isinstance(defect, ConversionError) else damaged(path, defect)


def _item(items: Sequence[_T], index: int, what: str) -> _T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _listed(vector: Any) -> list[Any]:
    """Returns a vector of the flatbuffer, which is None where the file leaves it out."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


class _Reader:
    def __init__(self, stored: Any, content: np.ndarray) -> None:
        self._stored, self._content = stored, content
        self._names = Names()
        self._defects: dict[Tensor, Exception] = {}
        #: The constants so far, so that tensors which share a buffer share an array too.
        self._arrays: dict[Hashable, np.ndarray] = {}
        #: The bytes by which the decoded constants exceed what the file's size accounts for.
        self._growth = -_WIDENING * content.size

    def model(self) -> Model:
        if not self._stored.subgraphs:
            raise ValueError("it has no graph")
        tensors = [self._tensors(subgraph) for subgraph in self._stored.subgraphs]
        graphs = [self._graph(subgraph, own) for subgraph, own in zip(self._stored.subgraphs, tensors, strict=True)]
        latest = [assign_once(graph, self._names, self._defects) for graph in graphs]
        signatures = {_text(x.signatureKey): _signature(x, tensors, latest) for x in self._stored.signatureDefs}
        metadata = {_text(entry.name): self._metadata(entry.buffer) for entry in self._stored.metadata}
        return Model(graphs, signatures, metadata, self._defects)

    def _metadata(self, index: int) -> memoryview | None:
        try:
            return self._buffer(index).data
        except ValueError:
            return None

    @contextmanager
    def _noting_defects(self, tensor: Tensor) -> Iterator[None]:
        try:
            yield
        except (ConversionError, ValueError, TypeError, IndexError) as error:
            if self._growth > MAX_GROWTH:
                raise
            self._defects.setdefault(tensor, error.with_traceback(None))

    def _grow(self, size: int, what: str) -> None:
        self._growth += size
        check_growth(self._growth, what)

    def _shared(self, key: Hashable, tensor: Tensor, make: Callable[[], np.ndarray]) -> np.ndarray:
        if key not in self._arrays:
            self._grow(buffers.dense_bytes(tensor), f"the weights up to {tensor.name!r}")
            self._arrays[key] = make()
        return self._arrays[key]

    def _bytes_at(self, offset: int, size: int) -> np.ndarray:
        """Returns bytes from behind the flatbuffer, where a model of more than 2 GB keeps its large buffers."""
        if offset + size > self._content.size:
            raise ValueError("a buffer ends after the end of the file")
        return self._content[offset : offset + size]

    def _buffer(self, index: int) -> np.ndarray:
        buffer = _item(self._stored.buffers, index, "buffer")
        if buffer.offset > 1:
            return self._bytes_at(buffer.offset, buffer.size)
        return self._content[:0] if buffer.data is None else buffer.data

    def _tensors(self, subgraph: Any) -> list[Tensor]:
        tensors = [self._tensor(stored) for stored in subgraph.tensors]
        for tensor, stored in zip(tensors, subgraph.tensors, strict=True):
            with self._noting_defects(tensor):
                tensor.constant = self._constant(tensor, stored)
        for tensor, stored in zip(tensors, subgraph.tensors, strict=True):
            with self._noting_defects(tensor):
                if (found := _quantization(tensor, stored.quantization, tensors)) is not None:
                    self._grow(found.scale.nbytes + found.zero_point.nbytes, f"the scales up to {tensor.name!r}")
                tensor.quantization = found
        return tensors

    def _tensor(self, stored: Any) -> Tensor:
        name, shape = self._names.unique(_text(stored.name) or "tensor"), _listed(stored.shape)
        if len(shape) > _MAX_RANK:
            raise ValueError(f"the tensor {name!r} has {len(shape):,} axes")
        signature = _listed(stored.shapeSignature)
        dynamic = {axis for sizes in (shape, signature[: len(shape)]) for axis, size in enumerate(sizes) if size < 0}
        type_name = TYPE_NAMES.get(stored.type, f"number {stored.type}")
        sizes = tuple(1 if size < 0 else size for size in shape)
        return Tensor(name, type_name, sizes, frozenset(dynamic), is_variable=bool(stored.isVariable))

    def _constant(self, tensor: Tensor, stored: Any) -> np.ndarray | None:
        if stored.externalBuffer:
            raise ConversionError(
                f"the weights of {tensor.name!r} are in another file, and yobx reads only whole models"
            )
        data = self._buffer(stored.buffer) if stored.buffer else self._content[:0]
        if (not data.size and stored.sparsity is None) or tensor.type not in DTYPES or tensor.is_variable:
            return None
        key = (stored.buffer, tensor.type, tensor.shape) if stored.sparsity is None else tensor
        if stored.sparsity is None:
            buffers.check_size(tensor, data, math.prod(tensor.shape))
        if tensor.type == "STRING" and key not in self._arrays:
            self._grow(data.size, f"the strings up to {tensor.name!r}")
        return self._shared(key, tensor, lambda: buffers.decode(tensor, data, stored.sparsity))

    def _graph(self, subgraph: Any, tensors: list[Tensor]) -> Graph:
        inputs, outputs = (
            [_item(tensors, i, "tensor") for i in _listed(x)] for x in (subgraph.inputs, subgraph.outputs)
        )
        ops = [self._op(stored, tensors) for stored in subgraph.operators]
        writers = Counter([*inputs, *(tensor for op in ops for tensor in op.outputs)])
        return Graph(inputs, outputs, [op for op in ops if not self._folds_into_a_weight(op, writers)])

    def _folds_into_a_weight(self, op: Op, writers: Counter[Tensor]) -> bool:
        """If the op only widens a float16 weight or expands a sparse one, this makes its result a constant."""
        if op.type not in ("DENSIFY", "DEQUANTIZE") or len(op.operands) != 1 or len(op.outputs) != 1:
            return False
        (x,), (y,) = op.operands, op.outputs
        types = ("FLOAT16", "FLOAT32") if op.type == "DEQUANTIZE" else (x.type, x.type)
        if (values := x.constant) is None or (x.type, y.type) != types or writers[x] or writers[y] > 1:
            return False
        y.shape, y.dynamic_axes, y.constant = x.shape, frozenset(), values
        if op.type == "DEQUANTIZE":
            y.constant = self._shared(id(values), y, lambda: values.astype(y.dtype))
        return True

    def _op(self, stored: Any, tensors: list[Tensor]) -> Op:
        code = _item(self._stored.operatorCodes, stored.opcodeIndex, "operator code")
        number = max(code.builtinCode, code.deprecatedBuiltinCode)  # Old files have only the second, which is one byte.
        op = Op(
            OP_TYPES.get(number, f"BUILTIN_{number}"),
            [None if i == _OMITTED else _item(tensors, i, "tensor") for i in _listed(stored.inputs)],
            [_item(tensors, i, "tensor") for i in _listed(stored.outputs)],
            stored.builtinOptions or stored.builtinOptions2,
            version=code.version,
            intermediates=[_item(tensors, i, "tensor") for i in _listed(stored.intermediates)],
        )
        if op.type != "CUSTOM":
            return op
        if _text(code.customCode) == DETECTION_OP:  # Its kernel returns floats, whatever an old converter declared.
            for tensor in op.outputs:
                tensor.type, tensor.quantization = "FLOAT32", None
        options = stored.customOptions
        if stored.largeCustomOptionsOffset > 1:
            options = self._bytes_at(stored.largeCustomOptionsOffset, stored.largeCustomOptionsSize)
            self._grow(options.size, "the options of custom ops")
        return replace(op, type=_text(code.customCode), custom_options=b"" if options is None else options.tobytes())


def _quantization(tensor: Tensor, stored: Any, tensors: list[Tensor]) -> Quantization | None:
    """Returns a tensor's scales, or None. As LiteRT does, it ignores scales of 0 and those of float tensors."""
    if stored is None or "INT" not in tensor.type:
        return None
    if stored.detailsType == tables.QuantizationDetails.BlockwiseQuantization:
        return _in_blocks(tensor, stored.details, tensors)
    if stored.detailsType:
        raise ConversionError(f"the tensor {tensor.name!r} has a kind of quantisation that does not convert")
    scale, zero_point = np.array(_listed(stored.scale), np.float32), np.array(_listed(stored.zeroPoint), np.int64)
    if tensor.type.endswith(("32", "64")) and not (np.isfinite(scale) & (scale >= 0)).all():
        return None  # Converters give such a scale to the bias of a dead channel. Most kernels never read it.
    if not scale.any():
        return None
    axis = stored.quantizedDimension if scale.size > 1 and len(tensor.shape) > 1 else 0  # Old biases name the axis 3.
    if zero_point.size not in (1, scale.size) or (scale.size > 1 and _item(tensor.shape, axis, "axis") != scale.size):
        raise ValueError(f"the scales and zero points of {tensor.name!r} do not fit its shape")
    return _checked(tensor, Quantization(scale, np.broadcast_to(zero_point, scale.shape), axis))


def _in_blocks(tensor: Tensor, details: Any, tensors: list[Tensor]) -> Quantization:
    scale = _item(tensors, details.scales, "tensor").constant
    zero_point = np.array(0) if details.zeroPoints < 0 else _item(tensors, details.zeroPoints, "tensor").constant
    size = details.blockSize
    if scale is None or zero_point is None or tensor.constant is None or size < 1 or tensor.shape[-1] % size:
        raise ConversionError(f"the tensor {tensor.name!r} has a kind of quantisation that does not convert")
    if scale.size * size != tensor.constant.size:
        raise ValueError(f"the scales of {tensor.name!r} do not fit its blocks")
    zero_point = np.broadcast_to(zero_point.reshape(-1).astype(np.int64), scale.size)
    return _checked(tensor, Quantization(scale.reshape(-1).astype(np.float32), zero_point, block_size=size))


def _checked(tensor: Tensor, quantization: Quantization) -> Quantization:
    lowest, highest = tensor.levels
    scale, zero_point = quantization.scale, quantization.zero_point
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ValueError(f"a scale of {tensor.name!r} is negative or not finite")
    if ((zero_point < lowest) | (zero_point > highest)).any():
        raise ValueError(f"a zero point of {tensor.name!r} does not fit its type")
    return quantization


def _signature(stored: Any, tensors: list[list[Tensor]], latest: list[dict[Tensor, Tensor]]) -> SignatureDef:
    own = _item(tensors, stored.subgraphIndex, "subgraph")
    inputs, outputs = (
        [(_item(own, entry.tensorIndex, "tensor"), _text(entry.name)) for entry in _listed(entries)]
        for entries in (stored.inputs, stored.outputs)
    )
    outputs = [(latest[stored.subgraphIndex].get(tensor, tensor), name) for tensor, name in outputs]
    return SignatureDef(stored.subgraphIndex, dict(inputs), outputs)


def _check_calls(model: Model) -> None:
    calls = {index: [int(x) for op in graph.ops for x in op.callees] for index, graph in enumerate(model.graphs)}
    check_calls(calls, lambda index: len(_item(model.graphs, index, "subgraph").ops), "subgraph")
