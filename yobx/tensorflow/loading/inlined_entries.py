"""Makes a `StoredGraph` of a signature or a stored trace of a TensorFlow 2 SavedModel, so that it can be cut."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tensorflow as tf

from yobx.frontend.port_names import key_name
from yobx.tensorflow.analysis.graph_defs import functions_of
from yobx.tensorflow.internals import captured_tensor, decode_structure, flatten_with_paths, load_objects
from yobx.tensorflow.loading.inlining import inlined_graph
from yobx.tensorflow.loading.object_graphs import find_entry, prune_and_audit
from yobx.tensorflow.safety.allowed_ops import Trust
from yobx.tensorflow.tf1.endpoints import Endpoints
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.composite_tensors import part_names
from yobx.tensorflow.tracing.sources import NamedInputs


def is_cut(meta_graph: Any, entry: str, inputs: NamedInputs | None, outputs: Sequence[str] | None) -> bool:
    """Whether the user's names ask for a part of the function, and not only for an order of its inputs and outputs."""
    if not inputs and not outputs:
        return False
    input_keys, output_keys = _keys(meta_graph, entry)
    given, wanted = ({name.removesuffix(":0") for name in names or ()} for names in (inputs, outputs))
    if not wanted <= set(output_keys):
        return True
    if not inputs or given == set(input_keys):
        return False
    # Specs may bring new names for the function's own inputs.
    ends = Endpoints(entry_graph(meta_graph, Path(), entry, lambda op_type: False), None)
    return None in inputs.values() or all(map(ends.find_input, inputs))


def entry_graph(meta_graph: Any, folder: Path, entry: str, trusts: Trust) -> StoredGraph:
    objects = meta_graph.object_graph_def
    _, name = find_entry(objects.nodes, entry)
    graph_def, arguments, results = inlined_graph(meta_graph, name)
    captured_ids = list(objects.concrete_functions[name].bound_inputs)
    count = len(arguments) - len(captured_ids)
    input_keys, output_keys = _keys(meta_graph, entry)
    inputs = {key: f"{argument}:0" for key, argument in zip(input_keys, arguments, strict=False)}
    outputs = dict(zip(output_keys, results, strict=False))
    aliases = {f"{key}:0": tensor for key, tensor in (outputs | inputs).items()}
    if entry in meta_graph.signature_def:  # `saved_model_cli` shows these names.
        definition = meta_graph.signature_def[entry]
        for infos, tensors in ((definition.inputs, inputs), (definition.outputs, outputs)):
            aliases |= {info.name: tensors[key] for key, info in infos.items() if key in tensors}

    @cache
    def load() -> Any:
        prune_and_audit(meta_graph, None, trusts)
        return load_objects(meta_graph, str(folder))

    def load_captured() -> list[Any]:
        return [x if isinstance(x, tf.Variable) else captured_tensor(x) for x in map(load(), captured_ids)]

    return StoredGraph(
        graph_def,
        inputs=inputs,
        outputs=outputs,
        aliases=aliases,
        captured=arguments[count:],
        load_captured=load_captured,
    )


def _keys(meta_graph: Any, entry: str) -> tuple[list[str], list[str]]:
    """Returns the names of the function's inputs and of its outputs, in the order of its FunctionDef."""
    objects = meta_graph.object_graph_def
    node_id, name = find_entry(objects.nodes, entry)
    stored, function = objects.concrete_functions[name], functions_of(meta_graph.graph_def)[name]
    count = len(function.signature.input_arg) - len(stored.bound_inputs)
    inputs = list(objects.nodes[node_id].bare_concrete_function.argument_keywords) or [
        function.arg_attr[position].attr["_user_specified_name"].s.decode() or arg.name
        for position, arg in enumerate(function.signature.input_arg[:count])
    ]
    leaves = [(path, y) for path, y in flatten_with_paths(decode_structure(stored.output_signature)) if y is not None]
    named = ((key_name(path) or f"output_{index}", y) for index, (path, y) in enumerate(leaves))
    return inputs, [part for key, y in named for part in part_names(key, y)]
