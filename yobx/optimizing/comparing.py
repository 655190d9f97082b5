"""Compares an optimised model with the file that it was made from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from yobx._errors import ConversionError
from yobx._runtime import cpu_kernels
from yobx.builder.export import ExportedModel
from yobx.builder.importing import all_graphs, is_known, opsets_of
from yobx.locating import compare
from yobx.optimizing import Optimized
from yobx.optimizing.aten_arguments import operator_of
from yobx.optimizing.original import Original
from yobx.output.saving import save_model, temporary_model
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines import Engine
from yobx.parity.onnx_file import OnnxFile

#: With Identity in their place, what follows from them can be compared by value.
_RANDOM_LIKE = ("RandomNormalLike", "RandomUniformLike")


def compare_with_original(
    path: Path, original: ExportedModel, optimized: Optimized, feeds: Sequence[Any] | None, tolerance: Tolerance
) -> Report | None:
    """Random nodes and those that onnxruntime lacks are left out of both. None if the original needs the latter."""
    (before, replaced), (after, _) = _with_stand_ins(original), _with_stand_ins(optimized.model)
    has_unknown = not set(replaced) <= set(_RANDOM_LIKE)
    with temporary_model() as first, temporary_model() as second:
        if replaced:
            save_model(before, path := first)
        save_model(after, second)
        try:
            source = Original(before, OnnxFile(path, Engine()))
        except ConversionError:
            if has_unknown:
                return None
            raise
        verification = compare(source, OnnxFile(second, Engine()), feeds, tolerance, None, optimized.recipe)
    if replaced:
        verification.report.notes.append(f"Identity stood in for {', '.join(replaced)} on both sides")
    return None if has_unknown and verification.trial is None else verification.report


def _with_stand_ins(model: ExportedModel) -> tuple[ExportedModel, list[str]]:
    """Also gives the op types that it replaced."""
    skeleton, replaced = model.copy_of_skeleton(), dict[str, None]()
    opsets, functions = opsets_of(skeleton), {(function.domain, function.name) for function in skeleton.functions}
    for graph in reversed(list(all_graphs(skeleton.graph))):
        nodes = []
        for node in graph.node:
            kind = node.domain, node.op_type
            has_kernel = node.op_type != "ATen" and cpu_kernels().get(kind)
            runs = is_known(node, opsets) or kind in functions or has_kernel or operator_of(node)
            if (runs and node.op_type not in _RANDOM_LIKE) or not any(node.input):
                nodes.append(node)
            else:
                replaced[node.op_type] = None
                nodes += (_stand_in(node, name) for name in node.output if name)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return ExportedModel(skeleton, model.weights), list(replaced)


def _stand_in(node: onnx.NodeProto, result: str) -> onnx.NodeProto:
    first = next(filter(None, node.input))
    dtype = next((entry.i for entry in node.attribute if entry.name == "dtype" and node.op_type in _RANDOM_LIKE), None)
    return onnx.helper.make_node("Cast" if dtype else "Identity", [first], [result], to=dtype)
