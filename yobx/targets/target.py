"""What yobx needs to know of a runtime."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from yobx._errors import ArgumentError, ConversionError, Refusal
from yobx.builder.dtypes import DType
from yobx.builder.export import ExportedModel
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.metadata import TARGET_KEY, metadata_of
from yobx.builder.onnx_io.importer import opsets_of
from yobx.parity.engines.engine import STAND_IN, Engine
from yobx.passes.runner import TargetPasses


@dataclass(frozen=True, kw_only=True)
class Int8Form:
    """How a runtime wants a model in 8 bits. An int8 value has a zero point of 0."""

    activations: DType = np.dtype(np.uint8)  # noqa: RUF009
    #: On an x86 processor without VNNI, the products of uint8 and int8 saturate, and those of two uint8 do not.
    weights: DType = np.dtype(np.uint8)  # noqa: RUF009
    #: Whether its integer kernels need a bias in int32, and a QuantizeLinear behind a convolution.
    is_fully_integer: bool = True
    #: Whether a float layer's int8 weights go through Cast and Mul, and not DequantizeLinear. onnxruntime folds the
    #: former when it loads a file. It runs the latter in each call, or turns it into a slower product.
    casts_weights: bool = True


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    default_opset: int
    #: Returns the opsets that the runtime loads. It is a function, since the installed runtime may have to be asked.
    opsets: Callable[[], range]
    #: For a target that stands for several runtimes, the newest opset that all of them load.
    newest_common_opset: int | None = None
    #: Returns, for an opset, the passes that work around the runtime's faults and missing kernels.
    workarounds: Callable[[int], TargetPasses]
    #: Raises `ConversionError` unless the runtime loads the model. Returns warnings.
    check_load: Callable[[ExportedModel], list[str]]
    #: What `verify` runs the file on by default, if it is installed.
    engine: Engine
    #: Whether its files are right for NaN, infinity and empty inputs too.
    is_exact: bool = True
    #: Returns the nodes of a graph that the runtime lacks, or that the target would rewrite. It may change the graph.
    find_misfits: Callable[[GraphBuilder], list[Refusal]] | None = None
    #: Returns only the nodes that the runtime lacks.
    find_obstacles: Callable[[GraphBuilder], list[Refusal]] | None = None
    int8_form: Int8Form = field(default_factory=Int8Form)

    @property
    def installed_engine(self) -> Engine:
        return self.engine if self.engine.is_installed else STAND_IN

    @property
    def metadata(self) -> dict[str, str]:
        """What a file stores about its target, so that `verify` and `optimize` know what it promises."""
        return {} if self.is_exact else {TARGET_KEY: self.name}

    @property
    def caveats(self) -> list[str]:
        """What the user gives up by choosing this target."""
        caveat = f"With the target {self.name}, the file is right for finite inputs that are not empty."
        return [] if self.is_exact else [caveat]

    def choose_opset(self, requested: int | None) -> int:
        if requested is None or requested == self.default_opset:
            return self.default_opset
        if not isinstance(requested, int) or requested not in self.opsets():
            opsets = self.opsets()
            raise ArgumentError(f"opset {requested!r} is not one that yobx writes: choose {opsets[0]} to {opsets[-1]}")
        return requested

    def misfits_of(self, model: ExportedModel, to_graph: Callable[[ExportedModel], GraphBuilder]) -> list[Refusal]:
        """Returns why a file does not fit as it is. `to_graph` imports the file, where its nodes must be looked at."""
        if not self.is_exact and metadata_of(model.skeleton).get(TARGET_KEY) == self.name:
            return []
        opset, newest = opsets_of(model.skeleton).get("", 0), self.newest_common_opset or self.opsets()[-1]
        if opset > newest:
            return [Refusal(f"Opset {opset}", "the whole graph", f"the runtimes of this target stop at {newest}")]
        if self.find_misfits is not None:
            return self.find_misfits(to_graph(model))
        try:
            warnings = self.check_load(model)
        except ConversionError as error:
            warnings = [error.reason]
        return [Refusal("Loading", "the whole graph", text) for text in warnings]

    def without_passes(self, *functions: Callable[[GraphBuilder], None]) -> Target:
        """Returns a target without those of its `last` passes that run these functions."""

        def workarounds(opset: int) -> TargetPasses:
            passes = self.workarounds(opset)
            return replace(passes, last=[step for step in passes.last if step.run not in functions])

        return replace(self, workarounds=workarounds)

    def without_workarounds(self) -> Target:
        """Returns a target whose files follow only ONNX's specification. The runtime may get such a file wrong."""
        return replace(self, workarounds=lambda opset: TargetPasses())
