"""Runs a node of the graph on known operands, for the passes that fold more than the builder does."""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import STRING
from yobx.builder.evaluators import EVALUATORS, evaluate
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.index_evaluators import LIST_EVALUATORS


def has_evaluator(g: GraphBuilder, node: Node) -> bool:
    if node.kind not in EVALUATORS and node.kind not in LIST_EVALUATORS:
        return False
    dtypes = (editor.fact(g, name).dtype for name in (*node.operands, *node.results) if name)
    return all(dtype is not None and dtype != STRING for dtype in dtypes)


def results_of(g: GraphBuilder, node: Node, operands: list[np.ndarray | None]) -> list[np.ndarray]:
    """Returns the results of a node that `has_evaluator`, or raises `Unknown` if they must be left to the runtime."""
    if node.kind in LIST_EVALUATORS:
        results = LIST_EVALUATORS[node.kind](*operands, **node.settings)
    else:
        results = [evaluate(node.kind, operands, node.settings, node.marks)]
    return [y.astype(g.get_type(name), copy=False) for name, y in zip(node.results, results, strict=True)]
