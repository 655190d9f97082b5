"""Plants one fault in an ONNX model. Each mutation returns a description, or None if it finds nothing to change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from yobx.builder.onnx_io.importer import all_graphs, all_nodes

Rng = np.random.Generator
_T = TypeVar("_T")

#: Operators that a converter could mistake for one another.
_FAMILIES = [
    family.split()
    for family in (
        "Add Sub Mul Div Max Min",
        "Relu LeakyRelu Elu Selu Softplus Abs HardSwish Mish",
        "Sigmoid Tanh HardSigmoid Softsign Erf",
        "Softmax LogSoftmax",
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL2",
        "MaxPool AveragePool",
        "GlobalAveragePool GlobalMaxPool",
        "Less LessOrEqual Greater GreaterOrEqual Equal",
        "And Or Xor",
        "Floor Ceil Round",
        "Exp Log Sqrt Neg Reciprocal Sin Cos",
        "ArgMax ArgMin",
    )
]
_OTHER_TEXTS = {
    b"linear": b"nearest",
    b"nearest": b"linear",
    b"half_pixel": b"asymmetric",
    b"asymmetric": b"half_pixel",
    b"reflect": b"edge",
    b"constant": b"edge",
    b"forward": b"reverse",
    b"reverse": b"forward",
    b"SAME_UPPER": b"SAME_LOWER",
    b"tanh": b"none",
    b"none": b"tanh",
    b"LOWER": b"UPPER",
    b"add": b"none",
}


def _pick(rng: Rng, items: Sequence[_T]) -> _T | None:
    return items[rng.integers(len(items))] if items else None


def _tensors(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, np.ndarray]]:
    for graph in all_graphs(model.graph):
        yield from ((tensor, numpy_helper.to_array(tensor).copy()) for tensor in graph.initializer)


def _store(tensor: onnx.TensorProto, x: np.ndarray) -> None:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(x).astype(dtype), tensor.name))


def change_constant(model: onnx.ModelProto, rng: Rng) -> str | None:
    """Changes one number of a small constant, such as a threshold, an epsilon, an axis or the end of a slice."""
    if not (found := _pick(rng, [(t, x) for t, x in _tensors(model) if 0 < x.size <= 4 and x.dtype.kind in "fi"])):
        return None
    tensor, x = found
    place = rng.integers(x.size)
    old = x.flat[place].item()
    choices = [old * 1.05, old * 2, old * 10, old + 0.1, -old] if x.dtype.kind == "f" else [old + 1, old - 1]
    x.flat[place] = new = rng.choice([value for value in choices if abs(value) < 2**31] or [16])
    _store(tensor, x)
    return f"constant {tensor.name}[{place}] from {old:g} to {new:g}"


def change_weight(model: onnx.ModelProto, rng: Rng) -> str | None:
    if not (found := _pick(rng, [(t, x) for t, x in _tensors(model) if x.size > 4 and x.dtype.kind == "f"])):
        return None
    tensor, x = found
    kind = rng.choice(["one element moved", "one row zeroed", "scaled by 1.01", "last axis reversed"])
    if kind == "one element moved":
        x.flat[rng.integers(x.size)] += x.std() or 1
    elif kind == "one row zeroed":
        x[rng.integers(len(x))] = 0
    _store(tensor, x * 1.01 if kind == "scaled by 1.01" else x[..., ::-1] if kind == "last axis reversed" else x)
    return f"weight {tensor.name}: {kind}"


def change_attribute(model: onnx.ModelProto, rng: Rng) -> str | None:
    kinds = AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING
    entries = [(node, entry) for node in all_nodes(model.graph) for entry in node.attribute if entry.type in kinds]
    if not (found := _pick(rng, entries)):
        return None
    node, entry = found
    if entry.type == AttributeProto.FLOAT:
        entry.f = entry.f * rng.choice([0.1, 2, 10]) or 0.1
    elif entry.type == AttributeProto.INT:
        entry.i = 1 - entry.i if entry.i in (0, 1) else entry.i - 1
    elif entry.type == AttributeProto.STRING:
        entry.s = _OTHER_TEXTS.get(entry.s, entry.s)
    elif len(set(entry.ints)) > 1:
        first, second = rng.choice(len(entry.ints), 2, replace=False)
        entry.ints[first], entry.ints[second] = entry.ints[second], entry.ints[first]
    elif entry.ints:
        entry.ints[0] += 1
    return f"attribute {entry.name} of {node.op_type} {node.name}"


def change_operator(model: onnx.ModelProto, rng: Rng) -> str | None:
    pairs = [(node, family) for node in all_nodes(model.graph) for family in _FAMILIES if node.op_type in family]
    if not (found := _pick(rng, pairs)):
        return None
    node, family = found
    old, node.op_type = node.op_type, str(rng.choice([other for other in family if other != node.op_type]))
    return f"operator {old} {node.name} to {node.op_type}"


def drop_node(model: onnx.ModelProto, rng: Rng) -> str | None:
    nodes = [node for node in all_nodes(model.graph) if node.input and len(node.output) == 1]
    if not (node := _pick(rng, nodes)):
        return None
    described = f"dropped {node.op_type} {node.name}"
    kept = node.input[rng.integers(1, 3) if node.op_type == "Where" else 0]
    node.CopyFrom(onnx.helper.make_node("Identity", [kept], node.output, node.name))
    return described


def swap_inputs(model: onnx.ModelProto, rng: Rng) -> str | None:
    if not (node := _pick(rng, [node for node in all_nodes(model.graph) if len(set(node.input)) > 1])):
        return None
    first, second = rng.choice(len(node.input), 2, replace=False)
    node.input[first], node.input[second] = node.input[second], node.input[first]
    return f"swapped inputs {first} and {second} of {node.op_type} {node.name}"


def truncate_table(model: onnx.ModelProto, rng: Rng) -> str | None:
    """Takes the last row, or the last tenth of the rows, from an embedding or a vocabulary."""
    nodes = list(all_nodes(model.graph))
    gathered = {node.input[0] for node in nodes if node.op_type == "Gather"}
    tables = [(t, x) for t, x in _tensors(model) if t.name in gathered and x.ndim and len(x) > 1 and x.dtype != object]
    found = _pick(rng, [*tables, *(node for node in nodes if node.op_type == "LabelEncoder")])
    share = rng.choice([0, 0.1])
    if isinstance(found, onnx.NodeProto):
        for values in (values for entry in found.attribute for values in (entry.ints, entry.strings) if values):
            del values[-max(1, int(share * len(values))) :]
        return f"vocabulary of {found.name} truncated"
    if found is None:
        return None
    tensor, x = found
    x[-max(1, int(share * len(x))) :] = 0  # A shorter table would stop the run, which is easier to notice.
    _store(tensor, x)
    return f"table {tensor.name} truncated"


MUTATIONS: dict[str, Callable[[onnx.ModelProto, Rng], str | None]] = {
    "constants": change_constant,
    "weights": change_weight,
    "attributes": change_attribute,
    "operators": change_operator,
    "dropped nodes": drop_node,
    "swapped inputs": swap_inputs,
    "truncated tables": truncate_table,
}
