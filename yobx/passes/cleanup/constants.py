"""The `constants` pass stores what is computed from constants alone, as far as that leaves the file about as large.

    Where(Less(Range(80)[:, None], Range(80)), -inf, 0)    becomes   a constant of 80 x 80

The builder folds one node at a time, so it must decline a large result: it cannot know whether the next node shrinks
it again. This pass sees each group of such nodes as a whole, and weighs what the group reads against what it gives.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node, Unknown
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.passes.analysis.constant_nodes import has_evaluator, results_of
from yobx.passes.copying import MISFITS, Copier, Copies, is_decided, propagate

#: The file may grow by this many bytes, plus this share of its constants.
_SPARE_BYTES, _SPARE_SHARE = 2**17, 0.1
#: The pass holds its results in memory, so it computes none with more elements than this.
_LARGEST_RESULT = 2**22


def fold_constants(g: GraphBuilder) -> None:
    read = {editor.fact(g, name) for _, node in editor.walk(g) for name in node.operands if name}
    spare = _SPARE_BYTES + _SPARE_SHARE * sum(fact.nbytes for fact in read if fact.array is not None)
    computed: dict[str, np.ndarray] = {}
    for nodes in _constant_groups(g):
        # The builder has folded a weight's Transpose and the like already, and computes it only when it is written.
        if all(editor.fact(g, node.results[0]).is_constant for node in nodes):
            continue
        growth = _shrink_to_fit(g, nodes, 0 if _reads_quantised_weight(g, nodes) else spare)
        with suppress(Unknown, *MISFITS):
            computed |= _compute(g, nodes)
            spare -= max(growth, 0)
    propagate(g, _Storing(computed), lambda g, node: is_decided(g, node) or node.results[0] in computed)


class _Storing(Copier):
    """Writes a constant in place of each value that has been computed."""

    def __init__(self, computed: dict[str, np.ndarray]) -> None:
        self._computed = computed

    def rewrite(self, g: GraphBuilder, node: Node, operands: list[str], copies: Copies) -> Sequence[str]:
        if node.results[0] in self._computed:
            return [g.constant(self._computed[name]) for name in node.results]
        return super().rewrite(g, node, operands, copies)


def _constant_groups(g: GraphBuilder) -> list[list[Node]]:
    """Returns the nodes that can be computed, in order. Those that share a result or a weight are in one group."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while parents.setdefault(name, name) != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    found: list[Node] = []
    results: set[str] = set()
    for _, node in editor.walk(g):
        operands = [editor.fact(g, name) for name in node.operands if name]
        if not all(fact.array is not None or fact.name in results for fact in operands) or not has_evaluator(g, node):
            continue
        if all((size := editor.fact(g, name).size) is not None and size <= _LARGEST_RESULT for name in node.results):
            found.append(node)
            results.update(node.results)
            shared = [fact.name for fact in operands if fact.name in results or (fact.size or 0) > SMALL_CONSTANT_SIZE]
            for name in (*shared, *node.results):
                parents[root(name)] = root(node.results[0])
    groups: dict[str, list[Node]] = defaultdict(list)
    for node in found:
        groups[root(node.results[0])].append(node)
    return list(groups.values())


def _reads_quantised_weight(g: GraphBuilder, nodes: list[Node]) -> bool:
    """The user has made such a weight small on purpose."""
    facts = (editor.fact(g, name) for node in nodes for name in node.operands if name)
    return any(
        x.array is not None and x.array.size > SMALL_CONSTANT_SIZE and x.dtype in (np.int8, np.uint8) for x in facts
    )


def _shrink_to_fit(g: GraphBuilder, nodes: list[Node], spare: float) -> int:
    """Drops the last of `nodes` until folding the others adds at most `spare` bytes. Returns the bytes that it adds."""
    results = {name for node in nodes for name in node.results}
    operands = {name for node in nodes for name in node.operands if name} - results
    stored = _read_by_others(g, nodes, results | operands)
    growth = sum(editor.fact(g, name).nbytes for name in stored)
    growth -= sum(editor.fact(g, name).nbytes for name in operands)
    while growth > spare:
        last = nodes.pop()
        needed = set(filter(None, last.operands)) - stored
        growth -= sum(editor.fact(g, name).nbytes for name in last.results if name in stored)
        growth += sum(editor.fact(g, name).nbytes for name in needed)
        stored |= needed
    return growth


def _read_by_others(g: GraphBuilder, nodes: list[Node], names: set[str]) -> set[str]:
    reads = Counter(name for node in nodes for name in node.operands)
    return {name for name in names if len(editor.fact(g, name).value.uses()) > reads[name]}


def _compute(g: GraphBuilder, nodes: list[Node]) -> dict[str, np.ndarray]:
    """Runs the nodes, and returns all results of each one that a node outside the group reads."""
    wanted = _read_by_others(g, nodes, {name for node in nodes for name in node.results})
    last_readers = {name: node for node in nodes for name in node.operands}
    live: dict[str, np.ndarray] = {}
    found: dict[str, np.ndarray] = {}
    for node in nodes:
        arrays = [live.get(name, editor.fact(g, name).array) if name else None for name in node.operands]
        results = dict(zip(node.results, results_of(g, node, arrays), strict=True))
        if not wanted.isdisjoint(results):
            found |= results
        live |= results
        for name in node.operands:
            if last_readers[name] is node:
                live.pop(name, None)
    return found
