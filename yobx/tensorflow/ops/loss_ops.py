"""Losses."""

from __future__ import annotations

from yobx.lowering.terms import Term, arange, node, where
from yobx.tensorflow.ops.common import Op, formula, register_formulas

register_formulas({"L2Loss": lambda x: (x * x).flat().sum() / 2})


@formula("SoftmaxCrossEntropyWithLogits")
def convert_cross_entropy(op: Op, logits: Term, labels: Term) -> list[Term]:
    log_probs = node("LogSoftmax", logits.expand(labels.shape))
    return [-(labels * log_probs).sum(-1), log_probs.exp() - labels]


@formula("SparseSoftmaxCrossEntropyWithLogits")
def convert_sparse_cross_entropy(op: Op, logits: Term, labels: Term) -> list[Term]:
    log_probs, is_label = node("LogSoftmax", logits), arange(logits.size(1)).equals(labels.int64()[:, None])
    return [where(is_label, -log_probs, 0).sum(1), log_probs.exp() - is_label.cast(log_probs.dtype)]
