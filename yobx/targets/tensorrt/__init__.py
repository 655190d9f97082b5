"""The `tensorrt` target, for TensorRT 10.15.

It follows NVIDIA's operator table for that version, the source of its ONNX parser, and its reference of layers. No file
was run in TensorRT. Where the table and the parser disagree on whether a node loads, the parser counts.

`operators` has the table, `dtypes` and `rewrites` fit a graph to it, and `limits` refuses the rest. `caveats` warns of
what depends on the inputs.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from yobx.passes.fusion.bidirectional import fuse_directions
from yobx.passes.runner import Pass
from yobx.targets.fitting import RuntimeTable, fitted_target
from yobx.targets.target import Int8Form
from yobx.targets.tensorrt.caveats import warn_of_caveats
from yobx.targets.tensorrt.dtypes import bridge_dtypes
from yobx.targets.tensorrt.limits import GENERAL_LIMITS, LIMITS, runs_in_both_directions
from yobx.targets.tensorrt.operators import OPERATORS
from yobx.targets.tensorrt.rewrites import LATE_REWRITES, REWRITES
from yobx.targets.unpairing import is_symmetric_pair

_TABLE = RuntimeTable(
    title="TensorRT",
    newest_opset=24,
    operators=OPERATORS,
    # The parser also reads float64, but as float32.
    dtypes={"bfloat16", "bool", "float16", "float32", "int8", "int32", "int64", "uint8"},
    rewrites=REWRITES,
    late_rewrites=LATE_REWRITES,
    passes=[Pass("fitting", bridge_dtypes, required=True), Pass("runtime_limits", warn_of_caveats, required=True)],
    limits=LIMITS,
    general_limits=GENERAL_LIMITS,
    keeps_pair=is_symmetric_pair,
    replacements={"bidirectional": partial(fuse_directions, may_join=runs_in_both_directions)},
)
# It needs zero points of 0, quantises a bias by itself, and has int8 only in QuantizeLinear and DequantizeLinear.
_INT8_FORM = Int8Form(
    activations=np.dtype("int8"), weights=np.dtype("int8"), is_fully_integer=False, casts_weights=False
)
TENSORRT = replace(fitted_target("tensorrt", _TABLE), int8_form=_INT8_FORM)
