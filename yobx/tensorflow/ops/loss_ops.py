"""Losses."""

from __future__ import annotations

from yobx.builder.lowering.terms import Term, arange, node, where
from yobx.tensorflow.ops.common import Op, formula, register_formulas

register_formulas({"L2Loss": lambda x: (x * x).flat().sum() / 2})


@formula("SoftmaxCrossEntropyWithLogits")
def convert_cross_entropy(op: Op, logits: Term, labels: Term) -> list[Term]:
    logs = node("LogSoftmax", logits.expand(labels.shape))
    return [-(labels * logs).sum(-1), logs.exp() - labels]


@formula("SparseSoftmaxCrossEntropyWithLogits")
def convert_sparse_cross_entropy(op: Op, logits: Term, labels: Term) -> list[Term]:
    logs, is_label = node("LogSoftmax", logits), arange(logits.size(1)).equals(labels.int64()[:, None])
    return [where(is_label, -logs, 0).sum(1), logs.exp() - is_label.cast(logs.dtype)]
