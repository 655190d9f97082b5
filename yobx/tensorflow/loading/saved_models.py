"""Loads SavedModels: those of TensorFlow 2 as objects, and those of TensorFlow 1 as graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError, ConversionError
from yobx._text import format_shape, printable
from yobx.frontend.formats import ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.tensorflow.analysis.graph_defs import assets_of
from yobx.tensorflow.internals import SavedModel, decode_structure, load_objects
from yobx.tensorflow.loading.file_access import ScratchFolder, checkpoint_files, is_literal_path, own_files, read_proto
from yobx.tensorflow.loading.inlined_entries import entry_graph, is_cut
from yobx.tensorflow.loading.object_graphs import prune_and_audit
from yobx.tensorflow.tf1.graph_sources import graph_source
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.sources import (
    NamedInputs,
    Source,
    choose_signature,
    concrete_source,
    named_inputs,
    signature_source,
)


@dataclass(frozen=True)
class Trace:
    """The arguments and results of a stored trace of a function. A model without signatures converts from a trace."""

    arguments: Any
    results: Any

    def __str__(self) -> str:
        leaves = tf.nest.flatten(self.arguments)
        texts = (f"{x.dtype.name}{format_shape(x.shape)}" if isinstance(x, tf.TensorSpec) else repr(x) for x in leaves)
        return printable(f"({', '.join(texts)})")


def saved_model_source(file: ModelFile, options: LoadOptions, inputs: NamedInputs | None) -> Source:
    meta_graph = read_meta_graph(file, options.tag)
    folder = file.path.absolute().parent
    assets = [_asset_path(file.path, asset.filename) for asset in assets_of(meta_graph)]
    parts = [part for asset in assets for part in own_files(asset, file.path)]
    if meta_graph.HasField("object_graph_def") or meta_graph.saver_def.restore_op_name:
        parts += checkpoint_files(file.path.parent / "variables" / "variables", file.path)
    scratch = None
    if not is_literal_path(folder):
        scratch = ScratchFolder({str(part.relative_to(file.path.parent)): part for part in parts})
        folder = scratch.path
    try:
        source = _load(meta_graph, folder, options, inputs)
    except tf.errors.NotFoundError as error:  # A missing asset matters only if an op reads it.
        if not (missing := [asset for asset in assets if not asset.exists()]):
            raise
        path = printable(missing[0])
        raise ArgumentError(f"the model's asset {path} is missing, so copy or download all of its files") from error
    source.owners = source.owners, scratch
    return source


def saved_model_graph(file: ModelFile, options: LoadOptions) -> StoredGraph:
    """Returns the graph of the chosen signature, in the form in which it can be cut."""
    meta_graph = read_meta_graph(file, options.tag)
    return _stored_graph(meta_graph, file.path.absolute().parent, options, named_inputs(options.inputs))


def _load(meta_graph: Any, folder: Path, options: LoadOptions, inputs: NamedInputs | None) -> Source:
    if meta_graph.HasField("object_graph_def"):
        entry = _choose_entry(meta_graph, options.signature)
        if not is_cut(meta_graph, entry, inputs, options.outputs):
            return _whole_function(meta_graph, folder, entry, options)
    return graph_source(_stored_graph(meta_graph, folder, options, inputs), options.trusts, inputs, options.outputs)


def _whole_function(meta_graph: Any, folder: Path, entry: str, options: LoadOptions) -> Source:
    prune_and_audit(meta_graph, entry, options.trusts)
    loaded = load_objects(meta_graph, str(folder))(0)
    if entry in loaded.signatures:
        source = signature_source(loaded, entry)
    else:
        source = concrete_source(getattr(loaded, entry.rpartition(":")[0]).concrete_functions[0])
    source.owners = loaded
    return source


def _stored_graph(meta_graph: Any, folder: Path, options: LoadOptions, inputs: NamedInputs | None) -> StoredGraph:
    if meta_graph.HasField("object_graph_def"):
        return entry_graph(meta_graph, folder, _choose_entry(meta_graph, options.signature), options.trusts)
    stored = StoredGraph(meta_graph.graph_def, meta_graph, folder / "variables" / "variables", folder / "assets")
    signatures = signatures_of(meta_graph)
    if options.signature is None and (not signatures or (inputs and options.outputs and len(signatures) > 1)):
        return stored
    definition = meta_graph.signature_def[choose_signature(signatures, options.signature)]
    return replace(
        stored, inputs=dict(_tensor_names(definition.inputs)), outputs=dict(_tensor_names(definition.outputs))
    )


def read_meta_graph(file: ModelFile, tag: str | None) -> Any:
    """Returns the SavedModel's graph that has the comma-separated tags, or its default graph if `tag` is None."""
    return _choose_meta_graph(read_proto(file, SavedModel), tag)


