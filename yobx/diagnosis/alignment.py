"""Pairs the values of an ONNX graph with those of its source, and measures the error that each op adds by itself."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yobx.builder.dtypes import DType
from yobx.diagnosis.node_runner import Failed
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.frontend.tape import Step, Tape, Value, steps_leading_to
from yobx.parity.comparison import Allowed, Difference, Tolerance, compare, relative_error


@dataclass(frozen=True)
class View:
    """Converts an array of the source to the layout and the dtype that the graph uses for it."""

    arrange: Callable[[np.ndarray], np.ndarray] = np.asarray
    dtype: DType | None = None

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(self.arrange(array), self.dtype)


_UNCHANGED = View()


@dataclass(eq=False)
class ValuePair:
    """A value of the graph, the value of the source that it should equal, and how far apart the two are."""

    position: GraphPosition
    in_graph: Value
    in_source: Value
    view: View
    #: What the graph computed. `in_graph.data` may have been replaced by the source's data since.
    got: Any
    #: The result of `relative_error` for `got` and `want`.
    error: float
    agrees: bool

    @property
    def want(self) -> np.ndarray:
        return self.view(self.in_source.data)

    @property
    def is_output(self) -> bool:
        return self.position.is_output

    def is_output_among(self, indices: Collection[int]) -> bool:
        """Whether the pair is that of a model output with one of these indices."""
        return self.is_output and self.position.output_index in indices


@dataclass(eq=False)
class Alignment:
    """The pairs that one run of a graph found.

    As soon as a value is paired, the run continues with the source's data in its place. The error of a pair therefore
    comes only from the nodes since the previous pairs, and not from those further up.
    """

    source: Tape
    stepper: Stepper
    tolerance: Tolerance
    #: The pairs are in the order in which the graph computes them.
    pairs: list[ValuePair] = field(default_factory=list)
    #: The graph's values that hold the source's data.
    paired_in_graph: set[Value] = field(default_factory=set)
    #: The source's values that the graph has a counterpart for.
    paired_in_source: set[Value] = field(default_factory=set)
    #: Every array of the graph's run, paired or not. Only an alignment by contents has them.
    values: dict[GraphPosition, Value] = field(default_factory=dict)
    #: Whether Probe nodes gave the pairs, so that each pair belongs to exactly one source op.
    has_probes: bool = False

    def add_pair(self, position: GraphPosition, in_graph: Value, in_source: Value, view: View = _UNCHANGED) -> None:
        """Compares the two values, and then replaces the data of `in_graph` with the source's."""
        want = view(in_source.data)
        error, agrees = relative_error(in_graph.data, want, self.tolerance)
        agrees |= in_source.grid is not None and difference(in_graph.data, want, 1).problem is None
        got = in_graph.data if error else want
        self.pairs.append(ValuePair(position, in_graph, in_source, view, got, error, agrees))
        if not position.is_output:
            # An input, a constant or a value that is paired already must keep its data, which is another pair's too.
            if in_graph.step is not None and in_graph not in self.paired_in_graph:
                in_graph.data = np.asarray(want, order="C")
            self.paired_in_graph.add(in_graph)
            self.paired_in_source.add(in_source)

    def add_output_pair(self, position: GraphPosition, in_graph: Value) -> None:
        self.add_pair(position, in_graph, self.source.outputs[position.output_index])

    def ops_of(self, pair: ValuePair) -> list[Step]:
        """Returns the source ops that compute the pair's value from earlier paired values."""
        return steps_leading_to([pair.in_source], self.paired_in_source)

    def nodes_of(self, pair: ValuePair) -> list[Step]:
        """Returns the graph's nodes that compute the pair's value from earlier paired values.

        If several pairs share one value of the graph, the nodes belong to the first of those pairs.
        """
        first = next(other for other in self.pairs if other.in_graph is pair.in_graph)
        return steps_leading_to([pair.in_graph], self.paired_in_graph) if first is pair else []


def difference(got: Any, want: np.ndarray, allowed: Allowed) -> Difference:
    """Compares as `compare` does, but also accepts a `got` that failed or is not a tensor."""
    if isinstance(got, np.ndarray):
        return compare(got, want, allowed)
    return Difference(problem=got.reason if isinstance(got, Failed) else "it is no tensor")
