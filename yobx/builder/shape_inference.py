"""Infers the dtypes and shapes of a node's results.

The common operators have rules of their own in `shape_rules`, and `onnx.shape_inference` serves for the rest. ONNX's
inference alone is not enough, because it loses the relations between dynamic sizes. It gives a Reshape of (n, t, 6) to
(-1, 6) a new, unrelated size each time. The rules here know that this size is n * t, so that passes can prove shapes
equal and arithmetic on sizes can fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from yobx.builder.dtypes import FLOAT32, DType, as_dtype, element_type
from yobx.builder.facts import Call, Fact, Unknown
from yobx.builder.graph_state import GraphState
from yobx.builder.operands import bind_type_variables, ir_attribute, ir_tensor
from yobx.builder.schemas import Schema
from yobx.builder.shape_rules import RULES
from yobx.builder.symbols import Size, Sizes

#: A dtype and a shape, each of which is None if it is unknown.
ValueType: TypeAlias = tuple[DType | None, Sizes | None]
#: A `ValueType` in which an unknown size is still None, and not yet a symbol.
_PartialType: TypeAlias = tuple[DType | None, Sequence[Size | None] | None]

_LARGEST_CONSTANT_SHOWN_TO_ONNX = 64


def infer(call: Call) -> list[ValueType]:
    """Returns the dtype and shape of each result. Each size that cannot be inferred gets a new symbol."""
    return [
        (dtype, None if shape is None else tuple(call.symbols.fresh() if s is None else s for s in shape))
        for dtype, shape in _infer_partial_types(call)
    ]


def _infer_partial_types(call: Call) -> Sequence[_PartialType]:
    schema = call.schema
    if schema is None or call.op_type == "Scan":
        return [(None, None)] * call.count
    if call.op_type == "If":
        branches = (_subgraph(call, name).outputs for name in ("then_branch", "else_branch"))
        return [_common_type(*pair) for pair in zip(*branches, strict=True)]
    if call.op_type == "Loop":
        return _loop_types(call)
    dtypes = _result_dtypes(call, schema)
    if not call.domain and call.op_type in RULES and all(dtype is not None for dtype in dtypes):
        try:
            shape = RULES[call.op_type](call)
        except Unknown:
            pass
        else:
            return [(dtype, shape) for dtype in dtypes]
    pairs = zip(dtypes, _infer_with_onnx(call, schema), strict=True)
    return [(theirs if ours is None else ours, shape) for ours, (theirs, shape) in pairs]


def _subgraph(call: Call, attribute: str) -> GraphState:
    return call.attributes[attribute].graph_state


def _result_dtypes(call: Call, schema: Schema) -> list[DType | None]:
    if call.op_type == "Cast":
        return [as_dtype(call.attributes["to"])]
    if call.op_type == "ConstantOfShape":
        return [call.attributes["value"].dtype if "value" in call.attributes else FLOAT32]
    bound = bind_type_variables(call.op_type, schema, call.inputs)
    variables = map(schema.output_variable, range(call.count))
    return [bound[variable] if variable in bound else schema.only_dtype(variable) for variable in variables]


def _common_type(one: Fact, other: Fact) -> _PartialType:
    return one.dtype, common_shape(one.shape, other.shape)


def common_shape(one: Sizes | None, other: Sizes | None) -> list[Size | None] | None:
    """Returns the shape of a value that may have either of the two: a size is known only where both agree on it."""
    if one is None or other is None or len(one) != len(other):
        return None
    return [a if a == b else None for a, b in zip(one, other, strict=True)]


def _loop_types(call: Call) -> list[_PartialType]:
    """Returns the types of a Loop's carried values, followed by those of its scan outputs."""
    carried = call.inputs[2:]
    results = list(_subgraph(call, "body").outputs)[1:]
    types = [_common_type(first, last) for first, last in zip(carried, results, strict=False) if first is not None]
    iterations = _iteration_count(call)
    return types + [_scan_output_type(result, iterations) for result in results[len(types) :]]


def _iteration_count(loop: Call) -> Size | None:
    """Returns how often a Loop runs, as a number or a symbol, or None if that is unknown."""
    trip_count = loop.fact(0).elements() if runs_full_trip_count(loop) else None
    return trip_count[0] if trip_count and loop.symbols.is_size(trip_count[0]) else None


def _scan_output_type(body_result: Fact, iterations: Size | None) -> _PartialType:
    if body_result.shape is None:
        return body_result.dtype, None
    # Symbols do not carry over: after zero iterations, a scan output has 0 for each size that is not static.
    return body_result.dtype, [iterations, *(size if isinstance(size, int) else None for size in body_result.shape)]


def runs_full_trip_count(loop: Call) -> bool:
    """Whether a Loop has a trip count, and no condition that could end it sooner."""
    body = _subgraph(loop, "body")
    starts_true = not loop.has(1) or (loop.fact(1).array is not None and bool(loop.fact(1).array))
    # The condition stays true if the body returns the condition that it was given.
    return loop.has(0) and starts_true and body.returned_values()[0] == body.inputs[1].fact.name


def _infer_with_onnx(call: Call, schema: Schema) -> list[_PartialType]:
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
        # A later pass casts an operand whose dtype the schema does not allow. The dtype does not affect shapes.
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
    """Returns the dtype and the shape of a tensor type, with None for whatever the proto leaves unknown."""
    tensor = proto.tensor_type
    dtype = as_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return dtype, None
    return dtype, [_read_dim(dim) for dim in tensor.shape.dim]


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> Size | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param or None
