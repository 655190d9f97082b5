"""Candidate samplers, which sampled losses draw their classes from."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering import arithmetic
from yobx.lowering.iteration import loop
from yobx.lowering.sort_search import distinct, search_sorted
from yobx.lowering.terms import Term, arange, call, concat, minimum, where
from yobx.tensorflow.ops.common import Op, formula
from yobx.tensorflow.ops.random_ops import draws_for
from yobx.tensorflow.registry import RANDOM

_RANDOM_SAMPLERS = ("FixedUnigramCandidateSampler", "LogUniformCandidateSampler", "UniformCandidateSampler")
RANDOM.update(_RANDOM_SAMPLERS)


def _class_probabilities(op: Op, like: Term) -> Term:
    classes = arange(like.constant(op.get_attr("range_max"))).float64()
    if op.type.startswith("Fixed"):
        if op.get_attr("vocab_file") or op.get_attr("num_shards") > 1:
            raise ConversionError("its unigrams must be given as a list, in one shard")
        counts = np.array(op.get_attr("unigrams")) ** op.get_attr("distortion")
        weights = classes.constant(np.r_[np.zeros(op.get_attr("num_reserved_ids")), counts])
    else:
        weights = ((classes + 2) / (classes + 1)).log() if op.type.startswith("Log") else classes * 0 + 1
    return weights / weights.sum()


@formula(*_RANDOM_SAMPLERS)
def convert_sampler(op: Op, true_classes: Term) -> list[Term]:
    probabilities = _class_probabilities(op, true_classes)
    draws = draws_for(op, true_classes)
    count = op.get_attr("num_sampled")
    cumulative = probabilities.cumsum()

    def draw_more(i: Term, drawn: Term) -> list[Term]:
        uniform = draws.uniform(drawn.constant([count]))
        return [concat([drawn, minimum(search_sorted(cumulative, uniform, right=True), cumulative.size(0) - 1)])]

    def has_too_few(drawn: Term) -> Term:
        return distinct(drawn).firsts.count < count

    (drawn,) = draw_more(true_classes, true_classes.zeros(0))
    tries = drawn.constant(count)
    if op.get_attr("unique"):
        (drawn,) = loop(None, [drawn], draw_more, as_long_as=has_too_few, resizes=True)
        firsts = distinct(drawn).firsts[:count].reshape(count)
        drawn, tries = drawn.take(firsts), firsts[-1] + 1
    with_repeats = -call(arithmetic.expm1, tries.float64() * call(arithmetic.log1p, -probabilities))
    expected = where(tries.equals(count), probabilities * count, with_repeats)
    return [drawn, expected.take(true_classes), expected.take(drawn)]


@formula("AllCandidateSampler")
def convert_all_candidates(op: Op, true_classes: Term) -> list[Term]:
    count, one = true_classes.constant(op.get_attr("num_sampled")), true_classes.constant(1)
    return [arange(count), one.expand(true_classes.shape), one.expand(count)]


@formula("ComputeAccidentalHits")
def convert_accidental_hits(op: Op, true_classes: Term, sampled: Term) -> list[Term]:
    """Finds the true classes among the sampled ones. A class that was sampled twice is reported at its last index."""
    positions = where(true_classes.flat()[:, None].equals(sampled), arange(sampled.size(0)), -1).pad(1, 0, 1, -1).max(1)
    hits = (positions >= 0).nonzero()
    weight = hits.constant(np.finfo(np.float32).min, np.float32)
    return [hits / op.get_attr("num_true"), positions.take(hits), weight.expand(hits.size(0))]
