"""Loads frozen graphs, the checkpoints of TensorFlow 1, and the graph models of TensorFlow.js."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.tensorflow.loading.file_access import ScratchFolder, checkpoint_files, is_literal_path, read_proto
from yobx.tensorflow.loading.tfjs.graph_models import read_graph_model
from yobx.tensorflow.tf1.graph_sources import graph_source
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.sources import NamedInputs, Source


def graph_file_source(file: ModelFile, options: LoadOptions, inputs: NamedInputs | None) -> Source:
    stored = read_graph_file(file)
    if (prefix := stored.checkpoint) is not None:
        parts = checkpoint_files(prefix, file.path) if stored.meta_graph.saver_def.restore_op_name else []
        if not is_literal_path(prefix):
            scratch = ScratchFolder({"model" + part.name.removeprefix(prefix.name): part for part in parts})
            stored = replace(stored, checkpoint=scratch.path / "model")
    return graph_source(stored, options.trusts, inputs, options.outputs)


def read_graph_file(file: ModelFile) -> StoredGraph:
    if file.format is Format.TFJS_GRAPH:
        return read_graph_model(file)
    message = read_proto(file, tf.compat.v1.MetaGraphDef, tf.compat.v1.GraphDef)
    if isinstance(message, tf.compat.v1.GraphDef):
        return StoredGraph(message)
    return StoredGraph(message.graph_def, message, file.path.absolute().with_suffix(""))
