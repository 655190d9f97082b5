"""The names and numbers of TFLite's schema."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as tables

from yobx.builder.dtypes import STRING, DType

__all__ = ["DTYPES", "OP_CODES", "OP_TYPES", "PACKED_BITS", "TYPE_CODES", "TYPE_NAMES", "enum_names", "tables"]


def enum_names(enum: type) -> dict[int, str]:
    """Returns the name of each member of one of the schema's enums, by its number."""
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


OP_TYPES, TYPE_NAMES = enum_names(tables.BuiltinOperator), enum_names(tables.TensorType)
OP_CODES = {name: code for code, name in OP_TYPES.items()}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
#: The types that hold several elements in a byte, the first one in its lowest bits.
PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
#: The dtype that stands for each type in ONNX. A complex tensor gets a last axis of 2.
DTYPES: dict[str, DType] = {
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{name: np.dtype(name.lower()) for name in ("BOOL", "FLOAT16", "FLOAT32", "FLOAT64")},
    **{name: np.dtype(np.uint8 if name.startswith("U") else np.int8) for name in PACKED_BITS},
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "COMPLEX64": np.dtype(np.float32),
    "COMPLEX128": np.dtype(np.float64),
    "STRING": STRING,
}
