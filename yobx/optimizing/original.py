"""The file that was optimised, as the source to compare the result with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx._signatures import name_axes
from yobx.builder.dtypes import DType
from yobx.builder.export import ExportedModel
from yobx.builder.importing import all_nodes
from yobx.locating.kernels import Kernels
from yobx.locating.stepping import Stepper
from yobx.optimizing.aten_arguments import operator_of
from yobx.optimizing.aten_reference import OPERATORS
from yobx.parity.engines import RunError, Runner, reference_runner
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.onnx_values import as_one_array
from yobx.parity.reference import Port, Sample, SourceError, SourceTimeout, StatePorts, perturbed
from yobx.parity.tape import Tape
from yobx.parity.values import as_offsets


class Original:
    """Implements `yobx.parity.Reference`."""

    def __init__(self, model: ExportedModel, file: OnnxFile) -> None:
        self._model, self._file, self._nodes = model, file, list(all_nodes(model.skeleton.graph))
        shapes = name_axes({port.name: port.shape for port in file.inputs if port.shape is not None})
        self.inputs = [Port(port.name, port.dtype, shapes.get(port.name)) for port in file.inputs]
        self.output_names = file.output_names
        self.examples: list[np.ndarray | None] = [None] * len(self.inputs)
        self._has_aten = any(map(operator_of, self._nodes))
        try:
            self._runner = reference_runner(model, OPERATORS, strict=False) if self._has_aten else file.runner
        except RunError as error:
            raise ConversionError(f"the input does not load, so nothing can be compared with it: {error}") from error

    @property
    def state(self) -> list[StatePorts]:
        return []

    def current_state(self) -> list[np.ndarray]:
        return []

    def flatten(self, feed: Any) -> list[Any]:
        return list(feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        """Offsets into an input of indices rise from 0, and stay within it."""
        given = {port.name: x for port, x in zip(self.inputs, feed, strict=True)}
        for node in self._nodes:
            indices, offsets = [*node.input[1:3], "", ""][:2]
            if operator_of(node) == "embedding_bag" and offsets in given and given[offsets].ndim == 1:
                count = given[indices].size if indices in given else 1
                given[offsets] = as_offsets(
                    rng.integers(count + 1, size=len(given[offsets]), dtype=given[offsets].dtype)
                )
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
        return self._runner if self._has_aten else self._file.engine.open_as_written(self._file.proto)

    def record(self, sample: Sample) -> Tape:
        if self._has_aten:
            raise ConversionError("onnxruntime cannot run the input's ATen nodes")
        return Stepper(self._model, self._named(sample.feed), self.output_names, Kernels(self._file.engine)).run()

    def _named(self, feed: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {port.name: x for port, x in zip(self.inputs, feed, strict=True)}

    def float_dtypes(self) -> set[DType]:
        return self._file.float_dtypes

    def is_random(self) -> bool:
        return any(self._file.random_outputs)

    def may_run_forever(self) -> bool:
        return any(node.op_type == "Loop" for node in self._nodes)


def _results(runner: Runner, feed: dict[str, np.ndarray], seconds: float | None) -> list[np.ndarray]:
    try:
        return [*map(as_one_array, runner(feed, seconds))]
    except RunError as error:
        raise (SourceTimeout if isinstance(error.__cause__, TimeoutError) else SourceError)(str(error)) from error
