from types import SimpleNamespace

import numpy as np
import pytest

from yobx.frontend.runs import Sample
from yobx.parity.comparison import Tolerance
from yobx.parity.trial import Trial
from yobx.parity.verdict import Judge

ONES = np.ones(4, np.float32)
#: The error that a float32 near 1 may have. `moves` and `error` below are multiples of it.
ALLOWED = 1e-4


@pytest.mark.parametrize(
    ("moves", "error", "is_extreme", "outcome", "runs"),
    [
        ([2, 2, 2], 0.5, False, "passes", 0),
        ([2, 2, 2], 15, False, "passes", 1),
        ([0.1, 0.1, 2], 15, False, "passes", 3),
        ([2, 2, 2], 100, False, "is examined", 3),
        ([2, 2, 2], 100, True, "is examined", 3),
        ([50, 50, 50], 300, False, "is examined", 1),
        ([50, 50, 50], 300, True, "is left out", 1),
    ],
)
def test_an_error_is_weighed_against_what_rounding_does_to_the_source(moves, error, is_extreme, outcome, runs):
    variants, examined = iter([ONES + np.float32(move * ALLOWED)] for move in moves), []
    source = SimpleNamespace(run_perturbed=lambda *_: next(variants))
    sample, results = Sample([], [], [ONES], is_extreme), [ONES + np.float32(error * ALLOWED)]
    trial = Trial(source, None, None, Tolerance(precisions=[ONES.dtype]), None, sample, results, [])
    verdict = Judge(lambda trial, allowed: examined.append(trial)).judge(trial, [0])
    assert bool(verdict.failing) == bool(examined) == (outcome == "is examined")
    assert verdict.is_inconclusive == (outcome == "is left out")
    assert len(moves) - len(list(variants)) == runs
