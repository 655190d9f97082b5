"""Looks at a stored graph's ops before TensorFlow loads it, since loading runs some of them.

The model may read its own variables and assets. Any other op that touches files, the network or Python is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from yobx._errors import Refusal, UnsupportedOpsError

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
_PATH_HOLDERS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault"})
_LOG_STREAMS = (b"", b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")
#: The loader sets an object's children as attributes, so one with such a name runs in place of TensorFlow's method.
_LOADER_METHODS = frozenset({*dir(tf.saved_model.experimental.TrackableResource), *dir(tf.Module)})


def vet_objects(meta_graph: Any, entry: str) -> None:
    """For a SavedModel of TensorFlow 2, which runs the functions that its objects name, and not its main graph."""
    vetting, objects = Vetting(functions_of(meta_graph.graph_def)), meta_graph.object_graph_def.nodes
    roots: list[tuple[int, str]] = []
    for node in objects:
        is_users = node.WhichOneof("kind") in ("user_object", "resource")
        children = (c for c in (*node.children, *node.dependencies) if c.local_name in _LOADER_METHODS or not is_users)
        roots += [(child.node_id, "initialiser") for child in children]
        roots += [(saveable.restore_function, "restore") for saveable in node.saveable_objects.values()]
    for child in objects[0].children:
        if child.local_name == "signatures":
            roots += [(c.node_id, entry) for c in objects[child.node_id].children if c.local_name == entry]
        elif child.local_name == entry.rpartition(":")[0]:
            roots.append((child.node_id, child.local_name))
    seen = set(roots)
    while roots:
        node_id, place = roots.pop()
        node = objects[node_id]
        callees = {(child.node_id, place) for child in node.children if child.local_name == "__call__"} - seen
        seen |= callees
        roots += callees
        for name in (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name):
            if name in vetting.functions:
                bound = meta_graph.object_graph_def.concrete_functions[name].bound_inputs
                first = len(vetting.functions[name].signature.input_arg) - len(bound)
                own = {first + i for i, captured in enumerate(bound) if objects[captured].HasField("asset")}
                vetting.function(name, frozenset(own), place)
    # TensorFlow 2 does not run this one, but a model whose restoring was tampered with deserves no trust.
    saver, nodes = meta_graph.saver_def, {node.name: node for node in meta_graph.graph_def.node}
    vetting.graph(nodes, [saver.restore_op_name], {node_name(saver.filename_tensor_name)}, "restore")
    vetting.report()


def functions_of(graph_def: Any) -> dict[str, Any]:
    return {function.signature.name: function for function in graph_def.library.function}


def assets_of(meta_graph: Any) -> Iterator[Any]:
    yield from meta_graph.asset_file_def
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            yield type(meta_graph)().asset_file_def.add().FromString(packed.value)


def node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


class Vetting:
    """Follows each path from where the loader hands it in, through identities and calls, to the op that opens it."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = functions
        self._visited: set[tuple[str, frozenset[int]]] = set()
        self._refusals: dict[Refusal, None] = {}

    def report(self, advice: str = "") -> None:
        if self._refusals:
            rule = "A model may read only its own variables and assets, so this one was not loaded."
            raise UnsupportedOpsError(list(self._refusals), f"{rule} {advice}")

    def function(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        if (name, own_arguments) in self._visited or name not in self.functions:
            return
        self._visited.add((name, own_arguments))
        function = self.functions[name]
        nodes = {node.name: node for node in function.node_def}
        own = {argument.name for i, argument in enumerate(function.signature.input_arg) if i in own_arguments}
        self.graph(nodes, nodes, own - nodes.keys(), place)

    def graph(self, nodes: dict[str, Any], roots: Iterable[str], own: set[str], place: str) -> None:
        """Vets what `roots` reach. The nodes `own` give the model's own paths."""
        own = {name for name in own if name not in nodes or nodes[name].op in _PATH_HOLDERS}

        def is_own(reference: str) -> bool:
            name = node_name(reference)
            for _ in range(len(nodes)):
                node = nodes.get(name)
                if name in own or node is None or not node.input:
                    break
                if node.op != "Identity":
                    break
                name = node_name(node.input[0])
            return name in own

        waiting, seen = [node_name(root) for root in roots], set[str]()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in nodes:
                continue
            seen.add(name)
            node = nodes[name]
            waiting += map(node_name, node.input)
            self._node(node, frozenset(i for i, x in enumerate(node.input) if x[:1] != "^" and is_own(x)), place)

    def _node(self, node: Any, own_inputs: frozenset[int], place: str) -> None:
        if (reason := objection(node, own_inputs)) is not None:
            self._refusals[Refusal(node.op, f"{place}/{node.name}".lstrip("/"), reason)] = None
        self.function(node.op, own_inputs, place)
        # A call hands its inputs straight on, and a branch all but the first. A loop may change them.
        skipped = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "If": 1, "StatelessIf": 1}.get(node.op)
        handed_on = frozenset(() if skipped is None else (i - skipped for i in own_inputs))
        for _, attribute in sorted(node.attr.items()):
            for function in (attribute.func, *attribute.list.func):
                self.function(function.name, handed_on, place)


def objection(node: Any, own_inputs: frozenset[int]) -> str | None:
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
