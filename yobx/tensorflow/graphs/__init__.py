"""A stored graph, in TensorFlow 1's manner, as a source.

The part between the chosen tensors is cut out and vetted. A session restores its variables and tables. The ops are then
written again as a function, with `tf.while_loop` and `tf.cond` in place of the cycles and dead tensors. That function
is what gets converted, while parity runs the original in the session.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.tensorflow.allowed_ops import Trust
from yobx.tensorflow.graphs.cutting import Cut
from yobx.tensorflow.graphs.endpoints import Nodes, plain_inputs, plain_outputs
from yobx.tensorflow.graphs.replay import Replay
from yobx.tensorflow.graphs.restoring import Restored, Stored
from yobx.tensorflow.sources import Named, Source, by_name

__all__ = ["Stored", "graph_source"]


def graph_source(
    stored: Stored,
    trusts: Trust,
    inputs: Named | None,
    outputs: Sequence[str] | None,
    takes: Mapping[str, str] | None = None,
    gives: Mapping[str, str] | None = None,
) -> Source:
    """`takes` and `gives` are a signature's names for tensors."""
    nodes, takes, gives = Nodes(stored.graph_def), takes or {}, gives or {}
    if inputs and None not in inputs.values() and not all(name in takes or nodes.has(name) for name in inputs):
        inputs = None  # These specs rename the inputs.
    outputs = outputs or plain_outputs(nodes)
    results = [nodes.tensor(gives.get(name, name)) for name in outputs]
    inputs = inputs or dict.fromkeys(plain_inputs(nodes, results))
    given = {nodes.tensor(takes.get(name, name)): spec for name, spec in inputs.items()}
    if len(given) < len(inputs):
        raise ArgumentError(f"two of the inputs {list(inputs)} are the same tensor")
    cut = Cut(stored.graph_def, nodes, given, results)
    restored = Restored(stored, cut, trusts)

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
