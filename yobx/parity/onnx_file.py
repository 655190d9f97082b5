"""The ONNX file under test."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from yobx._errors import ArgumentError
from yobx.builder.dtypes import element_type
from yobx.builder.export import PRODUCER, ExportedModel
from yobx.builder.metadata import TARGET_KEY, metadata_of
from yobx.builder.onnx_io.reader import read_model
from yobx.builder.shape_inference import read_type
from yobx.frontend.signature import Port
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.engines.engine import Engine, Runner
from yobx.parity.onnx_values import as_one_array
from yobx.parity.random_nodes import random_values_in


class OnnxFile:
    """An ONNX file, with the engine that runs it."""

    def __init__(
        self,
        path: Path,
        engine: Engine,
        settings: Mapping[str, np.ndarray] | None = None,
        saved: ExportedModel | None = None,
    ) -> None:
        """A caller that has just written the file gives that model as `saved`, so that only the engine reads it."""
        self.path, self.engine = path, engine
        #: The values of the inputs that `rewritten` has added. They are not among `inputs`.
        self.settings = dict(settings or {})
        model = saved or read_model(path)
        #: The model with its weights declared as inputs, so that their memory is freed.
        self.proto = model.with_weights_as_inputs()
        graph = model.skeleton.graph
        stored = {*self.settings, *(tensor.name for tensor in (*graph.initializer, *model.weights))}
        self.inputs = [_input_port(info) for info in graph.input if info.name not in stored]
        self.is_from_yobx = self.proto.producer_name == PRODUCER
        #: Whether the file and its engine are both meant for NaN, infinity and empty inputs too.
        self.is_exact = TARGET_KEY not in metadata_of(self.proto) and not engine.is_external
        self.output_names = [info.name for info in graph.output]
        self._runners: list[Runner] = []

    @property
    def runner(self) -> Runner:
        """The function that runs the file. Reading it raises `RunError` if the engine cannot load the file."""
        if not self._runners:
            self._runners.append(self.engine.open_file(self.path))
        return self._runners[0]

    def run(self, feed: Mapping[str, np.ndarray], seconds: float | None = None) -> list[np.ndarray]:
        return [*map(as_one_array, self.runner({**feed, **self.settings}, seconds))]

    def rewritten(
        self, change: Callable[[onnx.ModelProto], None], settings: Mapping[str, np.ndarray], files: ExitStack
    ) -> OnnxFile:
        """Returns a changed copy, which takes the scalars in `settings` as further inputs. It lasts as `files` does."""
        model = read_model(self.path)
        change(model.skeleton)
        for name, x in settings.items():
            model.skeleton.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type(x.dtype), []))
        path = files.enter_context(temporary_model())
        save_model(ExportedModel(model.skeleton, model.weights), path)
        return OnnxFile(path, self.engine, {**self.settings, **settings})

    def given(self, settings: Mapping[str, np.ndarray]) -> OnnxFile:
        """Returns the file with other values for its `settings`. The two share one session."""
        other = copy(self)
        other.settings = {**self.settings, **settings}
        return other

    @cached_property
    def random_outputs(self) -> list[bool]:
        """For each output, whether it depends on a random operator."""
        random = random_values_in(self.proto.graph, set())
        return [name in random for name in self.output_names]


def port_of(info: onnx.ValueInfoProto) -> Port | None:
    """Returns the port for an input or an output of a graph, or None if it is not a tensor."""
    dtype, shape = read_type(info.type)
    return None if dtype is None else Port(info.name, dtype, None if shape is None else tuple(shape))


def _input_port(info: onnx.ValueInfoProto) -> Port:
    if (port := port_of(info)) is None:
        raise ArgumentError(f"the ONNX model's input {info.name!r} is not a tensor")
    return port
