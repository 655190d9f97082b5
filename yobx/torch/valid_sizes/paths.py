"""Traces a model once more for each other rank that a `squeeze` can give.

`squeeze` drops a dynamic axis only at size 1. All that follows may then mean something else, Python code included,
so that case needs a trace of its own. The ONNX graph chooses between the traces with an If.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import sympy
from torch.fx import Node

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.torch.analysis.common_nodes import common_nodes
from yobx.torch.analysis.op_paths import origin_of
from yobx.torch.analysis.squeezes import SqueezedAxis, squeezed_axes
from yobx.torch.registry import formula_for, op_name
from yobx.torch.tracing.arguments import Sizes
from yobx.torch.tracing.decompositions import decomposition_of
from yobx.torch.tracing.size_conditions import Condition
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.valid_sizes.size_refusal import SizeRefusal
from yobx.torch.valid_sizes.trials import Trials

_MOST_PATHS = 16
#: How many sizes the source may reject before it is taken to reject the other rank.
_MOST_REJECTIONS = 4


@dataclass
class Path:
    """One trace of the model, and the other traces that branch off it, in order."""

    program: TracedProgram
    #: The condition on the input sizes under which the model takes this path.
    region: Any = sympy.true
    forks: list[Fork] = field(default_factory=list)
    #: The conditions of the ranks that have no trace, since the source rejects them.
    dead_ends: list[Any] = field(default_factory=list)

    def __iter__(self) -> Iterator[Path]:
        yield self
        for fork in self.forks:
            yield from fork.path


@dataclass
class Fork:
    """The place where another path leaves, because one axis of a `squeeze` turns out otherwise."""

    node: Node
    axis: int
    #: The condition on the input sizes that leads to the other path. None means that it is taken if the axis has
    #: size 1, and that this depends on data.
    condition: Any
    path: Path
    #: The nodes of the other path that the first one has too, each with its counterpart.
    shared: dict[Node, Node]


def trace_paths(program: TracedProgram) -> Path:
    """Returns the path of the program's own trace, which leads to all others."""
    if not any(_open_axes(program)):
        # From an empty example, no size of another axis could be tried on data.
        return Path(program.starting_at_its_trace() if 0 in program.space.example.values() else program)
    return _Tracer().path_of(program.starting_at_its_trace(), sympy.true, frozenset())


def _open_axes(program: TracedProgram) -> Iterator[tuple[Node, SqueezedAxis, Any]]:
    """Yields each axis that may or may not be dropped, and its size in the input sizes' symbols if they fix it."""
    ranges = program.declared_ranges(program.exported)
    for node in program.functional.graph.nodes:  # Python code may have read the rank of a result that no node reads.
        for axis in squeezed_axes(node):
            if axis.may_vary(ranges):
                yield node, axis, program.space.in_own_symbols(program.functional, axis.size)


class _Tracer:
    def __init__(self) -> None:
        self._count = 1

    def path_of(self, program: TracedProgram, region: Any, decided: frozenset[Any]) -> Path:
        """Follows one trace. The sizes in `decided` are known to be 1, or not to be 1, wherever `region` holds."""
        path = Path(program, region)
        for node, axis, size in _open_axes(program):
            if (key := axis.size if size is None else size) in decided:
                continue
            own = None if size is None else sympy.Eq(size, 1) if axis.is_dropped else sympy.Ne(size, 1)
            other_region = path.region if own is None else path.region & ~own
            if own is None:
                other = self._traced(program, program.space.example, node, None, {axis.size})
            elif (sizes := _accepted_sizes(program, own, other_region)) is not None:
                other = self._traced(program, sizes, node, own, set())
            else:
                other = None
                path.dead_ends.append(other_region)
            if other is not None:
                shared = _shared_nodes(program, other, decided, None if own is not None else axis.size)
                later = self.path_of(other, other_region, decided | {key})
                path.forks.append(Fork(node, axis.axis, None if own is None else ~own, later, shared))
            decided |= {key}
            path.region &= sympy.true if own is None else own
        return path

    def _traced(self, program: TracedProgram, sizes: Sizes, node: Node, claim: Any, ones: set[Any]) -> TracedProgram:
        """Traces the other path, or refuses. `claim` holds on the first path, and is None if data decides."""
        self._count += 1
        if self._count <= _MOST_PATHS:
            with suppress(ConversionError):
                return program.traced_at(sizes, ones)
        origin = origin_of(node, "")
        reason = (
            "yobx cannot trace the model at the other rank" if self._count <= _MOST_PATHS else "it has too many cases"
        )
        message = (
            f"the rank after the squeeze at {printable(origin.line() or origin.path)} depends on a size, and"
            f" {reason}. Name the axes that always have size 1, as in squeeze(1), or use reshape or flatten."
        )
        raise ConversionError(message) if claim is None else SizeRefusal(message, program.space, claim)


def _accepted_sizes(program: TracedProgram, claim: Any, region: Any) -> Sizes | None:
    """Returns sizes in `region` that the source accepts. They differ from the trace's in as few axes as possible."""
    space, trials = program.space, Trials(program, {})
    condition = Condition(claim, "squeeze")
    nearby = [sizes for direction in (-1, 1) for sizes in space.candidates(condition, space.example, direction)]
    nearby.sort(key=lambda sizes: len(sizes.items() - space.example.items()))
    inside = (x for x in nearby if space.is_declared(x) and space.holds(region & program.accepted_sizes, x))
    return next((sizes for sizes in islice(inside, _MOST_REJECTIONS) if not trials.is_rejected(sizes)), None)


def _shared_nodes(
    one: TracedProgram, other: TracedProgram, decided: frozenset[Any], data_size: Any
) -> dict[Node, Node]:
    """Returns the nodes to compute once, before the If. `data_size` is the size that data makes 1, if any."""
    pairs = (pair for program in (one, other) for pair in _open_axes(program))
    undecided = {node for node, axis, size in pairs if (axis.size if size is None else size) not in decided}

    def can_share(node: Node) -> bool:
        # A decomposition is traced for the sizes of its own path, and tried only at those.
        is_decomposed = formula_for(op_name(node.target)) is None and decomposition_of(node.target) is not None
        return node not in undecided and (data_size is not None or not is_decomposed)

    return common_nodes(
        one.functional, other.functional, {} if data_size is None else {data_size: sympy.S.One}, can_share
    )
