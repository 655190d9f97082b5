"""What yobx needs to know of a runtime."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from yobx._errors import ArgumentError
from yobx.builder.export import ExportedModel
from yobx.parity.engines.engine import Engine
from yobx.passes.runner import TargetPasses


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    default_opset: int
    #: Returns the opsets that the runtime loads. It is a function, since the installed runtime may have to be asked.
    opsets: Callable[[], range]
    #: Returns, for an opset, the passes that work around the runtime's faults and missing kernels.
    workarounds: Callable[[int], TargetPasses]
    #: Raises `ConversionError` unless the runtime loads the model. Returns warnings.
    check_load: Callable[[ExportedModel], list[str]]
    #: What `verify` runs the file on by default.
    engine: Engine

    def choose_opset(self, requested: int | None) -> int:
        if requested is None or requested == self.default_opset:
            return self.default_opset
        if not isinstance(requested, int) or requested not in self.opsets():
            opsets = self.opsets()
            raise ArgumentError(f"opset {requested!r} is not one that yobx writes: choose {opsets[0]} to {opsets[-1]}")
        return requested

    def without_workarounds(self) -> Target:
        """Returns a target whose files follow only ONNX's specification. The runtime may get such a file wrong."""
        return replace(self, workarounds=lambda opset: TargetPasses())
