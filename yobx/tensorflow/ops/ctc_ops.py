"""Connectionist temporal classification (CTC): the loss and the greedy decoder."""

from __future__ import annotations

import math

from yobx._errors import ConversionError
from yobx.lowering.arithmetic import log_add_exp
from yobx.lowering.iteration import loop
from yobx.lowering.segments import count_segments, reduce_segments, segment_count
from yobx.lowering.terms import Term, arange, call, minimum, node, vector, where
from yobx.tensorflow.ops.common import Op, formula


@formula("CTCGreedyDecoder")
def convert_greedy_decoder(op: Op, logits: Term, lengths: Term) -> list[Term]:
    best = logits.argmax(2).T
    blank = logits.constant(op.get_attr("blank_index"), "int64") % logits.size(2)
    is_in_sequence = arange(logits.size(0)) < lengths.int64()[:, None]
    is_kept = is_in_sequence & ~best.equals(blank)
    if op.get_attr("merge_repeated"):
        is_kept = is_kept & ~best.equals(best.pad(1, 1, 0, -1)[:, :-1])
    kept = is_kept.flat().nonzero()
    output_columns = is_kept.int64().cumsum(1, exclusive=True).flat()
    rows, columns = kept / logits.size(0), output_columns.take(kept)
    indices = vector(rows, columns).reshape(2, kept.size(0)).T
    cost = -where(is_in_sequence, logits.max(2).T, 0).sum(1, keepdims=True)
    return [indices, best.flat().take(kept), vector(logits.size(1), segment_count(columns)), cost]


@formula("CTCLoss")
def convert_loss(op: Op, logits: Term, indices: Term, labels: Term, lengths: Term) -> Term:
    """Computes the loss by CTC's forward recursion in log space, over each sequence with blanks around its labels."""
    if op.get_attr("preprocess_collapse_repeated") or not op.get_attr("ctc_merge_repeated"):
        raise ConversionError("it converts only with the default handling of repeated labels")
    batch, blank = logits.size(1), logits.size(2) - 1
    log_probs = node("LogSoftmax", logits)
    labels = minimum(labels.int64(), blank)  # A label that is the blank, or larger, pads the end of a sequence.
    counts = count_segments(where(labels < blank, indices[:, 0], -1), batch)
    width = 2 * segment_count(indices[:, 1]) + 1
    label_positions = indices[:, 0] * width + 2 * indices[:, 1] + 1
    extended_labels = reduce_segments(labels, label_positions, batch * width, None, blank).reshape(batch, width)
    may_skip = ~extended_labels.equals(extended_labels.pad(1, 2, 0, -1)[:, :-2])
    lengths = lengths.int64()[:, None]

    def step(t: Term, alphas: Term) -> list[Term]:
        from_previous, from_skipping = (alphas.pad(1, shift, 0, -math.inf)[:, :-shift] for shift in (1, 2))
        reached = call(log_add_exp, call(log_add_exp, alphas, from_previous), where(may_skip, from_skipping, -math.inf))
        return [where(t < lengths, reached + log_probs[t].pick(extended_labels, 1), alphas)]

    (alphas,) = loop(logits.size(0), [where(arange(width) > 0, -math.inf, logits.zeros(batch, width))], step)
    last, second_last = (alphas.pad(1, 1, 0, -math.inf).pick(2 * counts[:, None] + back, 1) for back in (1, 0))
    is_skipped = lengths.equals(0) | (counts[:, None] > lengths)
    return where(is_skipped, 0, -call(log_add_exp, last, second_last))[:, 0]
