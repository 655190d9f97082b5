"""Aligns a graph from any converter. Its names are a poor guide, so values are paired by their contents.

That only finds the values that are right. To pair a wrong value, `ContentMatcher.find_wrong_value` tries the source's
values in its place until later values agree again.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.builder.schemas import REARRANGING
from yobx.diagnosis.alignment import Alignment, View
from yobx.diagnosis.inexact_matches import InexactMatches
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.diagnosis.value_index import ValueIndex, possible_views
from yobx.frontend.tape import Step, Tape, Value, operands_of, steps_leading_to
from yobx.parity.comparison import Tolerance, absolute_errors

_DATA_MOVEMENT = REARRANGING | {"Identity"}
#: The search for a wrong value takes this many candidates from each side, and tries this many substitutions.
_MAX_CANDIDATES = 200
_MAX_SUBSTITUTIONS = 300
#: How many later nodes are run again to test one substitution.
_MAX_RERUN_NODES = 40
#: Arrays of up to this many elements can agree by chance.
_SMALL = 1024

#: The source value to pair with the graph's value at a position, although the two do not agree.
ForcedPairs: TypeAlias = Mapping[GraphPosition, tuple[Value, View]]


class ContentMatcher:
    """Runs the graph once, and leaves the pairs that it finds in `alignment`."""

    def __init__(self, source: Tape, stepper: Stepper, tolerance: Tolerance, forced: ForcedPairs) -> None:
        self.alignment = Alignment(source, stepper, tolerance)
        self._forced = forced
        self._unpaired = ValueIndex(source, tolerance)
        self._positions: dict[Value, GraphPosition] = {}
        self._source_value_of: dict[Value, Value] = {}
        self._inexact = InexactMatches(source, self.alignment.paired_in_source)
        #: The contents of the source's small arrays that are paired.
        self._paired_contents: set[bytes] = set()
        for value in source.inputs:
            if value.is_array:
                self._mark_paired(value)
        self._tape = stepper.run(self._observe)

    def _observe(self, position: GraphPosition, in_graph: Value) -> None:
        if position.node is None:
            self.alignment.add_output_pair(position, in_graph)
        elif in_graph.is_array:
            self._positions[in_graph], self.alignment.values[position] = position, in_graph
            # A Transpose with a wrong order holds the right elements too, so it must match in its own layout.
            may_rearrange = position.node.proto.op_type not in _DATA_MOVEMENT
            # A repeat of a paired value must not be taken for another value that is merely close to it.
            is_repeat = in_graph.data.size <= _SMALL and in_graph.data.tobytes() in self._paired_contents
            found = self._forced.get(position)
            if found is None and not is_repeat:
                found = self._unpaired.find(in_graph.data, may_rearrange) or self._inexact.find(in_graph)
            if found is not None:
                in_source, view = found
                self.alignment.add_pair(position, in_graph, in_source, view)
                self._source_value_of[in_graph] = in_source
                self._mark_paired(in_source)

    def _mark_paired(self, in_source: Value) -> None:
        """Counts every source value with the same contents as paired, such as the result of an Identity."""
        if in_source.holds_floats and in_source.data.size <= _SMALL:
            self._paired_contents.add(in_source.data.tobytes())
        self.alignment.paired_in_source.update(self._unpaired.remove_equal(in_source.data))

    def find_wrong_value(self, failing: Collection[int]) -> ForcedPairs:
        """Finds the first unpaired value of the graph whose replacement by a source value makes later values agree.

        `failing` has the indices of the outputs that differ. The result holds that one pair, or is empty.
        """
        alignment = self.alignment
        wrong = [pair for pair in alignment.pairs if pair.is_output_among(failing) and not pair.agrees]
        right = steps_shown_right([pair.in_graph for pair in alignment.pairs if pair.agrees], alignment.paired_in_graph)
        of_graph = _candidates([pair.in_graph for pair in wrong], alignment.paired_in_graph, right)
        of_graph = [value for value in of_graph if value in self._positions]
        of_source = _candidates([pair.in_source for pair in wrong], alignment.paired_in_source)
        for in_graph, in_source, view in islice(self._substitutions(of_graph, of_source), _MAX_SUBSTITUTIONS):
            if self._restores_agreement(in_graph, in_source, view):
                return {self._positions[in_graph]: (in_source, view)}
        return {}

    def _substitutions(self, of_graph: list[Value], of_source: list[Value]) -> Iterator[tuple[Value, Value, View]]:
        """Yields the candidates whose shapes fit each other, starting with those that come earliest on both sides."""
        ranked = [(i, x, y) for i, x in enumerate(of_graph) for y in self._before_extra_nodes(x, of_source)]
        ranked += [(i + j, x, y) for i, x in enumerate(of_graph) for j, y in enumerate(of_source)]
        for _, in_graph, in_source in sorted(ranked, key=lambda entry: entry[0]):
            if _shapes_fit(in_graph.data, in_source.data):
                views = list(possible_views(in_source.data, in_graph.data))
                if len(views) > 1 and in_graph.holds_floats:  # A value that is only a little off shows its layout.
                    views.sort(key=lambda view: np.median(absolute_errors(in_graph.data, view(in_source.data))))
                yield from ((in_graph, in_source, view) for view in views)

    def _before_extra_nodes(self, in_graph: Value, of_source: list[Value]) -> list[Value]:
        """Returns the source values that `in_graph` should equal if the nodes since the last pairs are superfluous.

        A node is not taken to be superfluous if it only moves data, or is named after the op of a value in `of_source`.
        """
        node = in_graph.step
        assert node is not None
        if node.origin.op_type in _DATA_MOVEMENT or any(is_named_after(node, x.step) for x in of_source if x.step):
            return []
        operands = operands_of(steps_leading_to([in_graph], self.alignment.paired_in_graph))
        return [skip_identities(self._source_value_of[value]) for value in operands if value in self._source_value_of]

    def _restores_agreement(self, in_graph: Value, in_source: Value, view: View) -> bool:
        """Whether a later value of the graph matches an unpaired source value once `in_source` replaces `in_graph`."""
        data = {in_graph: np.asarray(view(in_source.data), order="C")}
        for step in islice(_readers(self._tape.steps, in_graph, data), _MAX_RERUN_NODES):
            results = step.compute([data.get(x, x.data) for x in step.inputs])
            for value, array in zip(step.outputs, results, strict=True):
                if not isinstance(array, np.ndarray):
                    continue
                if is_float(in_graph.data.dtype) and not is_float(array.dtype) and array.size <= _SMALL:
                    continue  # The result of an ArgMax, and whatever follows from it, may agree by chance.
                data[value] = array
                found = self._unpaired.find(array) if _is_distinctive(array) else None
                if found is not None and not _is_permutation(found[0].data, in_source.data):
                    return True
        return False


def _candidates(wrong: list[Value], paired: Collection[Value], right: Collection[Step] = ()) -> list[Value]:
    """Returns the input-dependent arrays between the `paired` values and the `wrong` ones, except of `right` steps."""
    steps = (step for step in steps_leading_to(wrong, paired) if step not in right)
    return [*islice((y for step in steps for y in step.outputs if y.varies and y.is_array), _MAX_CANDIDATES)]


def steps_shown_right(agreeing: list[Value], paired: set[Value]) -> set[Step]:
    """Returns the steps since the `paired` values that must be right, because the `agreeing` values follow from them.

    Only floats count as evidence. A size, a flag or a uniform tensor can be right even if it came from a wrong value.
    """
    evidence = [x for x in agreeing if x.varies and x.holds_floats and _is_distinctive(x.data)]
    operands = (value for step in steps_leading_to(evidence, paired) for value in step.inputs)
    return set(steps_leading_to(evidence, paired | {value for value in operands if not value.holds_floats}))


def skip_identities(value: Value) -> Value:
    """Returns the value that `value` is a copy of through Identity ops, or `value` itself."""
    while value.step is not None and value.step.origin.op_type == "Identity":
        value = value.step.inputs[0]
    return value


def is_named_after(node: Step, op: Step) -> bool:
    """Whether the node's name ends in the source op's path, perhaps with a counter, as yobx and tf2onnx name nodes."""
    names = node.origin.path, re.sub(r"_+\d+$", "", node.origin.path)
    return any(f"/{name}".endswith(f"/{op.origin.path}") for name in names)


def _readers(steps: list[Step], first: Value, values: Collection[Value]) -> Iterator[Step]:
    """Yields the steps after that of `first` which read one of `values`. The caller may add to `values` meanwhile."""
    later = islice(steps, first.step.number if first.step else 0, None)
    return (step for step in later if any(value in values for value in step.inputs))


def _shapes_fit(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the arrays have the same sizes in any order, or the same last size, as after merging leading axes."""
    a, b = one.squeeze().shape, other.squeeze().shape
    return sorted(a) == sorted(b) or a[-1:] == b[-1:]


def _is_distinctive(array: np.ndarray) -> bool:
    """Whether the array is unlikely to match another by chance, as sizes, flags and uniform tensors do."""
    if not array.size or array.dtype.kind in "bO":
        return False
    return bool((array != np.round(array)).any()) if array.size <= 8 else bool((array != array.flat[0]).any())


def _is_permutation(one: np.ndarray, other: np.ndarray) -> bool:
    return one.size == other.size and np.array_equal(np.sort(one, None), np.sort(other, None))
