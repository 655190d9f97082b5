"""Builds a loaded model into a graph of its own."""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.provenance import ProbePoint
from yobx.frontend.protocols import BuildAgain, SourceModel


def translate(source: SourceModel, probes: list[ProbePoint] | None = None) -> GraphBuilder:
    """Has the front end write the source into a new graph.

    With a list of `probes`, each source op's result gets a Probe node, and an entry in that list.
    """
    signature = source.signature
    while True:
        g = GraphBuilder()
        if probes is not None:
            probes.clear()
            editor.start_probing(g, probes)
        inputs = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in signature.all_inputs]
        with suppress(BuildAgain):
            for name, result in zip(signature.all_output_names, source.build(g, inputs), strict=True):
                g.make_tensor_output(result, name=name)
            return g
