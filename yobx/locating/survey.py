"""A run of an ONNX graph in which each op gets the source's own values, so that its error is its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from yobx.locating.kernels import Failed
from yobx.locating.stepping import Site, Stepper
from yobx.parity.comparison import Difference, Tolerance, compare, deviation
from yobx.parity.tape import Step, Tape, Value, steps_behind

#: Gives a source's array in the layout and the dtype that the graph has for it.
View: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False)
class Link:
    """A value of the graph that stands for one of the source."""

    site: Site
    ours: Value
    theirs: Value
    view: View
    #: What the graph computed, before it was replaced.
    got: Any
    error: float
    agrees: bool

    @property
    def want(self) -> np.ndarray:
        return self.view(self.theirs.data)


@dataclass(eq=False)
class Survey:
    source: Tape
    stepper: Stepper
    tolerance: Tolerance
    #: In the order in which the graph computes them.
    links: list[Link] = field(default_factory=list)
    #: The graph's values that hold the source's data, and the source's values that the graph has.
    anchors: set[Value] = field(default_factory=set)
    known: set[Value] = field(default_factory=set)
    #: Whether the graph says which value stands for which, so that a link names one op.
    is_exact: bool = False

    def link(self, site: Site, ours: Value, theirs: Value, view: View = np.asarray) -> Link:
        """Compares the two, and lets the graph go on with the source's data."""
        want = view(theirs.data)
        error, agrees = deviation(ours.data, want, self.tolerance)
        self.links.append(link := Link(site, ours, theirs, view, ours.data if error else want, error, agrees))
        if site.node is not None:
            if ours.step is not None and ours not in self.anchors:  # Otherwise it stands for another value too.
                ours.data = np.asarray(want, order="C")
            self.anchors.add(ours)
            self.known.add(theirs)
        return link

    def link_output(self, site: Site, ours: Value) -> None:
        self.link(site, ours, self.source.outputs[site.position])

    def ops_of(self, link: Link) -> list[Step]:
        """The source's steps that lead to the link from values that the graph has."""
        return steps_behind([link.theirs], self.known)

    def nodes_of(self, link: Link) -> list[Step]:
        is_earlier = next(other for other in self.links if other.ours is link.ours) is not link
        return [] if is_earlier else steps_behind([link.ours], self.anchors)


def difference(got: Any, want: np.ndarray, allowed: np.ndarray | float) -> Difference:
    if isinstance(got, np.ndarray):
        return compare(got, want, allowed)
    return Difference(problem=got.reason if isinstance(got, Failed) else "it is no tensor")
