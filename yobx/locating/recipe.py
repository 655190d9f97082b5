"""How to convert a source again, with probes or with fewer passes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias

from yobx.builder import editor
from yobx.builder.export import ExportedModel, export
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.provenance import Mark
from yobx.passes import OPTIONAL_PASSES, run_passes

NewBuilder: TypeAlias = Callable[[], GraphBuilder]


@dataclass(frozen=True)
class Recipe:
    new_builder: NewBuilder
    #: Writes the source into a builder that it gets from its argument.
    walk: Callable[[NewBuilder], GraphBuilder]
    opset: int
    skipped: Collection[str] = ()

    @property
    def passes(self) -> list[str]:
        """The optional ones that it runs, in order."""
        return [name for name in OPTIONAL_PASSES if name not in self.skipped]

    def build(self, also_skipped: Collection[str] = ()) -> GraphBuilder:
        g = self.walk(self.new_builder)
        run_passes(g, self.opset, {*self.skipped, *also_skipped})
        return g

    def probed(self, also_skipped: Collection[str] = ()) -> tuple[ExportedModel, list[Mark]]:
        """As the converters wrote it, with a Probe on the result of each source op."""
        marks: list[Mark] = []

        def new_builder() -> GraphBuilder:
            editor.start_probing(g := self.new_builder(), marks)
            return g

        g = self.walk(new_builder)
        run_passes(g, self.opset, {*OPTIONAL_PASSES, *also_skipped})
        return export(g), marks
