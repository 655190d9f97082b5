"""Restores to an optimised graph what the builder does not carry: names, declared types, defaults and metadata."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from yobx.builder import editor
from yobx.builder.export import ExportedModel, export
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.onnx_io.importer import LEFT_OUT, UNKNOWN, all_graphs, all_nodes, opsets_of
from yobx.optimizer.input_sizes import declare_fixed_sizes


def export_like_original(g: GraphBuilder, original: ExportedModel, has_new_sizes: bool) -> ExportedModel:
    """Exports `g` into a copy of the original model, so that the details which the passes did not touch stay."""
    new = export(g, keeps_names=True)
    model = original.copy_of_skeleton()
    graph, old = model.graph, original.skeleton.graph
    _restore_nodes(g, new.skeleton.graph, old)
    _restore_values(g, new, old)
    if has_new_sizes:
        declare_fixed_sizes(graph.output, new.skeleton.graph.output)
    inputs = set(editor.inputs(g))
    contents = {
        "node": new.skeleton.graph.node,
        "initializer": [*(x for x in old.initializer if x.name in inputs), *new.skeleton.graph.initializer],
        "input": [info for info in old.input if info.name in inputs],
        "value_info": _merged_value_info(new.skeleton.graph, old),
    }
    for field, entries in contents.items():
        graph.ClearField(field)
        getattr(graph, field).extend(entries)
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=g.opset)
    for domain, version in opsets_of(original.skeleton).items():
        if domain and (domain in opsets_of(new.skeleton) or model.functions):
            model.opset_import.add(domain=domain, version=version)
    model.ir_version = max(model.ir_version, new.skeleton.ir_version)
    return ExportedModel(model, [*(weight for weight in original.weights if weight.name in inputs), *new.weights])


def _restore_nodes(g: GraphBuilder, graph: onnx.GraphProto, old: onnx.GraphProto) -> None:
    """Restores the names and metadata of nodes. If several nodes replace an old one, the last takes its name."""
    originals = {node.name: node for node in all_nodes(old) if node.name}
    origins = {node.name: node.origin.path for _, node in editor.walk(g) if node.origin}
    nodes = list(all_nodes(graph))
    taken = {node.name for node in nodes}
    for node in reversed(nodes):
        if (name := origins.get(node.name, "")) in originals and name not in taken:
            node.name = name
            taken.add(name)
        if (original := originals.get(node.name)) is not None:
            if original.doc_string:
                node.doc_string = original.doc_string
            node.metadata_props.extend(original.metadata_props)
        if node.domain == UNKNOWN:
            node.ClearField("domain")
        node.output[:] = ["" if name.startswith(LEFT_OUT) else name for name in node.output]


def _restore_values(g: GraphBuilder, model: ExportedModel, old: onnx.GraphProto) -> None:
    """Gives each value that a pass wrote the name of the old value that it replaces."""
    graph = model.skeleton.graph
    stored = {tensor.name for tensor in (*graph.initializer, *model.weights)}
    names = [name for node in all_nodes(old) for name in node.output if name]
    present = {name for node in all_nodes(graph) for name in node.output}
    keep = {*names, *(info.name for info in graph.output)}
    old_names = {editor.successor(g, name): name for name in names if name not in present and name not in stored}
    _rename(graph, {new: name for new, name in old_names.items() if new in present and new not in keep})


def _merged_value_info(graph: onnx.GraphProto, old: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Returns the types of the new graph's inner values, with what only the original knows about them."""
    present = {name for node in graph.node for name in node.output}
    infos = {info.name: info for info in graph.value_info if info.name in present}
    for original in old.value_info:
        if original.name in present:
            infos[original.name] = _with_details_of(original, infos.get(original.name))
    return list(infos.values())


def _with_details_of(original: onnx.ValueInfoProto, inferred: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
    """Returns the original entry, with the inferred type if that has a shape. After a custom operator it has none."""
    info = onnx.ValueInfoProto()
    info.CopyFrom(original)
    if inferred is not None and inferred.type.tensor_type.HasField("shape"):
        info.type.CopyFrom(inferred.type)
    return info


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for part in all_graphs(graph):
        for node in part.node:
            for field in (node.input, node.output):
                field[:] = [names.get(name, name) for name in field]
        for info in (*part.output, *part.value_info):
            info.name = names.get(info.name, info.name)
