"""Pattern matching inside the body of a Loop: which values change between iterations, and how each is computed."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import vector
from yobx.builder.dtypes import INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.builder.schemas import ELEMENTWISE, RANDOM
from yobx.builder.shape_rules import slice_indices
from yobx.passes.analysis.patterns import NoMatch

_INVERSES = {"Squeeze": "Unsqueeze", "Unsqueeze": "Squeeze"}
#: tf2onnx ends a Slice here to take a whole axis.
_INT32_END = 2**31 - 1


class LoopReader:
    """A view of one Loop's body, which can also compute the body's loop-invariant values before the Loop.

    `outer` is the graph that holds the Loop. Methods raise `NoMatch` where the body does not have the expected form.
    Some add nodes to either graph, which are removed as dead if the match fails later.
    """

    def __init__(self, outer: GraphBuilder, loop: Node) -> None:
        self.outer = outer
        self._body: GraphBuilder = loop.settings["body"]
        self.inputs = editor.inputs(self._body)
        #: The number of iterations, as a scalar of `outer`.
        self.count = outer.op.Max(outer.op.Reshape(loop.operands[0], []), 0)
        self._nodes: set[Node] = set()
        self._varying = set(self.inputs)
        self._classify_new_nodes()
        self._sequences: dict[str, str] = {}
        self._gates: dict[str, str] = {}
        self._transposes: dict[str, str] = {}
        #: The factors of all ones that matching skipped, as an ordered set. They still take part in broadcasting.
        self.ones: dict[str, None] = {}
        #: For each loop-invariant value of the body that `outside` has hoisted, its copy in `outer`.
        self._hoisted: dict[str, str] = {}
        self.outputs = [self._plain(name) for name in editor.outputs(self._body)]

    def _classify_new_nodes(self) -> None:
        for node in nodes_of(self._body):
            if node not in self._nodes:
                self._nodes.add(node)
                is_opaque = node.domain or node.kind in RANDOM or node.bodies
                if is_opaque or not self._varying.isdisjoint(node.operands):
                    self._varying.update(node.results)

    def varies(self, name: str) -> bool:
        """Whether `name` may differ between iterations."""
        return name in self._varying

    def node(self, name: str) -> Node | None:
        """Returns the node that computes `name` in each iteration, or None for an input or a loop-invariant value."""
        return editor.producer(self.outer, name) if self.varies(name) else None

    def operands(self, name: str, kind: str, count: int | None = None) -> list[str]:
        """Returns the operands of the `kind` node that computes `name`. If `count` is given, there must be so many."""
        node = self.node(name)
        if node is None or node.kind != kind or count not in (None, len(node.operands)) or "" in node.operands:
            raise NoMatch
        return [self._plain(operand) for operand in node.operands]

    def either_order(self, name: str, kind: str) -> list[list[str]]:
        """Returns both orders of the two operands of the `kind` node behind `name`, or [] if there is no such node."""
        with suppress(NoMatch):
            operands = self.operands(name, kind, 2)
            return [operands, operands[::-1]]
        return []

    def other_operand(self, name: str, kind: str, known: str) -> str:
        """Matches `name` as `kind(x, known)`, in either order, and returns x."""
        for other, operand in self.either_order(name, kind):
            if operand == known:
                return other
        raise NoMatch

    def with_scalar(self, name: str, kind: str) -> tuple[str, float]:
        """Matches `name` as `kind(x, c)` for a constant scalar c, in either order, and returns x and c."""
        for other, operand in self.either_order(name, kind):
            if not self.varies(operand):
                return other, self.scalar(operand)
        raise NoMatch

    def scalar(self, name: str) -> float:
        """Returns the value of a constant of rank 0."""
        array = editor.fact(self.outer, name).array
        if array is None or array.ndim:
            raise NoMatch
        return float(array)

    def ints(self, name: str) -> list[int]:
        """Returns the elements of a constant, as a flat list."""
        array = editor.fact(self.outer, name).array
        if array is None:
            raise NoMatch
        return list(array.reshape(-1).tolist())

    def width(self, name: str) -> int:
        """Returns the size of the last axis, which must be static and not 0."""
        shape = self.outer.get_shape(name)
        if not shape or not isinstance(shape[-1], int) or not shape[-1]:
            raise NoMatch
        return shape[-1]

    def columns(self, name: str) -> tuple[str, int, int]:
        """Matches `name` as `whole[..., start:end]`, from a Split or a Slice, and returns whole, start and end."""
        node, rank = editor.producer(self.outer, name, "Split", "Slice"), self.outer.get_rank(name)
        if node is None or not rank:
            raise NoMatch
        whole, *bounds = node.operands
        if node.kind == "Split":
            axes = [node.settings.get("axis", 0)]
            start = sum(self.width(piece) for piece in node.results[: node.results.index(name)])
        elif len(bounds) >= 3 and all(bounds) and all(set(self.ints(steps)) == {1} for steps in bounds[3:]):
            *whole_axes, (first, last, axis) = zip(*map(self.ints, bounds[:3]), strict=True)
            if any(begin != 0 or end < _INT32_END for begin, end, _ in whole_axes):
                raise NoMatch
            axes = [axis]
            start = slice_indices(self.width(whole), first, last, 1).start
        else:
            raise NoMatch
        if axes not in ([-1], [rank - 1]):
            raise NoMatch
        return self._plain(whole), start, start + self.width(name)

    def sequence(self, name: str) -> str:
        """Returns, in `outer`, the values that `name` has in all iterations, stacked along a new first axis.

        `name` must be a row that a Gather reads, or an elementwise function of such rows and of the iteration number.
        """
        if name not in self._sequences:
            self._sequences[name] = self._stacked(name)
        return self._sequences[name]

    def _stacked(self, name: str) -> str:
        g, node, rank = self.outer, self.node(name), self.outer.get_rank(name)
        if name == self.inputs[0] and rank == 0:
            return g.op.Range(0, self.count, 1)
        if node is None or rank is None:
            raise NoMatch
        operands = self.operands(name, node.kind)
        if node.kind == "Gather":
            return self._rows(operands[0], operands[1], node.settings.get("axis", 0))
        if node.kind == "Unsqueeze":
            return g.op.Unsqueeze(self.sequence(operands[0]), [axis % rank + 1 for axis in self.ints(operands[1])])
        if node.kind not in ELEMENTWISE:
            raise NoMatch
        stacks = [self._stack_of_rank(x, rank) if self.varies(x) else self.outside(x) for x in operands]
        return editor.repeat_node(g, node, stacks)[0]

    def _stack_of_rank(self, name: str, rank: int) -> str:
        stack, added = self.sequence(name), rank - (self.outer.get_rank(name) or 0)
        return self.outer.op.Unsqueeze(stack, list(range(1, 1 + added))) if added else stack

    def _rows(self, whole: str, index: str, axis: int) -> str:
        g, counter, rank = self.outer, index, self.outer.get_rank(whole)
        if not rank:
            raise NoMatch
        axis %= rank
        rows = g.op.Transpose(self.outside(whole), perm=[axis, *range(axis), *range(axis + 1, rank)])
        while (
            (cast := self.node(counter)) is not None and cast.kind == "Cast" and g.get_type(counter) in (INT32, INT64)
        ):
            counter = cast.operands[0]
        if counter == self.inputs[0]:
            return g.op.Slice(rows, [0], vector(g, [self.count]))
        if axis and g.get_rank(index) != 0:
            raise NoMatch
        return g.op.Gather(rows, self.sequence(index))

    def projection(self, name: str) -> tuple[str, str, list[str]]:
        """Matches `name` as a row of `x @ weights + biases`, which is computed for all steps before the Loop.

        Returns the same row of x, as a new value of the body, and the weights and the biases.
        """
        whole, index = self.operands(name, "Gather")
        gather, rank = self.node(name), self.outer.get_rank(whole)
        if gather is None or not rank or gather.settings.get("axis", 0) % rank == rank - 1:
            raise NoMatch
        x, weights, biases = self._before_product(self.outside(whole), rank)
        (row,) = editor.repeat_node(self._body, gather, [x, index])
        self._classify_new_nodes()
        return row, weights, biases

    def _before_product(self, name: str, rank: int) -> tuple[str, str, list[str]]:
        g, node = self.outer, editor.producer(self.outer, name)
        if node is None or g.get_rank(name) != rank:
            raise NoMatch
        if node.kind == "MatMul" and [g.get_rank(x) for x in node.operands] == [rank, 2]:
            return node.operands[0], self.weights(node.operands[1]), []
        if node.kind == "Add":
            for total, bias in (node.operands, node.operands[::-1]):
                shape = g.get_shape(bias)
                if shape is not None and set(shape[:-1]) <= {1} and g.get_shape(total) == g.get_shape(name):
                    x, weights, biases = self._before_product(total, rank)
                    return x, weights, [*biases, self.weights(bias)]
        if not self._keeps_last_axis(node, rank):
            raise NoMatch
        x, weights, biases = self._before_product(node.operands[0], rank)
        return editor.repeat_node(g, node, [x, *node.operands[1:]])[0], weights, biases

    def _keeps_last_axis(self, node: Node, rank: int) -> bool:
        if node.kind == "Slice" and len(node.operands) > 3 and node.operands[3]:
            return all(axis % rank != rank - 1 for axis in self.ints(node.operands[3]))
        return node.kind == "Transpose" and node.settings.get("perm", [0])[-1] == rank - 1

    def weights(self, name: str) -> str:
        """Returns `outside(name)` for a weight, which must have a known rank and, if it is constant, be finite.

        The LSTM, GRU and RNN kernels would give finite results for a weight that is not finite.
        """
        value = self.outside(name)
        array = self.outer.get_constant(value)
        if self.outer.get_rank(value) is None or (array is not None and not np.isfinite(array).all()):
            raise NoMatch
        return value

    def outside(self, name: str) -> str:
        """Returns a loop-invariant value as a value of `outer`, hoisting the nodes of the body that compute it."""
        if self.varies(name):
            raise NoMatch
        node = editor.producer(self.outer, name)
        if node is None or node not in self._nodes:
            return name
        if name not in self._hoisted:
            operands = [self.outside(x) if x else "" for x in node.operands]
            results = self._split_as_slices(node, operands[0]) or editor.repeat_node(self.outer, node, operands)
            self._hoisted.update(zip(node.results, results, strict=True))
        return self._hoisted[name]

    def _split_as_slices(self, node: Node, whole: str) -> list[str]:
        """Adds one Slice of `whole` for each result of a Split into constant sizes. Returns [] for any other node.

        The builder folds the Slices of a weight into constants, but does not fold a Split.
        """
        g, axis = self.outer, node.settings.get("axis", 0)
        sizes = g.get_constant(node.operands[1]) if node.kind == "Split" and len(node.operands) > 1 else None
        ends = [] if sizes is None else [0, *sizes.cumsum().tolist()]
        return [g.op.Slice(whole, [start], [end], [axis]) for start, end in pairwise(ends)]

    def _plain(self, name: str) -> str:
        """Returns the value behind nodes that change nothing. A Transpose or a Slice may move towards the inputs."""
        node = self.node(name)
        if node is None:
            return name
        if node.kind in _INVERSES and (inner := self.node(node.operands[0])) is not None:
            is_undone = inner.kind == _INVERSES[node.kind] and len(node.operands) == len(inner.operands) == 2
            with suppress(NoMatch):
                if is_undone and self.ints(node.operands[1]) == self.ints(inner.operands[1]):
                    return self._plain(inner.operands[0])
        if self._swaps_axes(node):
            moved = self._transposed(node.operands[0])
            return moved if self._swaps_axes(self.node(moved)) else self._plain(moved)
        if node.kind == "Slice" and (gates := self.node(self._plain(node.operands[0]))) and gates.kind == "Sigmoid":
            if name not in self._gates:  # One Sigmoid may serve several gates, which are then cut from its result.
                (total,) = editor.repeat_node(self._body, node, [*gates.operands, *node.operands[1:]])
                self._gates[name] = self._body.op.Sigmoid(total)
                self._classify_new_nodes()
            return self._gates[name]
        return self._without_ones(name)

    def _swaps_axes(self, node: Node | None) -> bool:
        return node is not None and node.kind == "Transpose" and list(node.settings.get("perm", ())) == [1, 0]

    def _transposed(self, name: str) -> str:
        """Adds nodes to the body that compute a matrix's transpose. `jax.vmap` writes `W @ x` with the batch last."""
        if name not in self._transposes:
            self._transposes[name] = self._write_transposed(name)
            self._classify_new_nodes()
        return self._transposes[name]

    def _write_transposed(self, name: str) -> str:
        body, node, rank = self._body, self.node(name), self.outer.get_rank(name)
        if rank != 2:
            return body.op.Unsqueeze(name, [1]) if rank == 1 else name
        ranks = {self.outer.get_rank(x) if x else None for x in (node.operands if node else ())}
        if node is None or not ranks <= {0, 1, 2}:
            return body.op.Transpose(name, perm=[1, 0])
        if self._swaps_axes(node):
            return node.operands[0]
        if node.kind in ELEMENTWISE:
            return editor.repeat_node(body, node, [self._transposed(x) for x in node.operands])[0]
        if node.kind == "MatMul" and ranks == {2}:
            return body.op.MatMul(*map(self._transposed, node.operands[::-1]))
        if node.kind == "Concat":
            return body.op.Concat(*map(self._transposed, node.operands), axis=1 - node.settings["axis"] % 2)
        if node.kind == "Slice" and len(node.operands) == 5 and editor.fact(body, node.operands[3]).elements() == (0,):
            whole, start, end, _, step = node.operands
            return body.op.Slice(self._transposed(whole), start, end, [1], step)
        return body.op.Transpose(name, perm=[1, 0])

    def _without_ones(self, name: str) -> str:
        """Returns `name` without any factor of all ones, which is what tf-keras leaves of dropout at inference."""
        node = self.node(name)
        if node is None or node.kind != "Mul":
            return name
        for value, factor in (node.operands, node.operands[::-1]):
            expand = editor.producer(self.outer, factor, "Expand")
            array = editor.fact(self.outer, expand.operands[0] if expand else factor).array
            before, after = self.outer.get_shape(value), self.outer.get_shape(name)
            if array is None or not (array == 1).all() or not before or not after or before[1:] != after[1:]:
                continue
            if before != after:  # The factor may broadcast the batch axis.
                if self.varies(factor):
                    continue
                self.ones[factor] = None
            return self._plain(value)
        return name
