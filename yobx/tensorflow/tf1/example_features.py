"""Finds the features that a graph parses out of `tf.Example` records, so that a cut can name them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import tensorflow as tf

from yobx.tensorflow.analysis.graph_defs import node_name
from yobx.tensorflow.tf1.nodes import Nodes, data_inputs


@dataclass(frozen=True)
class Feature:
    kind: Literal["dense", "sparse", "ragged"]
    #: The parser's results for the feature, in the order of the components of a sparse or ragged tensor.
    tensors: tuple[str, ...]

    def spec(self, parts: list[tf.TensorSpec]) -> tf.TypeSpec:
        """Returns the spec of the whole feature, given that of each of its tensors."""
        if self.kind == "sparse":
            return tf.SparseTensorSpec([None] * (parts[2].shape.num_elements() or 2), parts[1].dtype)
        if self.kind == "ragged":
            return tf.RaggedTensorSpec([None, None], parts[0].dtype, 1, parts[1].dtype)
        return parts[0]


def features_of(nodes: Nodes, names: set[str]) -> dict[str, Feature]:
    """Returns the features of the parsers among the nodes `names`, by key.

    It leaves out a key that two parsers have, and one that a list of names on the command line cannot hold.
    """
    found: dict[str, list[Feature]] = {}
    for node in (node for node in nodes.values() if node.name in names):
        for key, feature in _features(nodes, node):
            found.setdefault(key.decode(errors="replace"), []).append(feature)
    return {key: same[0] for key, same in found.items() if len(same) == 1 and re.fullmatch(r"\w[\w/. -]*(?<! )", key)}


def _features(nodes: Nodes, node: Any) -> Iterator[tuple[bytes, Feature]]:
    sparse, dense, ragged = _keys(nodes, node)
    first_dense = 3 * len(sparse)
    first_ragged = first_dense + len(dense)

    def results(*indices: int) -> tuple[str, ...]:
        return tuple(f"{node.name}:{index}" for index in indices)

    for i, key in enumerate(sparse):
        yield key, Feature("sparse", results(*range(i, first_dense, len(sparse))))
    for i, key in enumerate(dense, first_dense):
        yield key, Feature("dense", results(i))
    for i, key in enumerate(ragged, first_ragged):
        yield key, Feature("ragged", results(i, i + len(ragged)))


def _keys(nodes: Nodes, node: Any) -> tuple[list[bytes], list[bytes], list[bytes]]:
    """Returns a parser's sparse, dense and ragged keys. There are none for another op, or if a key is computed."""
    if node.op == "ParseSingleExample":
        return list(node.attr["sparse_keys"].list.s), list(node.attr["dense_keys"].list.s), []
    if node.op not in ("ParseExample", "ParseExampleV2"):
        return [], [], []
    sparse_count = node.attr["Nsparse"].i if node.op == "ParseExample" else 0
    count = sparse_count + node.attr["Ndense"].i if node.op == "ParseExample" else 3
    holders = [nodes[node_name(tensor)] for tensor in data_inputs(node)[2 : 2 + count]]
    if any(holder.op != "Const" for holder in holders):
        return [], [], []
    groups = [list(tf.make_ndarray(holder.attr["value"].tensor).flat) for holder in holders]
    if node.op == "ParseExampleV2":
        return groups[0], groups[1], groups[2]
    keys = [key for group in groups for key in group]
    return keys[:sparse_count], keys[sparse_count:], []
