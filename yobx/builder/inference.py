"""The dtypes and shapes of a node's results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import onnx
import onnx_ir as ir

from yobx.builder.dtypes import FLOAT32, DType, as_dtype, element_type
from yobx.builder.facts import Call, Fact, Node, Unknown
from yobx.builder.operands import bind_type_variables, ir_attribute, ir_tensor
from yobx.builder.schemas import Schema
from yobx.builder.shape_rules import RULES
from yobx.builder.symbols import Size, Sizes

Type: TypeAlias = tuple[DType | None, Sizes | None]
_Loose: TypeAlias = tuple[DType | None, Sequence[Size | None] | None]

_LARGEST_CONSTANT_SHOWN_TO_ONNX = 64


def infer(call: Call) -> list[Type]:
    """One (dtype, shape) per result. Each size that cannot be told gets a symbol of its own."""
    return [
        (dtype, None if shape is None else tuple(call.symbols.fresh() if s is None else s for s in shape))
        for dtype, shape in _infer(call)
    ]


def _infer(call: Call) -> Sequence[_Loose]:
    schema = call.schema
    if schema is None or call.op_type == "Scan":
        return [(None, None)] * call.count
    if call.op_type == "If":
        branches = (call.attributes[name]._outputs for name in ("then_branch", "else_branch"))
        return [_either(*pair) for pair in zip(*branches, strict=True)]
    if call.op_type == "Loop":
        return _loop(call)
    dtypes = _dtypes(call, schema)
    if not call.domain and call.op_type in RULES and all(dtype is not None for dtype in dtypes):
        try:
            shape = RULES[call.op_type](call)
        except Unknown:
            pass
        else:
            return [(dtype, shape) for dtype in dtypes]
    pairs = zip(dtypes, _ask_onnx(call, schema), strict=True)
    return [(theirs if ours is None else ours, shape) for ours, (theirs, shape) in pairs]


def _dtypes(call: Call, schema: Schema) -> list[DType | None]:
    if call.op_type == "Cast":
        return [as_dtype(call.attributes["to"])]
    if call.op_type == "ConstantOfShape":
        return [call.attributes["value"].dtype if "value" in call.attributes else FLOAT32]
    bound = bind_type_variables(call.op_type, schema, call.inputs)
    variables = map(schema.output_variable, range(call.count))
    return [bound[variable] if variable in bound else schema.only_dtype(variable) for variable in variables]


def _either(one: Fact, other: Fact) -> _Loose:
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return one.dtype, None
    return one.dtype, [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]


def _loop(call: Call) -> list[_Loose]:
    carried = call.inputs[2:]
    results = list(call.attributes["body"]._outputs)[1:]
    types = [_either(first, last) for first, last in zip(carried, results, strict=False) if first is not None]
    count = (call.fact(0).elements() or (-1,))[0] if runs_to_its_count(call) else -1
    length = count if call.symbols.is_size(count) else None
    # After no iteration, a scan output has 0 for each size that its body does not declare.
    return types + [
        (scan.dtype, None if scan.shape is None else [length, *(s if isinstance(s, int) else None for s in scan.shape)])
        for scan in results[len(types) :]
    ]


def runs_to_its_count(loop: Call) -> bool:
    """Whether a Loop has a trip count, and no condition that could end it sooner."""
    body = loop.attributes["body"]
    starts = not loop.has(1) or (loop.fact(1).array is not None and bool(loop.fact(1).array))
    return loop.has(0) and starts and returned(next(iter(body._outputs))) == body._inputs[1][0].name


def returned(output: Fact) -> str:
    """The value behind the Identity that stands for a graph's output."""
    return cast(Node, output.value.producer()).operands[0]


def _ask_onnx(call: Call, schema: Schema) -> list[_Loose]:
    names = [f"x{index}" if fact else "" for index, fact in enumerate(call.inputs)]
    results = [f"y{index}" for index in range(call.count)]
    node = onnx.helper.make_node(call.op_type, names, results, domain=call.domain)
    for name, value in call.attributes.items():
        ir.serde.serialize_attribute_into(node.attribute.add(), ir_attribute(name, value, schema))
    types, constants = {}, {}
    for index, (name, fact) in enumerate(zip(names, call.inputs, strict=True)):
        if fact is None:
            continue
        if fact.dtype is None:
            return [(None, None)] * call.count
        # A dtype that the schema lacks is bridged later, and has no bearing on shapes.
        allowed = schema.allowed[schema.input_variable(index)]
        dtype = fact.dtype if fact.dtype in allowed else FLOAT32
        types[name] = onnx.helper.make_tensor_type_proto(element_type(dtype), fact.shape)
        if fact.array is not None and fact.array.size <= _LARGEST_CONSTANT_SHOWN_TO_ONNX and dtype == fact.dtype:
            constants[name] = ir.serde.serialize_tensor(ir_tensor(fact.array))
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema.definition, node, types, constants)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = {}  # The checker, which sees the whole model, reports what is wrong.
    return [read_type(inferred.get(name, onnx.TypeProto())) for name in results]


def read_type(proto: onnx.TypeProto) -> tuple[np.dtype[Any] | None, list[Size | None] | None]:
    tensor = proto.tensor_type
    dtype = as_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return dtype, None
    dims = tensor.shape.dim
    return dtype, [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in dims]
