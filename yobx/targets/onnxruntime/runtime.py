"""Asks the installed onnxruntime what it loads."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.builder.export import ExportedModel
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.parity.engines.onnxruntime_sessions import CPU, open_session
from yobx.passes.opset.retarget import OLDEST_OPSET

#: onnxruntime has the operators of these domains built in.
_STOCK_DOMAINS = frozenset({"", "ai.onnx.ml", "com.microsoft"})


def custom_domains(model: ExportedModel) -> list[str]:
    """Returns the model's domains that onnxruntime needs a library for."""
    return [entry.domain for entry in model.skeleton.opset_import if entry.domain not in _STOCK_DOMAINS]


def check_load(model: ExportedModel) -> list[str]:
    """Opens a session on the graph with its weights declared as inputs, so that no weight is read."""
    if custom := custom_domains(model):
        return [f"The file holds custom ops ({', '.join(custom)}): onnxruntime loads it only with their library."]
    try:
        open_session(model.with_weights_as_inputs().SerializeToString(), "DISABLE_ALL")
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        raise ConversionError(f"onnxruntime cannot load the result: {brief(error)}") from error
    return []


@cache
def loadable_opsets() -> range:
    """onnxruntime has no call that gives its newest opset, so this tries a one-node model at each."""
    newer = range(onnx.defs.onnx_opset_version(), CONVERTER_OPSET, -1)
    return range(OLDEST_OPSET, next(filter(_loads, newer), CONVERTER_OPSET) + 1)


def _loads(opset: int) -> bool:
    g = GraphBuilder(opset)
    g.make_tensor_output(g.op.Relu(g.make_tensor_input("x", np.float32, ())))
    try:
        open_session(g.to_onnx().SerializeToString())
    except Exception:  # onnxruntime's errors share no narrower base class.
        return False
    return True


@cache
def cpu_kernels() -> dict[tuple[str, str], list[Any]]:
    """Returns the definitions of the CPU provider's kernels, by domain and op type."""
    table = defaultdict(list)
    # `get_all_opkernel_def` crashes in a GPU build that cannot load CUDA or TensorRT.
    for kernel in onnxruntime_pybind11_state.get_registered_ep_kernel_defs(CPU):
        table[kernel.domain, kernel.op_name].append(kernel)
    return table
