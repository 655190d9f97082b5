"""The `SourceModel` for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.capabilities import Inventory
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Tape
from yobx.torch import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.torch.program_conversion import ProgramConversion
from yobx.torch.registry import Converter
from yobx.torch.trace_comparison import is_same_graph
from yobx.torch.tracing.arguments import Arguments
from yobx.torch.tracing.inventory import inventory
from yobx.torch.tracing.threads import pytorch_lock
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.walk import PyTorchWalk
from yobx.torch.valid_sizes.assumptions import valid_sizes
from yobx.torch.valid_sizes.paths import Path, trace_paths
from yobx.torch.valid_sizes.size_checks import with_size_check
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
        self._path: Path | None = None
        #: Adds a remedy to a refusal of `build`.
        self.advising: Callable[[], AbstractContextManager[None]] = nullcontext

    @pytorch_lock()
    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        with self.advising():
            return self._build(g, inputs)

    def _build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        walk = PyTorchWalk(
            self._converters, self.declared_ranges(self.exported), is_program=self.source is self.exported
        )
        self._path = self._path or trace_paths(self)
        results = ProgramConversion(g, walk, self, inputs).of_paths(self._path)
        if self.valid_sizes is None:
            self.valid_sizes = sympy.And(*(self._valid_sizes_of(path, walk) for path in self._path))
        for warning in self.warnings:
            g.warn(warning)
        return results if self.valid_sizes is sympy.true else with_size_check(g, self, inputs, results)

    def _valid_sizes_of(self, path: Path, walk: PyTorchWalk) -> Any:
        trials = Trials(path.program, walk.decompositions.used)
        return valid_sizes(path, trials, partial(is_same_graph, path.program, self._converters))

    def record(self, sample: Sample) -> Tape:
        """Records the trace of the path that the sample's sizes lead to."""
        sizes = self.space.sizes_of(sample.feed)
        paths = (path for path in self._path or () if self.space.holds(path.region, sizes))
        program = next((path.program for path in paths if self._path and self._path.forks), self)
        return TracedProgram.record(program.with_fixed_draws(self.fixed_draws), sample)

    def inventory(self) -> Inventory:
        return inventory(self)
