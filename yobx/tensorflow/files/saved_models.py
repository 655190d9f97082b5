"""SavedModels. TensorFlow 2's are loaded as objects, and TensorFlow 1's as graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from yobx._choice import Choice
from yobx._errors import ArgumentError, ConversionError
from yobx._formats import ModelFile
from yobx._text import format_shape, printable
from yobx.tensorflow.files.object_graphs import keep_what_runs
from yobx.tensorflow.files.reading import Scratch, check_variables, is_literal, own_files, read_proto
from yobx.tensorflow.graphs import Stored, graph_source
from yobx.tensorflow.internals import SavedModel, decode_structure, load_objects
from yobx.tensorflow.sources import Named, Source, choose_signature, concrete_source, signature_source
from yobx.tensorflow.vetting import assets_of


@dataclass(frozen=True)
class Trace:
    """A stored trace of one of the model's functions, which serves where it has no signature."""

    arguments: Any
    results: Any

    def __str__(self) -> str:
        leaves = tf.nest.flatten(self.arguments)
        texts = (f"{x.dtype.name}{format_shape(x.shape)}" if isinstance(x, tf.TensorSpec) else repr(x) for x in leaves)
        return printable(f"({', '.join(texts)})")


def saved_model_source(file: ModelFile, choice: Choice, inputs: Named | None) -> Source:
    meta_graph, folder = read_meta_graph(file, choice.tag), file.path.absolute().parent
    parts = [part for asset in assets_of(meta_graph) for part in _asset_files(file.path, asset.filename)]
    is_tf2 = meta_graph.HasField("object_graph_def")
    if is_tf2 or meta_graph.saver_def.restore_op_name:
        parts += check_variables(file.path.parent / "variables" / "variables", file.path)
    scratch = None if is_literal(folder) else Scratch({str(part.relative_to(file.path.parent)): part for part in parts})
    folder = scratch.path if scratch else folder
    if not is_tf2:
        return _as_graph(meta_graph, folder, choice, inputs)
    entry = _choose_entry(meta_graph, choice.signature)
    keep_what_runs(meta_graph, entry, choice.trusts)
    loaded = load_objects(meta_graph, str(folder))
    if entry in loaded.signatures:
        source = signature_source(loaded, entry)
    else:
        source = concrete_source(getattr(loaded, entry.rpartition(":")[0]).concrete_functions[0])
    source.owners = loaded, scratch
    return source


def read_meta_graph(file: ModelFile, tag: str | None) -> Any:
    return _tagged(read_proto(file, SavedModel), tag)


def _tagged(proto: Any, tag: str | None) -> Any:
    graphs = {frozenset(graph.meta_info_def.tags): graph for graph in proto.meta_graphs}
    wanted = frozenset(filter(None, map(str.strip, ("serve" if tag is None else tag).split(","))))
    if wanted in graphs:
        return graphs[wanted]
    if tag is None and len(graphs) == 1:
        return graphs.popitem()[1]
    choices = sorted(",".join(sorted(tags)) for tags in graphs)
    problem = "has no default graph" if tag is None else f"has no graph with the tags {tag!r}"
    raise ArgumentError(f"the SavedModel {problem}; choose one of {choices} with tag= or --tag")


def traces_of(meta_graph: Any) -> dict[str, Trace]:
    """By `FUNCTION:NUMBER`."""
    objects, traces = meta_graph.object_graph_def, {}
    for child in objects.nodes[0].children if objects.nodes else ():
        for index, name in enumerate(objects.nodes[child.node_id].function.concrete_functions):
            stored = objects.concrete_functions[name]
            structures = stored.canonicalized_input_signature, stored.output_signature
            traces[f"{child.local_name}:{index}"] = Trace(*map(decode_structure, structures))
    return traces


def stored_signatures(meta_graph: Any) -> dict[str, Any]:
    """TensorFlow 2's, in the order in which they were given."""
    nodes = meta_graph.object_graph_def.nodes
    tables = [nodes[child.node_id] for root in nodes[:1] for child in root.children if child.local_name == "signatures"]
    return {
        child.local_name: nodes[child.node_id].bare_concrete_function for table in tables for child in table.children
    }


def signatures_of(meta_graph: Any) -> list[str]:
    names = list(stored_signatures(meta_graph)) or sorted(meta_graph.signature_def)
    return [name for name in names if not name.startswith("__saved_model_")]


def entries_of(file: ModelFile, tag: str | None) -> tuple[list[str], str | None]:
    """Its signatures, or else its stored functions, and the one that is taken unless the user chooses."""
    meta_graph = read_meta_graph(file, tag)
    names = signatures_of(meta_graph) or list(traces_of(meta_graph))
    try:
        return names, _choose_entry(meta_graph, None)
    except ArgumentError:
        return names, None


def _choose_entry(meta_graph: Any, wanted: str | None) -> str:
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
    raise ArgumentError(f"the SavedModel {problem}; choose a stored function with signature= or --signature:{choices}")


def _as_graph(meta_graph: Any, folder: Path, choice: Choice, inputs: Named | None) -> Source:
    stored = Stored(meta_graph.graph_def, meta_graph, folder / "variables" / "variables", folder / "assets")
    signatures = signatures_of(meta_graph)
    if choice.signature is None and (not signatures or (inputs and choice.outputs and len(signatures) > 1)):
        return graph_source(stored, choice.trusts, inputs, choice.outputs)
    definition = meta_graph.signature_def[choose_signature(signatures, choice.signature)]
    takes, gives = dict(_tensors(definition.inputs)), dict(_tensors(definition.outputs))
    return graph_source(
        stored, choice.trusts, inputs or dict.fromkeys(takes), choice.outputs or list(gives), takes, gives
    )


def _tensors(infos: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{key}_{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            yield from _tensors({f"{key}_{i}": part for i, part in enumerate(info.composite_tensor.components)})
        else:
            yield key, info.name


def _asset_files(graph_file: Path, name: str) -> list[Path]:
    if Path(name).is_absolute() or ".." in Path(name).parts or "://" in name:
        raise ConversionError(f"the SavedModel's asset {printable(name)} lies outside its folder")
    files = own_files(path := graph_file.parent / "assets" / name, graph_file)
    if not path.exists():
        raise ArgumentError(f"the model's asset {printable(path)} is missing, so copy or download all of its files")
    return files