def _choose_meta_graph(proto: Any, tag: str | None) -> Any:
    graphs = {frozenset(graph.meta_info_def.tags): graph for graph in proto.meta_graphs}
    wanted = frozenset(filter(None, map(str.strip, ("serve" if tag is None else tag).split(","))))
    if wanted in graphs:
        return graphs[wanted]
    if tag is None and len(graphs) == 1:
        return graphs.popitem()[1]
    choices = sorted(",".join(sorted(tags)) for tags in graphs)
    problem = "has no default graph" if tag is None else f"has no graph with the tags {tag!r}"
    error = ArgumentError(f"the SavedModel {problem}; choose one of {choices} with tag= or --tag")
    raise error.with_remedy(tag=next((tags for tags in choices if "serve" in tags), choices[0]))


def traces_of(meta_graph: Any) -> dict[str, Trace]:
    """Returns the stored traces of the model's functions, by `FUNCTION:NUMBER`."""
    objects, traces = meta_graph.object_graph_def, {}
    for child in objects.nodes[0].children if objects.nodes else ():
        for index, name in enumerate(objects.nodes[child.node_id].function.concrete_functions):
            stored = objects.concrete_functions[name]
            structures = stored.canonicalized_input_signature, stored.output_signature
            traces[f"{child.local_name}:{index}"] = Trace(*map(decode_structure, structures))
    return traces


def stored_signatures(meta_graph: Any) -> dict[str, Any]:
    """Returns the signatures of a TensorFlow 2 model by name, in the order in which the user gave them."""
    nodes = meta_graph.object_graph_def.nodes
    tables = [nodes[child.node_id] for root in nodes[:1] for child in root.children if child.local_name == "signatures"]
    return {
        child.local_name: nodes[child.node_id].bare_concrete_function for table in tables for child in table.children
    }


def signatures_of(meta_graph: Any) -> list[str]:
    """Returns the names of the signatures, without those that TensorFlow adds for its own use."""
    names = list(stored_signatures(meta_graph)) or sorted(meta_graph.signature_def)
    return [name for name in names if not name.startswith("__saved_model_")]


def entries_of(file: ModelFile, tag: str | None) -> tuple[list[str], str | None]:
    """Returns the names of the model's signatures, or else of its traces, and the default among them or None."""
    meta_graph = read_meta_graph(file, tag)
    names = signatures_of(meta_graph) or list(traces_of(meta_graph))
    try:
        return names, _choose_entry(meta_graph, None)
    except ArgumentError:
        return names, None


def _choose_entry(meta_graph: Any, wanted: str | None) -> str:
    """Returns the name of the signature or the trace to convert, or raises with the choices."""
    signatures = signatures_of(meta_graph)
    if wanted in signatures or (signatures and ":" not in (wanted or "")):
        return choose_signature(signatures, wanted)
    traces = traces_of(meta_graph)
    if wanted in traces or (wanted is None and len(traces) == 1):
        return wanted or next(iter(traces))
    if not traces:
        return choose_signature(signatures, wanted)
    problem = "has no signature" + ("" if wanted is None else f" {wanted!r}")
    choices = "".join(f"\n  {printable(name)} {trace}" for name, trace in traces.items())
    error = ArgumentError(
        f"the SavedModel {problem}; choose a stored function with signature= or --signature:{choices}"
    )
    raise error.with_remedy(signature=min(traces, key=lambda name: _rank_of_trace(name, traces[name])))


def _rank_of_trace(name: str, trace: Trace) -> tuple[bool, bool]:
    """Prefers the model's call, and a trace for inference, which has no argument such as `training=True`."""
    return not name.startswith("__call__:"), any(x is True for x in tf.nest.flatten(trace.arguments))


def _tensor_names(infos: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields each key of a signature with its tensor's name. A composite tensor gets a key for each component."""
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{key}_{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            yield from _tensor_names({f"{key}_{i}": part for i, part in enumerate(info.composite_tensor.components)})
        else:
            yield key, info.name


def _asset_path(graph_file: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts or "://" in name:
        raise ConversionError(f"the SavedModel's asset {printable(name)} lies outside its folder")
    return graph_file.parent / "assets" / name
