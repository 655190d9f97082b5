"""Makes a `Source` of the part of a stored graph that lies between the user's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.tensorflow.safety.allowed_ops import Trust
from yobx.tensorflow.tf1.endpoints import Endpoints
from yobx.tensorflow.tf1.graph_cut import GraphCut
from yobx.tensorflow.tf1.replay import Replay
from yobx.tensorflow.tf1.restored_graph import RestoredGraph
from yobx.tensorflow.tf1.side_effects import fit_effects
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.sources import NamedInputs, Source, by_name


def graph_source(
    stored: StoredGraph, trusts: Trust, inputs: NamedInputs | None, outputs: Sequence[str] | None
) -> Source:
    """Returns the part of the graph between `inputs` and `outputs`. Where either is None, it is inferred."""
    ends = Endpoints(stored, outputs)
    inputs = chosen_inputs(ends, inputs)
    features = ends.inputs(list(inputs))
    given = {tensor: inputs[name] for name, feature in features.items() for tensor in feature.tensors}
    is_function = stored.load_captured is not None
    results = fit_effects(stored.graph_def, ends.nodes, given, ends.outputs) if is_function else ends.outputs
    needed = ends.nodes.between(given, results)
    if missing := [name for name in ends.nodes.placeholders if name in needed]:
        error = ArgumentError(f"the outputs also need the placeholders {missing}: name them among the inputs")
        raise error.with_remedy(inputs=[*inputs, *ends.names_of(f"{name}:0" for name in missing)])
    cut = GraphCut(stored.graph_def, ends.nodes, given, results)
    restored = RestoredGraph(stored, cut, trusts)

    def call(*arguments: Any) -> list[Any]:
        tensors = tf.nest.flatten(arguments, expand_composites=True)
        known = {placeholder.op: [x] for placeholder, x in zip(restored.inputs, tensors, strict=True)}
        return Replay.of(restored.graph, restored.values | known).tensors(restored.outputs)

    names, parts = [name.removesuffix(":0") for name in inputs], iter(cut.specs)
    specs = [feature.spec(list(islice(parts, len(feature.tensors)))) for feature in features.values()]
    return Source(
        call,
        [
            tf.TensorSpec.from_spec(x, name) if isinstance(x, tf.TensorSpec) else x
            for x, name in zip(specs, names, strict=True)
        ],
        names,
        [name.removesuffix(":0") for name in ends.output_names],
        align=lambda entries: by_name(entries, names),
        enforces_sizes=is_function,
        original=None if is_function else restored.run,
        is_cut=True,
        owners=restored,
        warnings=[f"{name!r} keeps its default value: name it among the inputs to feed it." for name in cut.defaults],
    )


def chosen_inputs(ends: Endpoints, inputs: NamedInputs | None) -> NamedInputs:
    """Returns the user's inputs, or the graph's own if the user gave none, or only specs with new names for them."""
    if inputs is not None and (None in inputs.values() or all(map(ends.find_input, inputs))):
        return inputs
    return dict.fromkeys(ends.default_inputs())
