"""Looks at a SavedModel's ops before TensorFlow loads it, since loading runs some of them.

The model may read its own variables and assets. Any other op that touches files, the network or Python is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError, Refusal, UnsupportedOpsError
from yobx._text import printable

#: Ops that may read a file of the model's own, with the position of the input that names it.
_READERS = {
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
    "ReadFile": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
}
_CALLS_PYTHON = re.compile(r".*PyFunc.*")
_REACHES_OUTSIDE = re.compile(
    r".*(File(?!name|spec)|Reader|Dataset|Iterator|Summary.*Writer|Checkpoint|Rpc|Remote|Collective|SendTo|RecvFrom).*"
    r"|Save.*|.*Save|Write.*Summary|ImportEvent|Debug(Identity|NanCount|Numeric).*|_?(Host|Xla)?(Send|Recv)"
    r"|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping|Xla(CustomCall|CallModule).*|Abort"
)
#: Among the dataset ops, those that a table may be filled from.
_IN_MEMORY = re.compile(r"(Range|Tensor|TensorSlice|Zip|Map|Batch|Reduce|Options|InitializeTableFrom)Dataset(V2)?")
#: A node that stands for a path has nothing but that path as its result.
_PATH_HOLDERS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault", "VarHandleOp"})
_LOG_STREAMS = (b"", b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")
#: The loader sets an object's children as attributes, so one with such a name runs in place of TensorFlow's method.
_LOADER_METHODS = frozenset({*dir(tf.saved_model.experimental.TrackableResource), *dir(tf.Module)})
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def vet_saved_model(folder: Path, meta_graph: Any, signature: str) -> None:
    assets = list(_assets(meta_graph))
    _check_asset_paths(folder, [asset.filename for asset in assets])
    vetting = _Vetting(meta_graph)
    is_tf2 = meta_graph.HasField("object_graph_def")
    vetting.main_graph(signature, assets, is_tf2)
    if is_tf2:
        vetting.object_graph(signature)
    if vetting.refusals:
        advice = "A SavedModel may read only its own variables and assets, so this one was not loaded."
        raise UnsupportedOpsError(list(vetting.refusals), advice)


def _assets(meta_graph: Any) -> Iterator[Any]:
    yield from meta_graph.asset_file_def
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            yield type(meta_graph)().asset_file_def.add().FromString(packed.value)


def _check_asset_paths(folder: Path, names: Iterable[str]) -> None:
    # A download cache links every file of a model into one store, so links may lead to where the graph's does.
    homes = (folder.resolve(), (folder / "saved_model.pb").resolve().parent)
    for name in names:
        is_plain_name = not Path(name).is_absolute() and ".." not in Path(name).parts and "://" not in name
        if not is_plain_name or not any(map((folder / "assets" / name).resolve().is_relative_to, homes)):
            raise ConversionError(f"the SavedModel's asset {printable(name)} lies outside its folder")


def _node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


class _Vetting:
    """Follows each path from where the loader hands it in, through identities and calls, to the op that opens it."""

    def __init__(self, meta_graph: Any) -> None:
        self._meta_graph = meta_graph
        self._functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
        self._visited: set[tuple[str, frozenset[int]]] = set()
        self.refusals: dict[Refusal, None] = {}

    def main_graph(self, signature: str, assets: list[Any], is_tf2: bool) -> None:
        meta_graph = self._meta_graph
        nodes = {node.name: node for node in meta_graph.graph_def.node}
        asset_paths = {_node_name(asset.tensor_info.name) for asset in assets}
        initialisers = [*self._outputs_of("__saved_model_init_op")]
        for key in ("local_variables", *_INIT_COLLECTIONS):
            if key in meta_graph.collection_def:
                collection = meta_graph.collection_def[key]
                initialisers += collection.node_list.value
                initialisers += [name for name in nodes if any(name.encode() in v for v in collection.bytes_list.value)]
        if is_tf2:  # There an asset's path reaches its users through a variable.
            stores = (n for n in nodes.values() if n.op == "AssignVariableOp" and _node_name(n.input[1]) in asset_paths)
            asset_paths |= {_node_name(node.input[0]) for node in stores}
        saver = meta_graph.saver_def
        self._graph(nodes, initialisers, asset_paths, "initialiser", is_tf2)
        self._graph(nodes, [saver.restore_op_name], {_node_name(saver.filename_tensor_name)}, "restore", is_tf2)
        self._graph(nodes, self._outputs_of(signature), asset_paths if is_tf2 else set(), signature, is_tf2)

    def object_graph(self, signature: str) -> None:
        """TensorFlow 2 runs the functions that the objects name, which need not be those of the main graph."""
        objects = self._meta_graph.object_graph_def.nodes
        roots: list[tuple[int, str]] = []
        for node in objects:
            is_users = node.WhichOneof("kind") in ("user_object", "resource")
            children = (
                c for c in (*node.children, *node.dependencies) if c.local_name in _LOADER_METHODS or not is_users
            )
            roots += [(child.node_id, "initialiser") for child in children]
            roots += [(saveable.restore_function, "restore") for saveable in node.saveable_objects.values()]
        for table in (child for child in objects[0].children if child.local_name == "signatures"):
            roots += [(c.node_id, signature) for c in objects[table.node_id].children if c.local_name == signature]
        seen = set(roots)
        while roots:
            node_id, place = roots.pop()
            node = objects[node_id]
            callees = {(child.node_id, place) for child in node.children if child.local_name == "__call__"} - seen
            seen |= callees
            roots += callees
            for name in (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name):
                if name in self._functions:
                    bound = self._meta_graph.object_graph_def.concrete_functions[name].bound_inputs
                    first = len(self._functions[name].signature.input_arg) - len(bound)
                    own = {first + i for i, captured in enumerate(bound) if objects[captured].HasField("asset")}
                    self._function(name, frozenset(own), place)

    def _outputs_of(self, signature: str) -> Iterator[str]:
        definitions = self._meta_graph.signature_def
        waiting = list(definitions[signature].outputs.values()) if signature in definitions else []
        while waiting:
            info = waiting.pop()
            sparse = info.coo_sparse
            yield from (
                info.name,
                sparse.values_tensor_name,
                sparse.indices_tensor_name,
                sparse.dense_shape_tensor_name,
            )
            waiting += info.composite_tensor.components

    def _function(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        if (name, own_arguments) in self._visited or name not in self._functions:
            return
        self._visited.add((name, own_arguments))
        function = self._functions[name]
        nodes = {node.name: node for node in function.node_def}
        own = {argument.name for i, argument in enumerate(function.signature.input_arg) if i in own_arguments}
        self._graph(nodes, nodes, own - nodes.keys(), place, False)

    def _graph(self, nodes: dict[str, Any], roots: Iterable[str], own: set[str], place: str, variables: bool) -> None:
        """Vets what `roots` reach. The nodes `own` give the model's own paths, also as `variables` that are read."""

        own = {name for name in own if name not in nodes or nodes[name].op in _PATH_HOLDERS}

        def is_own(reference: str) -> bool:
            name = _node_name(reference)
            for _ in range(len(nodes)):
                node = nodes.get(name)
                if name in own or node is None or not node.input:
                    break
                if node.op != "Identity" and not (variables and node.op == "ReadVariableOp"):
                    break
                name = _node_name(node.input[0])
            return name in own

        waiting, seen = [_node_name(root) for root in roots], set[str]()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in nodes:
                continue
            seen.add(name)
            node = nodes[name]
            waiting += map(_node_name, node.input)
            self._node(node, frozenset(i for i, x in enumerate(node.input) if x[:1] != "^" and is_own(x)), place)

    def _node(self, node: Any, own_inputs: frozenset[int], place: str) -> None:
        if (reason := _objection(node, own_inputs)) is not None:
            self.refusals[Refusal(node.op, f"{place}/{node.name}", reason)] = None
        self._function(node.op, own_inputs, place)
        # A call hands its inputs straight on, and a branch all but the first. A loop may change them.
        skipped = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "If": 1, "StatelessIf": 1}.get(node.op)
        handed_on = frozenset(() if skipped is None else (i - skipped for i in own_inputs))
        for _, attribute in sorted(node.attr.items()):
            for function in (attribute.func, *attribute.list.func):
                self._function(function.name, handed_on, place)


def _objection(node: Any, own_inputs: frozenset[int]) -> str | None:
    def text(attribute: str) -> bytes:
        return node.attr[attribute].s if attribute in node.attr else b""

    if node.op in _READERS:
        return None if _READERS[node.op] in own_inputs else "it reads a file that is not the model's own"
    if _CALLS_PYTHON.fullmatch(node.op):
        return "it calls Python"
    if node.op == "PrintV2":
        reaches_outside = text("output_stream") not in _LOG_STREAMS
    elif node.op in ("DecodeProtoV2", "EncodeProto"):
        reaches_outside = not (text("descriptor_source") or b"local://").startswith((b"local://", b"bytes://"))
    elif node.op.endswith("CandidateSampler"):
        reaches_outside = bool(text("vocab_file"))
    else:
        reaches_outside = bool(_REACHES_OUTSIDE.fullmatch(node.op)) and not _IN_MEMORY.fullmatch(node.op)
    return "it can touch files or the network" if reaches_outside else None
