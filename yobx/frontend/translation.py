"""Builds a loaded model into a graph of its own."""

from __future__ import annotations

from contextlib import suppress

from yobx._errors import ConversionError
from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.provenance import ProbePoint
from yobx.frontend.protocols import BuildAgain, SourceModel


def translate(source: SourceModel, probes: list[ProbePoint] | None = None) -> GraphBuilder:
    """Has the front end write the source into a new graph.

    With a list of `probes`, each source op's result gets a Probe node, and an entry in that list.
    """
    signature = source.signature
    names = signature.all_output_names
    if not names:
        raise ConversionError("the model has no outputs")
    while True:
        g = GraphBuilder()
        if probes is not None:
            probes.clear()
            editor.start_probing(g, probes)
        inputs = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in signature.all_inputs]
        with suppress(BuildAgain):
            results = source.build(g, inputs)
            if len(results) != len(names):
                raise ConversionError(f"the front end's `build` must return a value for each of {names}, got {results}")
            for name, result in zip(names, results, strict=True):
                g.make_tensor_output(result, name=name)
            return g
