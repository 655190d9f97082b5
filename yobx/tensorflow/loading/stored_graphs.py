"""Reads the graph of any model that can be cut, without loading its variables or running any of its ops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.signature import Port
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.loading.graph_files import read_graph_file
from yobx.tensorflow.loading.model_files import as_conversion_errors
from yobx.tensorflow.loading.saved_models import saved_model_graph
from yobx.tensorflow.tf1.cut_advice import advise_cut
from yobx.tensorflow.tf1.endpoints import Endpoints
from yobx.tensorflow.tf1.graph_sources import chosen_inputs
from yobx.tensorflow.tf1.nodes import VARIABLES, Nodes, results_of
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.sources import named_inputs

#: The ops whose results are the model's own values, which nobody cuts at.
_OWN_VALUES = (*VARIABLES, "Const", "ReadVariableOp")


def cut_for(source: Any, options: LoadOptions, refused: set[str]) -> dict[str, Any]:
    """Returns the `inputs` or `outputs` that cut ops of the `refused` types off the source, if it can be cut."""
    if (stored := _read(source, options)) is None:
        return {}
    ends = Endpoints(stored, options.outputs)
    return advise_cut(ends, list(chosen_inputs(ends, named_inputs(options.inputs))), refused)


def tensors_of(source: Any, options: LoadOptions) -> Iterator[tuple[str, Port]]:
    """Yields the op type and the port of each tensor at which the source can be cut."""
    if (stored := _read(source, options)) is None:
        raise ArgumentError(
            "only a SavedModel, a frozen graph, a checkpoint or a TensorFlow.js graph model has tensors that can be"
            " named"
        )
    nodes = Nodes(stored.graph_def)
    from_data = nodes.descendants(name for name, node in nodes.items() if _may_give_data(node, stored))
    for node in (node for name, node in nodes.items() if name in from_data and nodes.depths[name] <= 0):
        recorded = node.attr["shape"] if node.op == "Placeholder" else None
        shapes = [recorded.shape] if recorded else list(node.attr["_output_shapes"].list.shape)
        for index, (_, number) in enumerate(results_of(node, op_definition(node.op))):
            dtype = tf.as_dtype(number).base_dtype
            if node.op not in _OWN_VALUES and dtype.is_numpy_compatible:
                shape = tf.TensorShape(shapes[index] if index < len(shapes) else None)
                sizes = None if shape.rank is None else tuple(shape)
                yield node.op, Port(f"{node.name}:{index}", np.dtype(dtype.as_numpy_dtype), sizes)


def _may_give_data(node: Any, stored: StoredGraph) -> bool:
    return node.op.startswith(("Placeholder", "Iterator", "Queue", "Read")) and (
        node.name not in stored.captured and node.op not in _OWN_VALUES
    )


def _read(source: Any, options: LoadOptions) -> StoredGraph | None:
    if isinstance(source, tf.compat.v1.GraphDef):
        return StoredGraph(source)
    if not isinstance(source, ModelFile) or source.format not in (Format.GRAPH, Format.TFJS_GRAPH, Format.SAVED_MODEL):
        return None
    with as_conversion_errors(source.path):
        return saved_model_graph(source, options) if source.format is Format.SAVED_MODEL else read_graph_file(source)
