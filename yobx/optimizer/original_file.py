"""The original ONNX file in the role of the source, for `verify` to compare the optimised file with."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder import editor
from yobx.builder.dtypes import DType, is_float
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_nodes, import_model
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.stepper import Stepper
from yobx.frontend.capabilities import Traits
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.port_names import name_axes
from yobx.frontend.runs import Sample, SourceError, SourceTimeout, perturbed
from yobx.frontend.signature import Port, Signature
from yobx.frontend.tape import Tape
from yobx.optimizer.aten_arguments import operator_of
from yobx.optimizer.aten_reference import OPERATORS
from yobx.parity.engines.engine import RunError, Runner, reference_runner
from yobx.parity.inputs.random_values import as_offsets
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.onnx_values import as_one_array
from yobx.parity.random_nodes import draw_inputs, fix_draws


class OriginalFile:
    """A `RunnableModel`. It needs no `build`, since the optimiser imports the graph itself."""

    def __init__(self, model: ExportedModel, file: OnnxFile, files: ExitStack) -> None:
        """`files` keeps the copy of the file in which the draws are fixed."""
        self._model, self._file, self._files = model, file, files
        self._nodes = list(all_nodes(model.skeleton.graph))
        shapes = name_axes({port.name: port.shape for port in file.inputs if port.shape is not None})
        inputs = [Port(port.name, port.dtype, shapes.get(port.name)) for port in file.inputs]
        self.signature = Signature(inputs, file.output_names)
        self.examples = [None] * len(inputs)
        self._has_aten = any(map(operator_of, self._nodes))
        try:
            self._runner = reference_runner(model, OPERATORS, strict=False) if self._has_aten else file.runner
        except RunError as error:
            raise ConversionError(f"the input does not load, so nothing can be compared with it: {error}") from error

    def with_fixed_draws(self, draws: FixedDraws) -> OriginalFile:
        model, file = self._without_draws
        return OriginalFile(model, file.given(draw_inputs(draws)), self._files)

    @cached_property
    def _without_draws(self) -> tuple[ExportedModel, OnnxFile]:
        file = self._file.rewritten(fix_draws, draw_inputs(FixedDraws(0.5)), self._files)
        return read_model(file.path), file

    def flatten(self, feed: Any) -> list[Any]:
        return list(feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        """Redraws each input that holds an embedding bag's offsets, so that they rise from 0 within its indices."""
        given = {port.name: x for port, x in zip(self.signature.inputs, feed, strict=True)}
        for node in self._nodes:
            if operator_of(node) != "embedding_bag" or len(node.input) < 3:
                continue
            indices, offsets = given.get(node.input[1]), given.get(node.input[2])
            if offsets is not None and offsets.ndim == 1:
                count = 1 if indices is None else indices.size
                given[node.input[2]] = as_offsets(rng.integers(count + 1, size=len(offsets), dtype=offsets.dtype))
        return list(given.values())

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        return _results(self._runner, self._named(feed), seconds)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        arrays = {weight.name: weight.read() for weight in self._model.weights} | self._named(sample.feed)
        return _results(self._with_fed_weights, {name: perturbed(x, epsilon, rng) for name, x in arrays.items()}, None)

    @cached_property
    def _with_fed_weights(self) -> Runner:
        """A runner that takes the weights as inputs too, so that they can be perturbed."""
        return self._runner if self._has_aten else self._file.engine.open_unoptimized(self._file.proto)

    def record(self, sample: Sample) -> Tape:
        if self._has_aten:
            raise ConversionError("onnxruntime cannot run the input's ATen nodes")
        runner = NodeRunner(self._file.engine)
        tape = Stepper(self._model, self._named(sample.feed), self.signature.output_names, runner).run()
        for output, is_random in zip(tape.outputs, self._file.random_outputs, strict=True):
            output.is_random = is_random
        return tape

    def _named(self, feed: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {port.name: x for port, x in zip(self.signature.inputs, feed, strict=True)} | self._file.settings

    def traits(self) -> Traits:
        has_loop = any(node.op_type == "Loop" for node in self._nodes)
        return Traits(self._float_dtypes, any(self._file.random_outputs), has_loop)

    @cached_property
    def _float_dtypes(self) -> frozenset[DType]:
        try:
            g = import_model(self._file.proto, {})
            dtypes = {editor.fact(part, name).dtype for part, node in editor.walk(g) for name in node.results}
        except (ConversionError, LookupError, TypeError, ValueError):
            dtypes = {port.dtype for port in self.signature.inputs}
        return frozenset(dtype for dtype in dtypes if dtype is not None and is_float(dtype))


def _results(runner: Runner, feed: dict[str, np.ndarray], seconds: float | None) -> list[np.ndarray]:
    try:
        return [*map(as_one_array, runner(feed, seconds))]
    except RunError as error:
        raise (SourceTimeout if isinstance(error.__cause__, TimeoutError) else SourceError)(str(error)) from error
