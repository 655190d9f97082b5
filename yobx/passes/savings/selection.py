"""The `selection` pass computes only the elements that are read.

    Conv(Relu(Conv(x) + y), 1x1, strides=2)     becomes   Conv(Relu(Conv(x, strides=2) + y[::2, ::2]), 1x1)
    MatMul(LayerNormalization(x), w)[:, -1]     becomes   MatMul(LayerNormalization(x[:, -1]), w)

Going backwards, the pass finds for each value the selections that all its readers make, and asks its node what those
mean for the operands (`selection_rules`). Going forwards, it writes the smaller nodes. It leaves a part of the graph
alone unless that has a convolution or a matrix product, since each value that enters the part costs a node.
"""

from __future__ import annotations

from collections.abc import Iterator

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.passes.savings.selection_rules import PRODUCTS, Cut, Rewrite, Selections, axes_measured, rewrite_for


def compute_only_what_is_read(g: GraphBuilder) -> None:
    rewrites: dict[Node, Rewrite] = {}
    for graph in dict.fromkeys(part for part, _ in editor.walk(g)):
        rewrites |= _worthwhile(graph, _plan(graph))
    if rewrites:
        editor.sweep(g, _Writer(rewrites).rule)


def _plan(g: GraphBuilder) -> dict[Node, Rewrite]:
    rewrites: dict[Node, Rewrite] = {}
    for node in reversed(list(nodes_of(g))):
        if len(node.outputs) == 1 and not editor.is_output(node):
            rewrite = rewrite_for(g, node, _shared_selections(g, node, rewrites))
            if rewrite is not None and (rewrite.result or any(rewrite.operands.values())):
                rewrites[node] = rewrite
    return rewrites


def _shared_selections(g: GraphBuilder, node: Node, rewrites: dict[Node, Rewrite]) -> Selections:
    """Returns the selections that every reader makes of the node's result, on axes whose sizes nothing reads."""
    wanted, measured = [], set[int]()
    for reader, index in node.outputs[0].uses():
        assert isinstance(reader, Node)
        if reader.kind == "Shape" and reader.graph is node.graph:
            measured |= axes_measured(g, reader)
        elif reader in rewrites:
            wanted.append(rewrites[reader].operands.get(index, {}))
        else:
            return {}
    first, *others = wanted or [{}]
    return {a: x for a, x in first.items() if a not in measured and all(other.get(a) == x for other in others)}


def _worthwhile(g: GraphBuilder, rewrites: dict[Node, Rewrite]) -> dict[Node, Rewrite]:
    """Keeps the rewrites that are joined by smaller values to a product whose result gets smaller."""

    def neighbours(node: Node) -> Iterator[Node]:
        producers = (editor.producer(g, name) for name in node.operands)
        yield from (other for other in producers if other in rewrites and rewrites[other].result)
        if rewrites[node].result:
            yield from (other for other in editor.consumers(g, node.results[0]) if other in rewrites)

    pending = [node for node, rewrite in rewrites.items() if node.kind in PRODUCTS and rewrite.result]
    kept = set(pending)
    while pending:
        found = set(neighbours(pending.pop())) - kept
        kept |= found
        pending += found
    return {node: rewrite for node, rewrite in rewrites.items() if node in kept}


class _Writer:
    def __init__(self, rewrites: dict[Node, Rewrite]) -> None:
        self._rewrites = rewrites
        #: For a value, its smaller twin and the selections that this has. The old value is left without readers.
        self._smaller: dict[str, tuple[str, Selections]] = {}

    def rule(self, g: GraphBuilder, node: Node) -> str | None:
        if node.kind == "Shape" and node.operands[0] in self._smaller:
            return editor.repeat_node(g, node, [self._smaller[node.operands[0]][0]])[0]
        if (rewrite := self._rewrites.get(node)) is None:
            return None
        operands, applied = [], []
        for index, name in enumerate(node.operands):
            x, done = self._smaller.get(name, (name, {}))
            wanted = rewrite.operands.get(index, {})
            missing = {axis: each for axis, each in wanted.items() if axis not in {*done, *rewrite.optional_axes}}
            operands.append(_selected(g, x, missing) if missing else x)
            applied.append(done | missing)
        y = rewrite.write(operands, applied[0])
        if not rewrite.result:
            return y
        self._smaller[node.results[0]] = y, rewrite.result
        return None


def _selected(g: GraphBuilder, x: str, selections: Selections) -> str:
    cuts = {axis: each for axis, each in selections.items() if isinstance(each, Cut)}
    producer = editor.producer(g, x)
    is_image = g.get_rank(x) == 4 and g.get_type(x) == FLOAT32 and producer is not None and producer.kind != "Transpose"
    if is_image and cuts.keys() == {2, 3} and all(cut.is_for_convolution for cut in cuts.values()):
        # Unlike a Slice, a pool runs in the blocked layout that runtimes keep between convolutions.
        x = g.op.AveragePool(x, kernel_shape=[1, 1], strides=[cuts[2].step, cuts[3].step])
    elif cuts:
        starts, ends, steps = zip(*((cut.start, cut.end, cut.step) for cut in cuts.values()), strict=True)
        x = g.op.Slice(x, list(starts), list(ends), list(cuts), list(steps))
    for axis, each in selections.items():
        if not isinstance(each, Cut):
            x = g.op.Gather(x, list(each), axis=axis)
    return x
