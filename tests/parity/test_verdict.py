from types import SimpleNamespace

import numpy as np
import pytest

from yobx.frontend.runs import Sample
from yobx.parity.comparison import Tolerance
from yobx.parity.verdict import judge

ONES = np.ones(4, np.float32)
#: The error that a float32 near 1 may have. `moves` and `error` below are multiples of it.
ALLOWED = 1e-4


@pytest.mark.parametrize(
    ("moves", "error", "outcome", "runs"),
    [
        ([2] * 12, 0.5, "passes", 0),
        ([2] * 12, 15, "passes", 3),
        ([50] * 12, 300, "is inconclusive", 3),
        ([2] * 11 + [20], 100, "is inconclusive", 12),
        ([2] * 12, 100, "fails", 12),
        ([0.1] * 11 + [20], 100, "fails", 3),
    ],
)
def test_an_error_is_weighed_against_what_rounding_does_to_the_source(moves, error, outcome, runs):
    variants = iter([ONES + np.float32(move * ALLOWED)] for move in moves)
    source = SimpleNamespace(run_perturbed=lambda *_: next(variants))
    results = [ONES + np.float32(error * ALLOWED)]
    verdict = judge(source, Sample([], [], [ONES]), results, Tolerance(precisions=[ONES.dtype]), [False])
    assert (verdict.differences[0].problem is None) == (outcome == "passes")
    assert verdict.is_inconclusive == (outcome == "is inconclusive")
    assert len(moves) - len(list(variants)) == runs
