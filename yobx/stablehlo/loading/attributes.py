"""Turns MLIR's types, attributes and constants into Python's and NumPy's."""

from __future__ import annotations

import re
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from yobx.builder.dtypes import DType, real_dtype

_DTYPES = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": np.dtype(f"complex{2 * bits}") for bits in (32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "index": np.dtype(np.int64),
}
_SPELLINGS = {dtype: text for text, dtype in reversed(_DTYPES.items())}
#: The attributes that are structs, by the way in which they print.
_STRUCTS = {
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
}
_FIELD = re.compile(r"\w+_(dims?|dimensions?|map)")
_ENUM = re.compile(r"#\w+<\w+ (\w+)>")


def dtype_and_shape(native: ir.Type) -> tuple[DType | None, tuple[int | None, ...]]:
    if not isinstance(native, ir.RankedTensorType):
        return None, ()
    return _DTYPES.get(str(native.element_type)), tuple(size if size >= 0 else None for size in native.shape)


def type_of(array: np.ndarray) -> ir.Type:
    return ir.RankedTensorType.get(array.shape, ir.Type.parse(_SPELLINGS[array.dtype]))


def attributes_of(operation: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name in operation.attributes:
        value = _plain(operation.attributes[name])
        attributes |= value if isinstance(value, dict) else {name: value}
    return attributes


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {item.name: _plain(item.attr) for item in (attribute[index] for index in range(len(attribute)))}
    if isinstance(attribute, ir.DenseIntElementsAttr) and str(attribute.type.element_type) in ("i1", "i32", "i64"):
        return np.asarray(attribute).tolist()
    text = str(attribute)
    for start, struct in _STRUCTS.items():
        if text.startswith(start):
            return {name: getattr(struct(attribute), name) for name in dir(struct) if _FIELD.fullmatch(name)}
    return found[1] if (found := _ENUM.fullmatch(text)) else text


def constant_of(operation: Any, dtype: DType, shape: tuple[Any, ...]) -> np.ndarray:
    """Returns the value of a constant op. One that is stored as a single element is a view with strides of 0."""
    if 0 in shape:
        return np.zeros(shape, dtype)
    if dtype.kind != "c" and dtype != ml_dtypes.bfloat16:
        return np.asarray(operation.attributes["value"])
    # The bindings give no buffer for these dtypes. MLIR prints all but the smallest as their bytes, in hexadecimal.
    printed = operation.get_asm(use_local_scope=True).partition("dense<")[2].partition(">")[0]
    if printed.startswith('"'):
        elements = np.frombuffer(bytes.fromhex(printed[3:-1]), dtype)
    else:
        real = real_dtype(dtype)
        elements = np.array([_number(word, real) for word in re.findall(r"[^\[\](), ]+", printed)], real).view(dtype)
    return np.broadcast_to(elements[0], shape) if elements.size == 1 else elements.reshape(shape)


def _number(word: str, dtype: DType) -> Any:
    return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype) if word.startswith("0x") else float(word)
