"""Frozen graphs, and the checkpoints of TensorFlow 1."""

from __future__ import annotations

import tensorflow as tf

from yobx._choice import Choice
from yobx._formats import ModelFile
from yobx.tensorflow.files.reading import Scratch, check_variables, is_literal, read_proto
from yobx.tensorflow.graphs import Stored, graph_source
from yobx.tensorflow.sources import Named, Source


def graph_file_source(file: ModelFile, choice: Choice, inputs: Named | None) -> Source:
    message = read_proto(file, tf.compat.v1.MetaGraphDef, tf.compat.v1.GraphDef)
    if isinstance(message, tf.compat.v1.GraphDef):
        return graph_source(Stored(message), choice.trusts, inputs, choice.outputs)
    prefix = file.path.absolute().with_suffix("")
    parts = check_variables(prefix, file.path) if message.saver_def.restore_op_name else []
    if not is_literal(prefix):
        scratch = Scratch({"model" + part.name.removeprefix(prefix.name): part for part in parts})
        prefix = scratch.path / "model"
    return graph_source(Stored(message.graph_def, message, prefix), choice.trusts, inputs, choice.outputs)
