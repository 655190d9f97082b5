"""Connectionist temporal classification."""

from __future__ import annotations

import math

from yobx._errors import ConversionError
from yobx.builder.lowering.arithmetic import log_add_exp
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.segments import count_segments, reduce_segments, span
from yobx.builder.lowering.terms import Term, arange, call, minimum, node, vector, where
from yobx.tensorflow.ops.common import Op, formula


@formula("CTCGreedyDecoder")
def convert_greedy_decoder(op: Op, logits: Term, lengths: Term) -> list[Term]:
    best = logits.argmax(2).T
    blank = logits.constant(op.get_attr("blank_index"), "int64") % logits.size(2)
    is_real = arange(logits.size(0)) < lengths.int64()[:, None]
    is_kept = is_real & ~best.equals(blank)
    if op.get_attr("merge_repeated"):
        is_kept = is_kept & ~best.equals(best.pad(1, 1, 0, -1)[:, :-1])
    places, positions = is_kept.flat().nonzero(), is_kept.int64().cumsum(1, exclusive=True).flat()
    rows, columns = places / logits.size(0), positions.take(places)
    indices = vector(rows, columns).reshape(2, places.size(0)).T
    cost = -where(is_real, logits.max(2).T, 0).sum(1, keepdims=True)
    return [indices, best.flat().take(places), vector(logits.size(1), span(columns)), cost]


@formula("CTCLoss")
def convert_loss(op: Op, logits: Term, indices: Term, labels: Term, lengths: Term) -> Term:
    """The forward recursion, over each label sequence with blanks around its labels."""
    if op.get_attr("preprocess_collapse_repeated") or not op.get_attr("ctc_merge_repeated"):
        raise ConversionError("it converts only with the default handling of repeated labels")
    batch, blank, logs = logits.size(1), logits.size(2) - 1, node("LogSoftmax", logits)
    labels = minimum(labels.int64(), blank)  # Labels from the blank's on are padding at the end of a sequence.
    counts, width = count_segments(where(labels < blank, indices[:, 0], -1), batch), 2 * span(indices[:, 1]) + 1
    places = indices[:, 0] * width + 2 * indices[:, 1] + 1
    path = reduce_segments(labels, places, batch * width, None, blank).reshape(batch, width)
    may_skip, lengths = ~path.equals(path.pad(1, 2, 0, -1)[:, :-2]), lengths.int64()[:, None]

    def step(t: Term, paths: Term) -> list[Term]:
        one, two = (paths.pad(1, shift, 0, -math.inf)[:, :-shift] for shift in (1, 2))
        reached = call(log_add_exp, call(log_add_exp, paths, one), where(may_skip, two, -math.inf))
        return [where(t < lengths, reached + logs[t].pick(path, 1), paths)]

    (paths,) = loop(logits.size(0), [where(arange(width) > 0, -math.inf, logits.zeros(batch, width))], step)
    last, before = (paths.pad(1, 1, 0, -math.inf).pick(2 * counts[:, None] + back, 1) for back in (1, 0))
    is_skipped = lengths.equals(0) | (counts[:, None] > lengths)
    return where(is_skipped, 0, -call(log_add_exp, last, before))[:, 0]
