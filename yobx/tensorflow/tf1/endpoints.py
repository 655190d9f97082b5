"""Turns the names that a user gives for a graph's inputs and outputs into tensors, with defaults for missing ones."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from functools import cached_property

from yobx._errors import ArgumentError
from yobx.tensorflow.analysis.graph_defs import node_name
from yobx.tensorflow.tf1.default_outputs import MAX_NAMES_SHOWN, default_outputs, unread_results
from yobx.tensorflow.tf1.example_features import Feature, features_of
from yobx.tensorflow.tf1.nodes import Nodes, full_name
from yobx.tensorflow.tf1.stored_graph import StoredGraph


class Endpoints:
    """The outputs of a graph that the user chose, and the ways to name its inputs.

    A name is a key of the signature, or else the name of a tensor, or else the key of a feature of `tf.Example`.
    """

    def __init__(self, stored: StoredGraph, outputs: Sequence[str] | None) -> None:
        self.stored, self.nodes = stored, Nodes(stored.graph_def, stored.captured)
        self.output_names = list(outputs or stored.outputs or default_outputs(self.nodes))
        tensors = (self._tensor(stored.outputs.get(name, name)) for name in self.output_names)
        self.outputs = [
            tensor or self._refuse(name, "outputs", self.output_names)
            for name, tensor in zip(self.output_names, tensors, strict=True)
        ]

    @cached_property
    def features(self) -> dict[str, Feature]:
        """The features that can be named, since no key or tensor has their name."""
        found = features_of(self.nodes, self.nodes.ancestors(self.outputs))
        return {
            key: found[key] for key in found if key not in self.stored.inputs and not self._names_other(key, found[key])
        }

    def default_inputs(self) -> list[str]:
        """Returns the signature's keys, or else the needed placeholders, or else the non-scalar ones with a default."""
        needed = self.nodes.ancestors(self.outputs)
        optional = [
            node.name
            for node in self.nodes.values()
            if node.name in needed and node.op == "PlaceholderWithDefault" and node.attr["shape"].shape.dim
        ]
        return list(self.stored.inputs) or [name for name in self.nodes.placeholders if name in needed] or optional

    def find_input(self, name: str) -> Feature | None:
        if name not in self.stored.inputs and name in self.features:
            return self.features[name]
        tensor = self._tensor(self.stored.inputs.get(name, name))
        return None if tensor is None else Feature("dense", (tensor,))

    def inputs(self, names: Sequence[str]) -> dict[str, Feature]:
        """Returns the tensors of each input."""
        found = {
            name: self.find_input(name) or Feature("dense", (self._refuse(name, "inputs", names),)) for name in names
        }
        tensors = [tensor for feature in found.values() for tensor in feature.tensors]
        if len(set(tensors)) < len(tensors):
            raise ArgumentError(f"two of the inputs {list(names)} are the same tensor")
        return found

    def names_of(self, tensors: Iterable[str]) -> list[str]:
        """Returns the best name for each of these inputs, and only one for all parts of a sparse or ragged feature."""
        known = {tensor: key for key, feature in self.features.items() for tensor in feature.tensors}
        known |= {full_name(tensor): key for key, tensor in self.stored.inputs.items()}
        return list(dict.fromkeys(known.get(tensor, tensor) for tensor in tensors))

    def _tensor(self, name: str) -> str | None:
        name = self.stored.aliases.get(full_name(name), name)
        return full_name(name) if self.nodes.has(name) else None

    def _names_other(self, key: str, feature: Feature) -> bool:
        """Whether a feature's key is the name of a node, other than one that only copies the feature."""
        tensor = self._tensor(key)
        while tensor is not None and (node := self.nodes[node_name(tensor)]).op == "Identity":
            tensor = full_name(node.input[0])
        return tensor is not None and (tensor,) != feature.tensors

    def _refuse(self, name: str, option: str, names: Sequence[str]) -> str:
        keys = self.stored.inputs if option == "inputs" else self.stored.outputs
        close = difflib.get_close_matches(node_name(name), [*keys, *self.nodes])
        if not close:
            ends = list(self.stored.outputs) or unread_results(self.nodes)[0][:MAX_NAMES_SHOWN]
            starts = list(self.stored.inputs) or self.nodes.placeholders[:MAX_NAMES_SHOWN]
            raise ArgumentError(
                f"the graph has no tensor {name!r}; it goes from {starts} to {ends}, and `yobx inspect --tensors` lists"
                " all that lie between"
            )
        error = ArgumentError(f"the graph has no tensor {name!r}; similar names are {close}")
        raise error.with_remedy(**{option: [close[0] if given == name else given for given in names]})
