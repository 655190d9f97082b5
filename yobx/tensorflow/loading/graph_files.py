"""Loads frozen graphs, and the checkpoints of TensorFlow 1."""

from __future__ import annotations

import tensorflow as tf

from yobx.frontend.formats import ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.tensorflow.loading.file_access import ScratchFolder, checkpoint_files, is_literal_path, read_proto
from yobx.tensorflow.tf1.graph_sources import graph_source
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.sources import NamedInputs, Source


def graph_file_source(file: ModelFile, options: LoadOptions, inputs: NamedInputs | None) -> Source:
    message = read_proto(file, tf.compat.v1.MetaGraphDef, tf.compat.v1.GraphDef)
    if isinstance(message, tf.compat.v1.GraphDef):
        return graph_source(StoredGraph(message), options.trusts, inputs, options.outputs)
    prefix = file.path.absolute().with_suffix("")
    parts = checkpoint_files(prefix, file.path) if message.saver_def.restore_op_name else []
    if not is_literal_path(prefix):
        scratch = ScratchFolder({"model" + part.name.removeprefix(prefix.name): part for part in parts})
        prefix = scratch.path / "model"
    return graph_source(StoredGraph(message.graph_def, message, prefix), options.trusts, inputs, options.outputs)
