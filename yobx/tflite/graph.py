"""A TFLite model in memory. `loading.reader` has checked every index, so these objects refer to each other directly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType
from yobx.builder.protocol import Shape
from yobx.tflite.schema import DTYPES, PACKED_BITS

#: The types whose quantised values stand for real numbers. Wider ones are biases, which their layer scales itself.
_LEVEL_TYPES = frozenset({"INT8", "UINT8", "INT16", *PACKED_BITS})
#: For each op that calls subgraphs, the options that hold their indices.
_CALLEE_OPTIONS = {
    "CALL_ONCE": ("initSubgraphIndex",),
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
    "STABLEHLO_CASE": ("branchSubgraphIndices",),
    "STABLEHLO_COMPOSITE": ("decompositionSubgraphIndex",),
    "STABLEHLO_REDUCE": ("bodySubgraphIndex",),
    "STABLEHLO_REDUCE_WINDOW": ("bodySubgraphIndex",),
    "STABLEHLO_SCATTER": ("updateComputationSubgraphIndex",),
    "STABLEHLO_SORT": ("comparatorSubgraphIndex",),
    "STABLEHLO_WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
}


@dataclass(frozen=True, eq=False)
class Quantization:
    """A level `q` stands for `(q - zero_point) * scale`. Both are vectors, with one element or one for each channel."""

    scale: np.ndarray
    zero_point: np.ndarray
    #: The axis of the channels.
    axis: int = 0
    #: If not 0, this many neighbours along the last axis share a scale, and the vectors list all blocks in order.
    block_size: int = 0

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == 1


@dataclass(eq=False)
class Tensor:
    #: No other tensor of the model has this name.
    name: str
    #: The schema's name for the type, such as "FLOAT32".
    type: str
    #: The sizes with which LiteRT starts. It computes those of an op's results itself, so a file may store wrong ones.
    shape: tuple[int, ...] = ()
    #: The axes that `shape_signature` marks as dynamic.
    dynamic_axes: frozenset[int] = frozenset()
    quantization: Quantization | None = None
    #: The contents of a constant, unpacked and dense, with the dtype and the shape that they have in ONNX.
    constant: np.ndarray | None = None
    #: Whether a recurrent op keeps its state in this tensor from call to call.
    is_variable: bool = False

    @property
    def dtype(self) -> DType:
        """The dtype in ONNX. Reading it raises `ConversionError` for a type that ONNX has no tensor for."""
        if self.type not in DTYPES:
            raise ConversionError(f"the tensor {self.name!r} has the type {self.type}, which does not convert")
        return DTYPES[self.type]

    @property
    def is_complex(self) -> bool:
        return self.type.startswith("COMPLEX")

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.type in _LEVEL_TYPES

    @property
    def levels(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        if bits := PACKED_BITS.get(self.type):
            return (0, 2**bits - 1) if self.type.startswith("U") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    @property
    def real_range(self) -> tuple[float, float]:
        """The lowest and the highest number that a quantised tensor can hold."""
        assert self.quantization is not None
        scale, zero_point = self.quantization.scale, self.quantization.zero_point
        lowest, highest = ((level - zero_point).astype(np.float32) * scale for level in self.levels)
        return float(lowest.min()), float(highest.max())

    @property
    def zero_point(self) -> int:
        """The level that stands for 0 in the first channel. It is 0 if the tensor is not quantised."""
        return 0 if self.quantization is None else int(self.quantization.zero_point[0])

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The stored `shape`, with a last axis of 2 if the tensor is complex."""
        return (*self.shape, 2) if self.is_complex else self.shape

    @property
    def declared_shape(self) -> Shape:
        """The shape in ONNX that the file declares, with None for a dynamic size."""
        return tuple(None if axis in self.dynamic_axes else size for axis, size in enumerate(self.array_shape))


@dataclass(eq=False)
class Op:
    #: The schema's name for a built-in op, such as "CONV_2D", or else the name of the custom op.
    type: str
    #: None stands for an optional input that is left out.
    inputs: list[Any]
    outputs: list[Tensor]
    #: The schema's table of options, such as `Conv2DOptionsT`, or None if the file has none.
    options: Any = None
    #: The options of a custom op, as the file stores them. Most are a FlexBuffer. None for a built-in op.
    custom_options: bytes | None = None
    version: int = 1
    #: Tensors that only hold the scales of values inside an integer LSTM.
    intermediates: list[Tensor] = field(default_factory=list)

    @property
    def path(self) -> str:
        """The op's place in the model. TFLite's converter joins the names of the ops that it fused with semicolons."""
        return self.outputs[0].name.partition(";")[0] or self.type if self.outputs else self.type

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def results(self) -> list[Tensor]:
        """The tensors that the op writes: its outputs, and then the variable tensors among its inputs."""
        return [*self.outputs, *(tensor for tensor in self.operands if tensor.is_variable and self._is_recurrent)]

    @property
    def callees(self) -> list[int]:
        """The indices of the subgraphs that the op calls."""
        names = _CALLEE_OPTIONS.get(self.type, ()) if self.custom_options is None else ()
        return [int(index) for name in names for index in np.ravel(self.option(name))]

    def option(self, name: str, default: Any = 0) -> Any:
        """Returns an option by the name of its attribute, such as "strideW". An old file may lack it."""
        value = getattr(self.options, name, None)
        return default if value is None else value

    @property
    def _is_recurrent(self) -> bool:
        return self.custom_options is not None or self.type.endswith(("LSTM", "RNN", "SVDF"))


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: In the order in which they run.
    ops: list[Op]

    @property
    def tensors(self) -> list[Tensor]:
        used = (tensor for op in self.ops for tensor in (*op.operands, *op.outputs, *op.intermediates))
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))


@dataclass(frozen=True)
class SignatureDef:
    """An entry point, with the names that its inputs and outputs had in TensorFlow."""

    graph_index: int
    input_names: dict[Tensor, str]
    output_names: list[tuple[Tensor, str]]


@dataclass(eq=False)
class Model:
    graphs: list[Graph]
    signatures: dict[str, SignatureDef] = field(default_factory=dict)
    #: The buffers that the file lists as its metadata, by name. None stands for one that the file lacks.
    metadata: dict[str, memoryview | None] = field(default_factory=dict)
    #: What is wrong with each tensor that could not be read. It matters only if that tensor is needed.
    defects: dict[Tensor, Exception] = field(default_factory=dict)

    def called_by(self, ops: Iterable[Op]) -> list[int]:
        """Returns the indices of the subgraphs that these ops call, directly or not."""
        found = dict.fromkeys(index for op in ops for index in op.callees)
        for index in (waiting := list(found)):
            fresh = dict.fromkeys(
                callee for op in self.graphs[index].ops for callee in op.callees if callee not in found
            )
            found |= fresh
            waiting += fresh
        return waiting

    def all_ops(self, ops: list[Op]) -> Iterator[Op]:
        """Yields these ops, and then those of the subgraphs that they call."""
        yield from ops
        for index in self.called_by(ops):
            yield from self.graphs[index].ops
