"""Looks into the body of a Loop: what changes between iterations, and how a value is computed."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.builder.schemas import RANDOM
from yobx.builder.shape_rules import slice_indices
from yobx.passes.matching import NoMatch


class LoopReader:
    """Methods raise `NoMatch` where the body is not as they expect. What they add to `outer` stays dead if unused."""

    def __init__(self, outer: GraphBuilder, loop: Node) -> None:
        self.outer = outer
        self._body: GraphBuilder = loop.settings["body"]
        self.inputs = editor.inputs(self._body)
        self._nodes = set(nodes_of(self._body))
        self._varying = set(self.inputs)
        for node in nodes_of(self._body):
            is_opaque = node.domain or node.kind in RANDOM or node.bodies
            if is_opaque or not self._varying.isdisjoint(node.operands):
                self._varying.update(node.results)
        #: Factors of all ones that were passed over. They still take part in broadcasting.
        self.ones: dict[str, None] = {}
        self._copies: dict[str, str] = {}
        self.outputs = [self._plain(name) for name in editor.outputs(self._body)]

    def varies(self, name: str) -> bool:
        return name in self._varying

    def node(self, name: str) -> Node | None:
        """The node that computes `name` anew in each iteration."""
        return editor.producer(self.outer, name) if self.varies(name) else None

    def operands(self, name: str, kind: str, count: int | None = None) -> list[str]:
        node = self.node(name)
        if node is None or node.kind != kind or count not in (None, len(node.operands)) or "" in node.operands:
            raise NoMatch
        return [self._plain(operand) for operand in node.operands]

    def either_order(self, name: str, kind: str) -> list[list[str]]:
        """The two operands both ways round; nothing if `name` comes from another operator."""
        with suppress(NoMatch):
            operands = self.operands(name, kind, 2)
            return [operands, operands[::-1]]
        return []

    def other_operand(self, name: str, kind: str, known: str) -> str:
        for other, operand in self.either_order(name, kind):
            if operand == known:
                return other
        raise NoMatch

    def with_scalar(self, name: str, kind: str) -> tuple[str, float]:
        for other, operand in self.either_order(name, kind):
            if not self.varies(operand):
                return other, self.scalar(operand)
        raise NoMatch

    def scalar(self, name: str) -> float:
        array = editor.fact(self.outer, name).array
        if array is None or array.ndim:
            raise NoMatch
        return float(array)

    def ints(self, name: str) -> list[int]:
        array = editor.fact(self.outer, name).array
        if array is None:
            raise NoMatch
        return list(array.reshape(-1).tolist())

    def width(self, name: str) -> int:
        """The size of the last axis."""
        shape = self.outer.get_shape(name)
        if not shape or not isinstance(shape[-1], int) or not shape[-1]:
            raise NoMatch
        return shape[-1]

    def columns(self, name: str) -> tuple[str, int, int]:
        """The value that `name` is a run of columns of, and where that run starts and ends."""
        node, rank = editor.producer(self.outer, name, "Split", "Slice"), self.outer.get_rank(name)
        if node is None or not rank:
            raise NoMatch
        whole, *bounds = node.operands
        if node.kind == "Split":
            axes, start = [node.settings.get("axis", 0)], sum(map(self.width, node.results[: node.results.index(name)]))
        elif len(bounds) == 4 and all(bounds) and self.ints(bounds[3]) == [1]:
            (first,), (last,), axes = map(self.ints, bounds[:3])
            start = slice_indices(self.width(whole), first, last, 1).start
        else:
            raise NoMatch
        if axes not in ([-1], [rank - 1]):
            raise NoMatch
        return self._plain(whole), start, start + self.width(name)

    def sequence(self, name: str) -> str:
        """The outer value that `name` is one step of, with the time axis first."""
        whole, index = self.operands(name, "Gather")
        while (cast := self.node(index)) is not None and cast.kind == "Cast":
            if self.outer.get_type(index) not in (INT32, INT64):
                raise NoMatch
            index = cast.operands[0]
        gather, rank = self.node(name), self.outer.get_rank(whole)
        if index != self.inputs[0] or gather is None or not rank:
            raise NoMatch
        axis = gather.settings.get("axis", 0) % rank
        return self.outer.op.Transpose(self.outside(whole), perm=[axis, *range(axis), *range(axis + 1, rank)])

    def weights(self, name: str) -> str:
        """As `outside`. The native kernels would turn a weight that is not finite into finite results."""
        value = self.outside(name)
        array = self.outer.get_constant(value)
        if self.outer.get_rank(value) is None or (array is not None and not np.isfinite(array).all()):
            raise NoMatch
        return value

    def outside(self, name: str) -> str:
        """A value that no iteration changes, computed before the loop."""
        if self.varies(name):
            raise NoMatch
        node = editor.producer(self.outer, name)
        if node is None or node not in self._nodes:
            return name
        if name not in self._copies:
            operands = [x and self.outside(x) for x in node.operands]
            results = self._slices(node, operands[0]) or editor.repeat_node(self.outer, node, operands)
            self._copies.update(zip(node.results, results, strict=True))
        return self._copies[name]

    def _slices(self, node: Node, whole: str) -> list[str]:
        """The pieces of a Split into known sizes. Slices of a weight fold, and a Split does not."""
        g, axis = self.outer, node.settings.get("axis", 0)
        sizes = g.get_constant(node.operands[1]) if node.kind == "Split" and len(node.operands) > 1 else None
        ends = [] if sizes is None else [0, *sizes.cumsum().tolist()]
        return [g.op.Slice(whole, [start], [end], [axis]) for start, end in pairwise(ends)]

    def _plain(self, name: str) -> str:
        """`name` without a factor of all ones, which is what tf-keras leaves of dropout at inference."""
        node = self.node(name)
        for value, factor in (node.operands, node.operands[::-1]) if node is not None and node.kind == "Mul" else ():
            expand = editor.producer(self.outer, factor, "Expand")
            array = editor.fact(self.outer, expand.operands[0] if expand else factor).array
            before, after = self.outer.get_shape(value), self.outer.get_shape(name)
            if array is None or not (array == 1).all() or not before or not after or before[1:] != after[1:]:
                continue
            if before != after and self.varies(factor):
                continue
            if before != after:
                self.ones[factor] = None
            return self._plain(value)
        return name
