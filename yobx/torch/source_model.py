"""The `SourceModel` for PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import sympy
import torch
from torch.export import ExportedProgram

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.capabilities import Inventory
from yobx.torch import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.torch.program_conversion import convert_program
from yobx.torch.registry import Converter
from yobx.torch.tracing.arguments import Arguments
from yobx.torch.tracing.inventory import inventory
from yobx.torch.tracing.threads import pytorch_lock
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.walk import PyTorchWalk, add_weight
from yobx.torch.valid_sizes.assumptions import valid_sizes
from yobx.torch.valid_sizes.size_checks import with_size_check
from yobx.torch.valid_sizes.trace_comparison import is_same_graph
from yobx.torch.valid_sizes.trials import Trials


class PyTorchModel(TracedProgram):
    """A traced program that can be converted. Its first conversion also finds the sizes at which the trace is valid."""

    def __init__(
        self,
        source: torch.nn.Module | ExportedProgram,
        exported: ExportedProgram,
        arguments: Arguments,
        converters: Mapping[str, Converter],
    ) -> None:
        super().__init__(source, exported, arguments)
        self._converters = converters

    @pytorch_lock()
    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        walk = PyTorchWalk(
            self._converters, self.declared_ranges(self.exported), is_program=self.source is self.exported
        )
        results = convert_program(g, walk, self, self.functional, inputs, partial(add_weight, g))
        if self.valid_sizes is None:
            trials = Trials(self, walk.decompositions.used)
            self.valid_sizes = valid_sizes(self, trials, partial(is_same_graph, self, self._converters))
        for warning in self.warnings:
            g.warn(warning)
        return results if self.valid_sizes is sympy.true else with_size_check(g, self, inputs, results)

    def inventory(self) -> Inventory:
        return inventory(self)
