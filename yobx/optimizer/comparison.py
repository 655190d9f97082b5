"""Compares an optimised model with the file that it was made from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from yobx._errors import ConversionError
from yobx._pipeline import Conversion, verify_file
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_graphs, is_known, opsets_of
from yobx.optimizer.aten_arguments import operator_of
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import Engine
from yobx.parity.engines.onnxruntime_sessions import open_session
from yobx.parity.inputs.given_feeds import Feeds
from yobx.parity.onnx_file import OnnxFile
from yobx.targets.onnxruntime.runtime import cpu_kernels

if TYPE_CHECKING:
    from yobx.optimizer.original_file import OriginalFile


class LacksOperators(ConversionError):
    """onnxruntime lacks some of a file's operators, so that nothing can be compared with it."""


@dataclass(frozen=True)
class OriginalModel:
    """The `Original` of an optimised model. `path` is the file that `model` was read from, if there is one."""

    model: ExportedModel
    path: Path | None

    @contextmanager
    def opened(self) -> Iterator[OriginalFile]:
        """Yields the model as it is, for which onnxruntime needs every operator."""
        if replaced := _with_placeholders(self.model)[1]:
            raise LacksOperators(f"no error can be measured, since onnxruntime lacks {', '.join(replaced)}")
        with self._as_source(self.model, self.path) as source:
            yield source

    def compare(
        self,
        model: ExportedModel,
        conversion: Conversion,
        engine: Engine,
        feeds: Feeds | None,
        tolerance: Tolerance,
        locate: bool | None,
    ) -> Report:
        """On both sides, Identity replaces the nodes that onnxruntime lacks."""
        before, replaced = _with_placeholders(self.model)
        lacking = LacksOperators(f"nothing can be compared, since onnxruntime lacks {', '.join(replaced)}")
        with temporary_model() as path, ExitStack() as files:
            save_model(_with_placeholders(model)[0], path)
            try:
                source = files.enter_context(self._as_source(before, None if replaced else self.path))
            except ConversionError as error:
                raise lacking if replaced else error from None
            verification = verify_file(source, OnnxFile(path, engine), feeds, tolerance, locate, conversion)
        if replaced and verification.trial is None:
            raise lacking
        if replaced:
            verification.report.notes.append(f"Identity stood in for {', '.join(replaced)} on both sides")
        return verification.report

    @contextmanager
    def _as_source(self, model: ExportedModel, path: Path | None) -> Iterator[OriginalFile]:
        from yobx.optimizer.original_file import OriginalFile  # It loads the reference engine.

        with temporary_model() as copy, ExitStack() as files:
            if path is None or not _loads(path):  # `model` has its nodes sorted, which onnxruntime needs in a subgraph.
                save_model(model, path := copy)
            yield OriginalFile(model, OnnxFile(path, Engine()), files)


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
