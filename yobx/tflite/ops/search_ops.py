"""Ops that rank, search and find distinct values."""

from __future__ import annotations

from yobx.lowering import arrays
from yobx.lowering.sort_search import bucketize, distinct
from yobx.lowering.terms import Term, call, nodes, vector
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import on_levels


@on_levels("TOPK_V2")
def convert_top_k(op: Op, x: Term, k: Term) -> list[Term]:
    return nodes("TopK", 2, x, vector(k))


@on_levels("UNIQUE")
def convert_unique(op: Op, x: Term) -> list[Term]:
    firsts, inverse, _ = distinct(x)
    return [x.take(firsts), inverse]


@on_levels("BUCKETIZE")
def convert_bucketize(op: Op, x: Term) -> Term:
    return bucketize(x, [float(boundary) for boundary in op.option("boundaries", ())])


@on_levels("WHERE")
def convert_where(op: Op, condition: Term) -> Term:
    return call(arrays.true_coordinates, condition)
