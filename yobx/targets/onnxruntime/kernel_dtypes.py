"""The `kernel_dtypes` pass: a node whose dtypes onnxruntime has no CPU kernel for runs in wider dtypes.

    Where(c, int16, int16)    becomes   Cast(int16) of Where(c, Cast(int32), Cast(int32))

The substitute dtypes, called a bridge, never lose a value. A node that has no bridge is refused. No dtype is wider than
float64, so the earlier `float64` pass rewrites the float64 nodes that lack a kernel. onnxruntime bridges float16 by
itself, so a float16 node stays as it is, except where `float16` says otherwise.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np

from yobx._errors import Refusal, UnsupportedOpsError
from yobx.builder import editor
from yobx.builder.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    dtype_name,
    is_float,
    parse_type,
)
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.schemas import Schema, find_schema
from yobx.passes.opset.refusals import refusal
from yobx.targets.onnxruntime.float16 import nodes_needing_casts
from yobx.targets.onnxruntime.runtime import cpu_kernels

#: The dtype of each type variable of an operator's inputs.
_Binding = tuple[tuple[str, DType], ...]

#: The last version that onnxruntime reports for a kernel whose range of versions is open.
_NO_END = 2**31 - 1
#: For each dtype, the wider dtypes that hold all of its values.
_WIDER = {
    "bool": "int32 int64",
    "int8": "int32 int64",
    "uint8": "int32 int64",
    "int16": "int32 int64",
    "uint16": "int32 int64",
    "int32": "int64",
    "uint32": "int64",
    "float16": "float32",
    "bfloat16": "float32",
}
#: These operators only select among elements, so an integer may run as a float that holds it exactly.
_SELECTING = frozenset(
    {"ArgMax", "ArgMin", "Clip", "DepthToSpace", "MaxPool", "NonZero", "Relu", "SpaceToDepth", "TopK", "Unique"}
)
#: These operators give the same bits for int64 as for uint64.
_SIGN_BLIND = frozenset({"CumSum", "Einsum", "Neg", "NonZero", "Trilu", "Where"})
#: These operators only compare, so uint64 may run as int64 once it is shifted by half its range.
_ORDER_ONLY = frozenset({"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK", "Unique"})
#: These operators have no kernel. onnxruntime expands their definitions, whose parts all take float64.
_EXPANDED_IN_FLOAT64 = frozenset(
    {"Bernoulli", "CenterCropPad", "NegativeLogLikelihoodLoss", "SequenceMap", "SoftmaxCrossEntropyLoss"}
)
#: These operators get their dtypes from attributes or bodies, and their kernels take every dtype.
_UNCHECKED = frozenset({"Cast", "Constant", "ConstantOfShape", "Identity", "If", "Loop", "Scan"})
#: The kernels of common models that onnxruntime 1.17 lacks, each with the dtype to use instead.
_ONLY_IN_NEW_RELEASES = {"Trilu": {BOOL: FLOAT32, INT32: INT64}}


def bridge_kernel_dtypes(g: GraphBuilder) -> None:
    refusals: list[Refusal] = []
    needing_casts = nodes_needing_casts(g)

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        schema = editor.as_call(g, node).schema
        if schema is None or node.kind in _UNCHECKED:
            return None
        variables = {schema.input_variable(i): editor.fact(g, x).dtype for i, x in enumerate(node.operands) if x}
        binding = tuple((variable, dtype) for variable, dtype in variables.items() if dtype is not None)
        usable = _without_failing_dtypes(node, binding)
        bridge = _find_bridge(node.op_type, node.domain, schema.since, usable)
        if bridge is None:
            refusals.append(refusal(node, _why_no_kernel(node, schema, binding, g.opset)))
            return None
        if bridge == binding or (node not in needing_casts and _is_bridged_by_runtime(schema, binding, usable, bridge)):
            return None
        return _run_in_dtypes(g, node, schema, dict(bridge))

    editor.sweep(g, rule)
    if refusals:
        raise UnsupportedOpsError(list(dict.fromkeys(refusals)))


def run_in_float32(kinds: Collection[str], g: GraphBuilder) -> None:
    """Bridges the float16 nodes of these `kinds`, for a runtime that has float16 but not for them."""

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        schema = editor.as_call(g, node).schema
        if schema is None or node.kind not in kinds or g.get_type(node.operands[0]) != FLOAT16:
            return None
        binding = tuple((schema.input_variable(i), g.get_type(x)) for i, x in enumerate(node.operands) if x)
        return _run_in_dtypes(g, node, schema, dict(_with_float32(binding)))

    editor.sweep(g, rule)


def _with_float32(binding: _Binding) -> _Binding:
    return tuple((variable, FLOAT32 if dtype == FLOAT16 else dtype) for variable, dtype in binding)


def _is_bridged_by_runtime(schema: Schema, binding: _Binding, usable: _Binding, bridge: _Binding) -> bool:
    """Whether the node is valid as it is, and `bridge` only does what onnxruntime would: widen float16 to float32."""
    is_valid = all(dtype in schema.allowed[variable] for variable, dtype in binding)
    return is_valid and usable == binding and bridge == _with_float32(binding)


def _without_failing_dtypes(node: Node, binding: _Binding) -> _Binding:
    """The scatters list half-precision kernels, which load and then fail if the node has a reduction."""
    if node.kind in _ONLY_IN_NEW_RELEASES:
        return tuple((variable, _ONLY_IN_NEW_RELEASES[node.kind].get(dtype, dtype)) for variable, dtype in binding)
    if node.kind not in ("ScatterElements", "ScatterND") or node.settings.get("reduction", "none") == "none":
        return binding
    return tuple((variable, FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype) for variable, dtype in binding)


def _why_no_kernel(node: Node, schema: Schema, binding: _Binding, opset: int) -> str:
    """Returns the reason for refusing a node, which names another opset if that would help."""
    if cpu_kernels()[node.domain, node.op_type] and not _kernels_for(node.op_type, node.domain, schema.since):
        return f"onnxruntime has no {node.op_type} kernel at opset {opset}: ask for opset {schema.since - 1}"
    dtypes = ", ".join(dict.fromkeys(dtype_name(dtype) for _, dtype in binding))
    reason = f"onnxruntime has no {node.op_type} kernel for {dtypes}"
    usual = find_schema(node.op_type, "", CONVERTER_OPSET) if not node.domain else None
    if usual is not None and usual.inputs == schema.inputs and _find_bridge(node.op_type, "", usual.since, binding):
        return f"{reason} at opset {opset}: ask for opset {CONVERTER_OPSET}"
    return reason


def _run_in_dtypes(g: GraphBuilder, node: Node, schema: Schema, used: dict[str, DType]) -> list[str]:
    """Adds a copy of `node` with the dtype `used` for each type variable, and returns its results cast back."""

    def shifted(x: str) -> str:
        """Flips the top bit of a uint64, so that it keeps its order as an int64. A second flip restores it."""
        return g.op.Add(x, np.uint64(2**63)) if node.op_type in _ORDER_ONLY and g.get_type(x) == np.uint64 else x

    inputs = [x and g.op.Cast(shifted(x), to=used[schema.input_variable(i)]) for i, x in enumerate(node.operands)]
    pairs = zip(editor.repeat_node(g, node, inputs), node.results, strict=True)
    return [shifted(g.op.Cast(new, to=g.get_type(old))) for new, old in pairs]


@cache
def _find_bridge(op_type: str, domain: str, since: int, binding: _Binding) -> _Binding | None:
    """Returns the dtypes nearest to `binding` that onnxruntime can run, or None if there are none."""
    schema = find_schema(op_type, domain, since)
    assert schema is not None
    kernels = _kernels_for(op_type, domain, since)
    choices = [[(variable, other) for other in _substitute_dtypes(op_type, dtype)] for variable, dtype in binding]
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


def has_kernel(g: GraphBuilder, node: Node) -> bool:
    """Whether onnxruntime has the node's operator at the graph's opset, for any dtype."""
    schema = editor.as_call(g, node).schema
    return schema is not None and bool(_kernels_for(node.op_type, node.domain, schema.since))


def _kernels_for(op_type: str, domain: str, since: int) -> list[Any]:
    """Returns the kernels for one version of an operator. A kernel with no last version serves only its first."""
    ranges = ((kernel, *kernel.version_range) for kernel in cpu_kernels()[domain, op_type])
    return [kernel for kernel, first, last in ranges if first == since or first < since <= last < _NO_END]


def _substitute_dtypes(op_type: str, dtype: DType) -> list[DType]:
    """Returns the dtypes in which `op_type` computes the same result as in `dtype`, with the preferred ones first."""
    names = _WIDER.get(dtype.name, "").split()
    if dtype == np.uint64 and op_type in _SIGN_BLIND | _ORDER_ONLY:
        names.append("int64")
    elif dtype.kind in "iub" and op_type in _SELECTING:
        names += [name for name in ("float32", "float64") if np.dtype(name).itemsize > dtype.itemsize]
    return [dtype, *map(np.dtype, names)]


def _accepts(kernel: Any, binding: _Binding) -> bool:
    constraints = kernel.type_constraints
    return all(
        dtype in _parse_dtypes(tuple(constraints[variable])) for variable, dtype in binding if variable in constraints
    )


@cache
def _parse_dtypes(names: tuple[str, ...]) -> frozenset[DType | None]:
    return frozenset(map(parse_type, names))
