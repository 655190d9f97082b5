"""The `openvino` target."""

from __future__ import annotations

import onnx

from yobx.parity.engines.engine import Engine
from yobx.targets.fitting import RuntimeTable, fitted_target

_TABLE = RuntimeTable(
    title="OpenVINO",
    newest_opset=20,
    operators={schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain},
    dtypes={"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"},
)
OPENVINO = fitted_target("openvino", _TABLE, Engine("openvino"))
