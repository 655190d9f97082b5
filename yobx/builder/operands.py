"""Checks a node's operands and attributes against its schema, and gives Python values their ONNX types."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import AttributeProto

from yobx._errors import ArgumentError
from yobx.builder.dtypes import INT64, DType, as_array, as_bytes, as_dtype, as_text, dtype_name, element_type
from yobx.builder.facts import Fact
from yobx.builder.schemas import Schema

_DTYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_datatype", "output_dtype"})
_NORMALISERS: dict[int, Callable[[Any], Any]] = {
    AttributeProto.INT: int,
    AttributeProto.INTS: lambda values: tuple(map(int, values)),
    AttributeProto.FLOAT: float,
    AttributeProto.FLOATS: lambda values: tuple(map(float, values)),
    AttributeProto.STRING: as_text,
    AttributeProto.STRINGS: lambda values: tuple(map(as_text, values)),
    AttributeProto.TENSOR: as_array,
}


def bind_type_variables(op_type: str, schema: Schema, operands: Sequence[Any]) -> dict[str, DType]:
    """Returns the dtype that each type variable gets from the `Fact`s among `operands`. Literals are ignored."""
    bound: dict[str, DType] = {}
    for index, operand in enumerate(operands):
        if isinstance(operand, Fact) and operand.dtype is not None:
            variable = schema.input_variable(index)
            if variable not in schema.mixed and bound.setdefault(variable, operand.dtype) != operand.dtype:
                names = f"{dtype_name(bound[variable])} and {dtype_name(operand.dtype)}"
                raise ArgumentError(f"{op_type} needs operands of one dtype, not {names}")
    return bound


def typed_operands(
    op_type: str, schema: Schema | None, operands: Sequence[Any], constant: Callable[[np.ndarray], Fact]
) -> list[Fact | None]:
    """Replaces each Python or NumPy value among `operands` by a constant of the dtype that its position needs."""
    if schema is None:
        return [x if x is None or isinstance(x, Fact) else constant(as_array(x)) for x in operands]
    if len(operands) not in schema.input_counts:
        raise ArgumentError(f"{op_type} does not take {len(operands)} inputs")
    bound = bind_type_variables(op_type, schema, operands)
    typed = list(operands)
    literals = [i for i, x in enumerate(operands) if x is not None and not isinstance(x, Fact)]
    for index in sorted(literals, key=lambda i: _literal_priority(operands[i])):
        variable = schema.input_variable(index)
        array = as_array(operands[index], bound.get(variable, schema.only_dtype(variable)))
        if variable not in bound and array.dtype.kind in "iu" and array.dtype not in schema.allowed[variable]:
            array = as_array(array, INT64 if INT64 in schema.allowed[variable] else np.dtype(np.float32))
        if variable not in schema.mixed:
            bound[variable] = array.dtype
        typed[index] = constant(array)
    return typed


def _literal_priority(literal: Any) -> int:
    """Ranks literals that must share a dtype. The lowest decides it: a NumPy value, then a float, then an int."""
    if hasattr(literal, "dtype"):
        return 0
    return 1 if isinstance(literal, float) else 2


def normalised_attributes(op_type: str, schema: Schema | None, attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes sorted by name, as the Python types that the schema asks for. None values are dropped."""
    result = {}
    for name, value in sorted(attributes.items()):
        if value is None:
            continue
        if schema is not None:
            if name not in schema.attributes:
                raise ArgumentError(f"{op_type} has no attribute {name!r} in this opset")
            if name in _DTYPE_ATTRIBUTES:
                value = element_type(as_dtype(value))
            if (normalise := _NORMALISERS.get(schema.attributes[name])) is not None:
                value = normalise(value)
        result[name] = value
    return result


def ir_attribute(name: str, value: Any, schema: Schema | None) -> ir.Attr:
    if isinstance(value, ir.Attr):
        return value
    if isinstance(value, np.ndarray):
        return ir.AttrTensor(name, ir_tensor(value))
    if schema is None:
        return ir.convenience.convert_attribute(name, value)
    return ir.Attr(name, ir.AttributeType(schema.attributes[name]), value)


def ir_tensor(array: np.ndarray, name: str | None = None) -> ir.TensorProtocol:
    if array.dtype.kind != "O":
        return ir.Tensor(array, name=name)
    return ir.StringTensor(as_bytes(array).reshape(-1).tolist(), shape=ir.Shape(array.shape), name=name)


def fingerprint(value: Any) -> Hashable:
    """Returns a key that is equal for equal attributes or constants. 0.0 differs from -0.0, and NaN equals NaN."""
    if isinstance(value, np.ndarray):
        contents = tuple(value.flat) if value.dtype.kind == "O" else value.tobytes()
        return value.dtype, value.shape, contents
    return repr(value) if isinstance(value, float | tuple | ir.Attr) else value
