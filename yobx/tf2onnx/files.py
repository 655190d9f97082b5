"""Jobs for model files, with the names that tf2onnx's command gives to their inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.tfjs_files import read_document
from yobx.tensorflow.analysis.graph_defs import functions_of, node_name
from yobx.tensorflow.internals import decode_structure, op_definition
from yobx.tensorflow.loading.graph_files import read_graph_file
from yobx.tensorflow.loading.model_files import as_conversion_errors, load
from yobx.tensorflow.loading.saved_models import read_meta_graph, signatures_of, stored_signatures, traces_of
from yobx.tensorflow.tf1.nodes import Nodes, full_name, results_of
from yobx.tensorflow.tracing.sources import choose_signature
from yobx.tf2onnx.functions import keras_job
from yobx.tf2onnx.jobs import Job, Tensor, named_tensors, result_tensors


def saved_model_job(
    file: ModelFile, options: LoadOptions, trace: int | None, inputs: Sequence[str], outputs: Sequence[str]
) -> Job:
    """Returns the job for a signature of a SavedModel, or for the trace of `__call__` that has the number `trace`."""
    meta_graph = read_meta_graph(file, options.tag)
    is_tf2 = meta_graph.HasField("object_graph_def")
    signatures = signatures_of(meta_graph)
    if trace is not None:
        name = f"__call__:{trace}"
        all_inputs, all_outputs = _trace_tensors(traces_of(meta_graph), name)
    else:
        default = signatures[0] if is_tf2 and signatures else None
        name = choose_signature(signatures, options.signature or default)
        definition = meta_graph.signature_def[name]
        all_inputs, all_outputs = _sorted_by_key(definition.inputs), _sorted_by_key(definition.outputs)
        if is_tf2:
            all_inputs = _signature_inputs(meta_graph, stored_signatures(meta_graph)[name])
            all_outputs = [replace(x, key=x.name) for x in result_tensors([x.key for x in all_outputs])]
    chosen_inputs, chosen_outputs = _chosen(all_inputs, inputs, is_tf2), _chosen(all_outputs, outputs, is_tf2)
    return Job(file.path, chosen_inputs, chosen_outputs, {"signature": name, "tag": options.tag})


def _sorted_by_key(infos: Mapping[str, Any]) -> list[Tensor]:
    return [Tensor(info.name, key, key) for key, info in sorted(infos.items())]


def _signature_inputs(meta_graph: Any, signature: Any) -> list[Tensor]:
    """Returns the inputs of a TensorFlow 2 signature, in the order of its function's placeholders."""
    name = signature.concrete_function_name
    placeholders = functions_of(meta_graph.graph_def)[name].signature.input_arg
    specs = decode_structure(meta_graph.object_graph_def.concrete_functions[name].canonicalized_input_signature)
    parts = zip(placeholders, tf.nest.flatten(specs), signature.argument_keywords, strict=False)
    return [Tensor(f"{placeholder.name}:0", spec.name, key) for placeholder, spec, key in parts]


def _trace_tensors(traces: Mapping[str, Any], name: str) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the inputs and the outputs of one trace of a SavedModel's `__call__`."""
    if name not in traces:
        choices = {key.rpartition(":")[2]: str(trace) for key, trace in traces.items() if key.startswith("__call__:")}
        raise ArgumentError(f"--concrete_function chooses among the traces of __call__, which are {choices}")
    arguments, results = tf.nest.flatten(traces[name].arguments), traces[name].results
    all_inputs = [Tensor(f"{x.name}:0", x.name) for x in arguments if isinstance(x, tf.TensorSpec)]
    count = len(tf.nest.flatten(results))
    keys = sorted(results) if isinstance(results, Mapping) and len(results) == count else [""] * count
    return all_inputs, [replace(x, key=keys[i] or f"output_{i}") for i, x in enumerate(result_tensors(keys))]


def _chosen(tensors: list[Tensor], names: Sequence[str], is_tf2: bool) -> list[Tensor]:
    """Returns the tensors that the user named, under those names, or all tensors if the user named none.

    The user may name any tensor, even one that is not in the signature.
    """
    if not names:
        return tensors
    own = {spelling: tensor for tensor in tensors if is_tf2 for spelling in tensor.spellings}
    found = (own.get(name) or own.get(f"{name}:0") or Tensor(name, name, name) for name in names)
    return [replace(tensor, name=name) for tensor, name in zip(found, names, strict=True)]


def keras_file_job(file: ModelFile, options: LoadOptions, shapes: Mapping[str, Any], uses_keras_2: bool) -> Job:
    """Returns the job for a Keras file, whose inputs and outputs keep their names in the traced graph, as in tf2onnx.

    The input names of a Sequential model depend on whether tf2onnx would load the file with Keras 2 or with Keras 3.
    """
    source = load(file, options, None)
    model = source.layer
    specs = (source.guess or source).inputs
    is_legacy = file.needs_keras_2 and (uses_keras_2 or file.format is Format.KERAS)
    if specs is not None and type(model).__name__ == "Sequential" and not is_legacy:
        specs = [tf.TensorSpec.from_spec(spec, f"args_{index}") for index, spec in enumerate(specs)]
    job = keras_job(model, specs, shapes)
    outputs = [replace(tensor, key=f"output_{index}") for index, tensor in enumerate(job.outputs)]
    outputs.sort(key=lambda tensor: tensor.name)
    job.inputs = [replace(tensor, name=tensor.graph_name) for tensor in job.inputs]
    identities = result_tensors([""] * len(outputs))
    job.outputs = [replace(identity, key=tensor.key) for identity, tensor in zip(identities, outputs, strict=True)]
    return job


def tfjs_graph_job(file: ModelFile, inputs: Sequence[str], outputs: Sequence[str]) -> Job:
    """Returns the job for a TensorFlow.js graph model.

    tf2onnx lists the inputs in the order of the graph. It reads only a signature at the top of the file, and takes
    its keys for names only if the user names no outputs.
    """
    with as_conversion_errors(file.path):
        stored = read_graph_file(file)
    nodes = Nodes(stored.graph_def)
    signature = {} if outputs else read_document(file.path).get("signature") or {}
    keys = {info.get("name"): key for key, info in (signature.get("inputs") or {}).items()}
    fed = set(map(node_name, stored.inputs.values()))
    inputs = inputs or [f"{name}:0" for name in nodes if name in fed]
    if not outputs and signature.get("outputs"):
        outputs = list(stored.outputs)
    elif not outputs:
        ends = set(map(node_name, stored.outputs.values()))
        counts = {x.name: len(list(results_of(x, op_definition(x.op)))) for x in nodes.values() if x.name in ends}
        outputs = [f"{name}:{index}" for name, count in counts.items() for index in range(count or 1)]
    return Job(file.path, [Tensor(full_name(x), keys.get(x, x), x) for x in inputs], named_tensors(outputs))
