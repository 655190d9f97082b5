"""Compares an optimised model with the file that it was made from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx

from yobx._errors import ConversionError
from yobx._pipeline import verify_file
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_graphs, is_known, opsets_of
from yobx.optimizer.aten_arguments import operator_of
from yobx.optimizer.optimization import Optimized
from yobx.optimizer.original_file import OriginalFile
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import Engine
from yobx.parity.engines.onnxruntime_sessions import open_session
from yobx.parity.onnx_file import OnnxFile
from yobx.targets.onnxruntime.runtime import cpu_kernels


def compare_with_original(
    path: Path, original: ExportedModel, optimized: Optimized, feeds: Sequence[Any] | None, tolerance: Tolerance
) -> Report | None:
    """Verifies the optimised model against the `original`, which was read from `path`.

    On both sides, Identity replaces the nodes that onnxruntime lacks. Returns None if the original then does not run.
    """
    before, replaced = _with_placeholders(original)
    after, _ = _with_placeholders(optimized.model)
    with temporary_model() as before_path, temporary_model() as after_path, ExitStack() as files:
        if replaced or not _loads(path):  # `original` has its nodes sorted, which onnxruntime needs in a subgraph.
            path = before_path
            save_model(before, path)
        save_model(after, after_path)
        try:
            source = OriginalFile(before, OnnxFile(path, Engine()), files)
        except ConversionError:
            if replaced:
                return None
            raise
        file = OnnxFile(after_path, optimized.conversion.target.installed_engine)
        verification = verify_file(source, file, feeds, tolerance, None, optimized.conversion)
    if replaced:
        verification.report.notes.append(f"Identity stood in for {', '.join(replaced)} on both sides")
    return None if replaced and verification.trial is None else verification.report


def _loads(path: Path) -> bool:
    try:
        open_session(str(path), "DISABLE_ALL")
    except Exception:  # onnxruntime's errors share no narrower base class.
        return False
    return True


def _with_placeholders(model: ExportedModel) -> tuple[ExportedModel, list[str]]:
    """Returns a copy in which unknown nodes pass their first input through, and those nodes' op types."""
    skeleton = model.copy_of_skeleton()
    replaced: dict[str, None] = {}
    opsets = opsets_of(skeleton)
    functions = {(function.domain, function.name) for function in skeleton.functions}
    for graph in reversed(list(all_graphs(skeleton.graph))):
        nodes = []
        for node in graph.node:
            kind = node.domain, node.op_type
            has_kernel = node.op_type != "ATen" and cpu_kernels().get(kind)
            runs = is_known(node, opsets) or kind in functions or has_kernel or operator_of(node)
            if runs or not any(node.input):
                nodes.append(node)
            else:
                replaced[node.op_type] = None
                nodes += (_placeholder(node, name) for name in node.output if name)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return ExportedModel(skeleton, model.weights), list(replaced)


def _placeholder(node: onnx.NodeProto, result: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [next(filter(None, node.input))], [result])
