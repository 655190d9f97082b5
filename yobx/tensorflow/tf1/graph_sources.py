"""Makes a `Source` of a frozen graph, a checkpoint, or a SavedModel of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.tensorflow.safety.allowed_ops import Trust
from yobx.tensorflow.tf1.endpoints import Nodes, default_inputs, default_outputs
from yobx.tensorflow.tf1.graph_cut import GraphCut
from yobx.tensorflow.tf1.replay import Replay
from yobx.tensorflow.tf1.stored_graph import RestoredGraph, StoredGraph
from yobx.tensorflow.tracing.sources import NamedInputs, Source, by_name


def graph_source(
    stored: StoredGraph,
    trusts: Trust,
    inputs: NamedInputs | None,
    outputs: Sequence[str] | None,
    input_tensors: Mapping[str, str] | None = None,
    output_tensors: Mapping[str, str] | None = None,
) -> Source:
    """Returns the part of the graph between `inputs` and `outputs`. Where either is None, it is inferred.

    `input_tensors` and `output_tensors` map the keys of a SavedModel's signature to the names of tensors.
    """
    nodes = Nodes(stored.graph_def)
    input_tensors, output_tensors = input_tensors or {}, output_tensors or {}
    if inputs and None not in inputs.values() and not all(name in input_tensors or nodes.has(name) for name in inputs):
        inputs = None  # The specs' names are new names for the inputs, and not tensors of the graph.
    outputs = outputs or default_outputs(nodes)
    results = [nodes.tensor(output_tensors.get(name, name)) for name in outputs]
    inputs = inputs or dict.fromkeys(default_inputs(nodes, results))
    given = {nodes.tensor(input_tensors.get(name, name)): spec for name, spec in inputs.items()}
    if len(given) < len(inputs):
        raise ArgumentError(f"two of the inputs {list(inputs)} are the same tensor")
    cut = GraphCut(stored.graph_def, nodes, given, results)
    restored = RestoredGraph(stored, cut, trusts)

    def call(*arguments: tf.Tensor) -> list[Any]:
        known = {tensor.op: [x] for tensor, x in zip(restored.inputs, arguments, strict=True)}
        return Replay.of(restored.graph, restored.values | known).tensors(restored.outputs)

    names = [name.removesuffix(":0") for name in inputs]
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for spec, name in zip(cut.specs, names, strict=True)]
    return Source(
        call,
        specs,
        names,
        [name.removesuffix(":0") for name in outputs],
        align=lambda entries: by_name(entries, names),
        enforces_sizes=False,
        original=restored.run,
        is_cut=True,
        warnings=[f"{name!r} keeps its default value: name it among the inputs to feed it." for name in cut.defaults],
    )
