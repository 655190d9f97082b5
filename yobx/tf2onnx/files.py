"""The names that tf2onnx's command gives to the inputs and outputs of a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from yobx._choice import Choice
from yobx._errors import ArgumentError
from yobx._formats import Format, ModelFile
from yobx.tensorflow.files import load
from yobx.tensorflow.files.saved_models import read_meta_graph, signatures_of, stored_signatures, traces_of
from yobx.tensorflow.internals import decode_structure
from yobx.tensorflow.sources import choose_signature
from yobx.tensorflow.vetting import functions_of
from yobx.tf2onnx.functions import keras_job
from yobx.tf2onnx.jobs import Job, Tensor, as_named, find, identities


def saved_model_job(
    file: ModelFile, choice: Choice, trace: int | None, inputs: Sequence[str], outputs: Sequence[str]
) -> Job:
    meta_graph = read_meta_graph(file, choice.tag)
    is_tf2, signatures = meta_graph.HasField("object_graph_def"), signatures_of(meta_graph)
    if trace is not None:
        name = f"__call__:{trace}"
        takes, gives = _of_trace(traces_of(meta_graph), name)
    else:
        name = choose_signature(signatures, choice.signature or (signatures[0] if is_tf2 and signatures else None))
        definition = meta_graph.signature_def[name]
        takes, gives = _by_key(definition.inputs), _by_key(definition.outputs)
        if is_tf2:
            takes = _arguments(meta_graph, stored_signatures(meta_graph)[name])
            gives = [replace(x, key=x.name) for x in identities([x.key for x in gives])]
    chosen = (_chosen(takes, inputs, is_tf2), _chosen(gives, outputs, is_tf2))
    return Job(file.path, *chosen, {"signature": name, "tag": choice.tag})


def _by_key(infos: Mapping[str, Any]) -> list[Tensor]:
    return [Tensor(info.name, key, key) for key, info in sorted(infos.items())]


def _arguments(meta_graph: Any, signature: Any) -> list[Tensor]:
    name = signature.concrete_function_name
    placeholders = functions_of(meta_graph.graph_def)[name].signature.input_arg
    specs = decode_structure(meta_graph.object_graph_def.concrete_functions[name].canonicalized_input_signature)
    parts = zip(placeholders, tf.nest.flatten(specs), signature.argument_keywords, strict=False)
    return [Tensor(f"{placeholder.name}:0", spec.name, key) for placeholder, spec, key in parts]


def _of_trace(traces: Mapping[str, Any], name: str) -> tuple[list[Tensor], list[Tensor]]:
    if name not in traces:
        choices = {key.rpartition(":")[2]: str(trace) for key, trace in traces.items() if key.startswith("__call__:")}
        raise ArgumentError(f"--concrete_function chooses among the traces of __call__, which are {choices}")
    arguments, results = tf.nest.flatten(traces[name].arguments), traces[name].results
    takes = [Tensor(f"{x.name}:0", x.name) for x in arguments if isinstance(x, tf.TensorSpec)]
    count = len(tf.nest.flatten(results))
    keys = sorted(results) if isinstance(results, Mapping) and len(results) == count else [""] * count
    return takes, [replace(x, key=keys[i] or f"output_{i}") for i, x in enumerate(identities(keys))]


def _chosen(tensors: list[Tensor], names: Sequence[str], is_tf2: bool) -> list[Tensor]:
    """A tensor that the user names keeps that name. In TensorFlow 1's graphs it may be any."""
    if not names:
        return tensors
    return [replace(find(tensors, name), name=name) for name in names] if is_tf2 else as_named(names)


def keras_file_job(file: ModelFile, choice: Choice, shapes: Mapping[str, Any], uses_keras_2: bool) -> Job:
    """tf2onnx keeps the graph's names here. Those of a Sequential depend on which Keras it loads the file with."""
    source = load(file, choice, None)
    model, specs = source.owners, (source.guess or source).inputs
    is_legacy = file.needs_keras_2 and (uses_keras_2 or file.format is Format.KERAS)
    if specs is not None and type(model).__name__ == "Sequential" and not is_legacy:
        specs = [tf.TensorSpec.from_spec(spec, f"args_{index}") for index, spec in enumerate(specs)]
    job = keras_job(model, specs, shapes)
    outputs = [replace(tensor, key=f"output_{index}") for index, tensor in enumerate(job.outputs)]
    outputs.sort(key=lambda tensor: tensor.name)
    job.inputs = [replace(tensor, name=tensor.graph_name) for tensor in job.inputs]
    job.outputs = [replace(new, key=old.key) for new, old in zip(identities([""] * len(outputs)), outputs, strict=True)]
    return job
