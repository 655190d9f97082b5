"""Checks each node against onnxruntime's CPU kernels, and bridges a dtype that they lack.

Where(c, int16, int16)    becomes   Cast(int16) of Where(c, Cast(int32), Cast(int32))

A bridge never loses a value. Nothing is wider than float64, so the `float64` pass has dealt with that.
"""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any

import numpy as np

from yobx._errors import Refusal, UnsupportedOpsError
from yobx._runtime import cpu_kernels
from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, FLOAT64, DType, dtype_name, is_float, parse_type
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.schemas import Schema, find_schema
from yobx.passes.refusals import refusal

_Binding = tuple[tuple[str, DType], ...]

_NO_END = 2**31 - 1
#: Each of these holds every value of the key.
_WIDER = {
    "bool": "uint8 int32 int64",
    "int8": "int32 int64",
    "uint8": "int32 int64",
    "int16": "int32 int64",
    "uint16": "int32 int64",
    "int32": "int64",
    "uint32": "int64",
    "float16": "float32",
    "bfloat16": "float32",
}
#: These only choose among their operands' elements, so an integer may pass as a float that holds it.
_CHOOSERS = frozenset(
    {"ArgMax", "ArgMin", "Clip", "DepthToSpace", "MaxPool", "NonZero", "Relu", "SpaceToDepth", "TopK", "Unique"}
)
#: These give the same bits for int64 as for uint64.
_SIGN_BLIND = frozenset({"CumSum", "Einsum", "Neg", "NonZero", "Trilu", "Where"})
#: These only compare, so uint64 may pass as int64 once half its range is taken off.
_ORDER_ONLY = frozenset({"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK", "Unique"})
#: These have no kernel. onnxruntime expands their definitions, whose parts all take float64.
_EXPANDED_IN_FLOAT64 = frozenset(
    {"Bernoulli", "CenterCropPad", "NegativeLogLikelihoodLoss", "SequenceMap", "SoftmaxCrossEntropyLoss"}
)
#: Their dtypes come from attributes or bodies, and their kernels take every dtype.
_UNCHECKED = frozenset({"Cast", "Constant", "ConstantOfShape", "Identity", "If", "Loop", "Scan"})


def bridge_kernel_dtypes(g: GraphBuilder) -> None:
    refusals: list[Refusal] = []

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        schema = editor.as_call(g, node).schema
        if schema is None or node.kind in _UNCHECKED:
            return None
        variables = {schema.input_variable(i): editor.fact(g, x).dtype for i, x in enumerate(node.operands) if x}
        binding = tuple((variable, dtype) for variable, dtype in variables.items() if dtype is not None)
        version = node.op_type, node.domain, schema.since
        bridge = _find_bridge(*version, binding)
        if bridge is None and cpu_kernels()[node.domain, node.op_type] and not _kernels_for(*version):
            reason = f"onnxruntime has no {node.op_type} kernel at opset {g.opset}: ask for opset {schema.since - 1}"
            refusals.append(refusal(node, reason))
        elif bridge is None:
            dtypes = ", ".join(dict.fromkeys(dtype_name(dtype) for _, dtype in binding))
            usual = find_schema(node.op_type, "", CONVERTER_OPSET) if not node.domain else None
            helps = (
                usual is not None
                and usual.inputs == schema.inputs
                and _find_bridge(node.op_type, "", usual.since, binding)
            )
            advice = f" at opset {g.opset}: ask for opset {CONVERTER_OPSET}" if helps else ""
            refusals.append(refusal(node, f"onnxruntime has no {node.op_type} kernel for {dtypes}{advice}"))
        elif bridge != binding:
            return _bridged(g, node, schema, dict(bridge))
        return None

    editor.sweep(g, rule)
    if refusals:
        raise UnsupportedOpsError(list(dict.fromkeys(refusals)))


def _bridged(g: GraphBuilder, node: Node, schema: Schema, used: dict[str, DType]) -> list[str]:
    def shifted(x: str) -> str:
        return g.op.Add(x, np.uint64(2**63)) if node.op_type in _ORDER_ONLY and g.get_type(x) == np.uint64 else x

    inputs = [x and g.op.Cast(shifted(x), to=used[schema.input_variable(i)]) for i, x in enumerate(node.operands)]
    pairs = zip(editor.repeat_node(g, node, inputs), node.results, strict=True)
    return [shifted(g.op.Cast(new, to=g.get_type(old))) for new, old in pairs]


@cache
def _find_bridge(op_type: str, domain: str, since: int, binding: _Binding) -> _Binding | None:
    """The nearest dtypes that a kernel takes."""
    schema = find_schema(op_type, domain, since)
    assert schema is not None
    kernels = _kernels_for(op_type, domain, since)
    choices = [[(variable, other) for other in _stand_ins(op_type, dtype)] for variable, dtype in binding]
    for candidate in itertools.product(*choices):
        if any(dtype not in schema.allowed[variable] for variable, dtype in candidate):
            continue
        if any(_accepts(kernel, candidate) for kernel in kernels):
            return candidate
        # Without a kernel, onnxruntime expands the operator's definition, whose parts all take float32.
        floats = (FLOAT32, FLOAT64) if op_type in _EXPANDED_IN_FLOAT64 else (FLOAT32,)
        if schema.is_function and not kernels and all(dtype in floats for _, dtype in candidate if is_float(dtype)):
            return candidate
    return None


def _kernels_for(op_type: str, domain: str, since: int) -> list[Any]:
    """A kernel whose range of versions has no end serves only its first."""
    ranges = ((kernel, *kernel.version_range) for kernel in cpu_kernels()[domain, op_type])
    return [kernel for kernel, first, last in ranges if first == since or first < since <= last < _NO_END]


def _stand_ins(op_type: str, dtype: DType) -> list[DType]:
    names = _WIDER.get(dtype.name, "").split()
    if dtype == np.uint64 and op_type in _SIGN_BLIND | _ORDER_ONLY:
        names.append("int64")
    elif dtype.kind in "iub" and op_type in _CHOOSERS:
        names += [name for name in ("float32", "float64") if np.dtype(name).itemsize > dtype.itemsize]
    return [dtype, *map(np.dtype, names)]


def _accepts(kernel: Any, binding: _Binding) -> bool:
    constraints = kernel.type_constraints
    return all(dtype in _dtypes(tuple(constraints[variable])) for variable, dtype in binding if variable in constraints)


@cache
def _dtypes(names: tuple[str, ...]) -> frozenset[DType | None]:
    return frozenset(map(parse_type, names))
