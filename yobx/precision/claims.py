"""What a lossy file says of itself, or shows by its nodes: its precision, and the error that it may have."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx

from yobx.builder import dtypes
from yobx.builder.metadata import PRECISION_KEY, metadata_of
from yobx.builder.onnx_io.importer import all_graphs, all_nodes
from yobx.frontend.capabilities import Traits
from yobx.parity.onnx_file import OnnxFile
from yobx.precision.graph_index import attribute
from yobx.precision.request import FLOAT16, INT8, INT8_WEIGHTS, PRECISIONS, check_max_error
from yobx.precision.typical_inputs import Spread

_BYTES = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
#: The op types, with onnxruntime's own, that quantise activations start with one of these.
_QUANTIZING = ("ConvInteger", "DynamicQuantize", "MatMulInteger", "QAttention", "QGemm", "QLinear", "QuantizeLinear")
_DEQUANTIZING = ("DequantizeLinear", "GatherBlockQuantized", "MatMulBnb4", "MatMulNBits")


@dataclass(frozen=True)
class Claim:
    precision: str
    max_error: float
    #: For the float inputs of a calibrated file, the values that it is meant for.
    spreads: Mapping[str, Spread] = field(default_factory=dict)

    @property
    def metadata(self) -> dict[str, str]:
        inputs = {name: spread._asdict() for name, spread in self.spreads.items()}
        return {PRECISION_KEY: json.dumps({"precision": self.precision, "max_error": self.max_error, "inputs": inputs})}


def claim_of(file: OnnxFile, source: Traits, max_error: float | None) -> Claim | None:
    """Returns the precision and the error that `verify` holds a file to.

    The result is None for a file that has no lower precision than its source, unless the user gives a `max_error`.
    """
    claim = _own_claim(file, source)
    if max_error is None:
        return claim
    if claim is None:
        return Claim(integer_precision(file) or "its own precision", max_error)
    return replace(claim, max_error=max_error)


def _own_claim(file: OnnxFile, source: Traits) -> Claim | None:
    # Anyone can write the metadata. A file whose entry is unreadable is judged by its nodes.
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        entry = json.loads(metadata_of(file.proto)[PRECISION_KEY])
        check_max_error(max_error := float(entry["max_error"]))
        spreads = {name: Spread(**figures) for name, figures in entry["inputs"].items()}
        if entry["precision"] in PRECISIONS:
            return Claim(entry["precision"], max_error, spreads)
    precision = None if source.quantizes else integer_precision(file)
    if (
        precision is None
        and _has_halves(file.proto)
        and source.float_dtypes.isdisjoint([dtypes.FLOAT16, dtypes.BFLOAT16])
    ):
        precision = FLOAT16
    return None if precision is None else Claim(precision, PRECISIONS[precision])


def integer_precision(file: OnnxFile) -> str | None:
    """Returns `int8` if the file quantises activations, `int8-weights` if only weights, and otherwise None."""
    graph = file.proto.graph
    nodes = list(all_nodes(graph))
    if any(node.op_type.startswith(_QUANTIZING) for node in nodes):
        return INT8
    stored = {x.name for x in graph.input if x.type.tensor_type.elem_type in _BYTES} - {x.name for x in file.inputs}
    widened = {node.output[0] for node in nodes if node.op_type == "Cast" and node.input[0] in stored}
    # In a file of yobx's without an entry in its metadata, such a product is the source's own.
    is_scaled = not file.is_from_yobx and any(node.op_type == "Mul" and widened & {*node.input} for node in nodes)
    return INT8_WEIGHTS if is_scaled or any(node.op_type in _DEQUANTIZING for node in nodes) else None


def _has_halves(model: onnx.ModelProto) -> bool:
    graphs = list(all_graphs(model.graph))
    return (
        any(x.type.tensor_type.elem_type in _HALVES for x in model.graph.input)
        or any(tensor.data_type in _HALVES for graph in graphs for tensor in graph.initializer)
        or any(node.op_type == "Cast" and attribute(node, "to", 0) in _HALVES for node in all_nodes(model.graph))
    )
