"""The data of a graph under construction, which the builder, the editor and the exporter share.

Only modules of `yobx.builder` use these fields. Converters go through the builder's methods, and passes through
`editor`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import onnx_ir as ir

from yobx.builder.facts import Fact, Node
from yobx.builder.marks import Mark
from yobx.builder.provenance import Origin, ProbePoint
from yobx.builder.symbols import Sizes
from yobx.builder.value_table import Names, Values


@dataclass(eq=False)
class ModelState:
    """The data that the main graph shares with all of its subgraphs."""

    #: The opset version of each domain. ONNX's own domain is "".
    opsets: dict[str, int]
    values: Values = field(default_factory=Values)
    node_names: Names = field(default_factory=Names)
    #: The messages given to `warn`, as an ordered set.
    warnings: dict[str, None] = field(default_factory=dict)
    #: The source op that new nodes are attributed to.
    origin: Origin | None = None
    #: The marks that new nodes get.
    marks: Mark = Mark.NONE
    #: Whether no node was added or replaced since the dead nodes were last removed.
    is_pruned: bool = False
    #: The source value that each Probe node observes, indexed by the node's `number`. None while probing is off.
    probes: list[ProbePoint] | None = None


class GraphInput(NamedTuple):
    fact: Fact
    #: The shape that is written to the file. `annotate` may narrow the fact's shape, but never this one.
    declared_shape: Sizes | None


@dataclass(eq=False)
class GraphState:
    """The data of one graph: the main graph, or the body of an If, Loop or Scan."""

    model: ModelState
    ir_graph: ir.Graph = field(default_factory=lambda: ir.Graph([], [], nodes=[]))
    inputs: list[GraphInput] = field(default_factory=list)
    #: Maps each output to its name in the file. Every output is the result of an Identity node of its own.
    outputs: dict[Fact, str] = field(default_factory=dict)
    #: The names of the inputs and outputs, which a further output cannot take.
    port_names: set[str] = field(default_factory=set)
    #: The results of earlier nodes, for common subexpression elimination. A subgraph also sees its parents' entries.
    reusable_results: ChainMap[Hashable, list[Fact]] = field(default_factory=ChainMap)
    #: New nodes go before this node while a pass rewrites it. If it is None, they go at the end.
    insertion_point: Node | None = None

    def new_subgraph(self) -> GraphState:
        return GraphState(self.model, reusable_results=self.reusable_results.new_child())

    def nodes(self) -> list[Node]:
        """Returns this graph's nodes in order, without the nodes of its subgraphs."""
        return cast(list[Node], list(self.ir_graph))

    def defines(self, fact: Fact) -> bool:
        """Whether the value is an input or a node's result in this graph, as opposed to an outer graph."""
        return fact.value.graph is self.ir_graph

    def returned_values(self) -> list[str]:
        """Returns, for each output, the name of the value that the output's Identity node reads."""
        return [cast(Node, output.value.producer()).operands[0] for output in self.outputs]


class GraphOwner:
    """The base class of `GraphBuilder`. With it, the modules that the builder imports can accept a builder."""

    def __init__(self, graph_state: GraphState) -> None:
        self.graph_state = graph_state


def subgraphs(node: Node) -> list[GraphState]:
    """Returns the state of each of the node's bodies."""
    return [body.graph_state for body in node.bodies]
