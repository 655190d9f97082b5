"""Judges one run, and tells a fault from rounding that the model itself amplifies.

To measure that rounding, the source runs again with the last bits of its inputs and weights perturbed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from yobx.builder.dtypes import as_dtype
from yobx.frontend.capabilities import run_perturbed
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.comparison import Difference, Tolerance, compare, rounding_noise

PERTURBED_RUNS = 3
#: The effect of rounding varies twentyfold between runs. These extra runs can only make a failure inconclusive.
_EXTRA_PERTURBED_RUNS = 9
#: How many times a file runs again to show that the shape of a random output is random too.
_REDRAWS = 20
#: Where rounding needs more than this many times the tolerance, a run is inconclusive.
MAX_NOISE = 200
#: onnxruntime's float32 Sigmoid has up to this absolute error, however small its result.
SIGMOID_ERROR = 3e-7


@dataclass(frozen=True)
class Verdict:
    """The outcome of one run, with a `Difference` for each output."""

    differences: list[Difference]
    #: The results differ by more than the tolerance, and by no more than rounding explains.
    is_noisy: bool = False
    #: Rounding explains so much that a fault could hide in it. Unless other values settle it, the run fails.
    is_inconclusive: bool = False


def run_ignoring_random_outputs(
    sample: Sample, run: Callable[[], list[np.ndarray]], is_random: Sequence[bool]
) -> list[np.ndarray]:
    """Runs the file, and replaces each random result that has the right dtype and shape by the source's result."""
    results = run()
    for index in np.flatnonzero(is_random):
        got, want = results[index], sample.expected[index]
        if as_dtype(got.dtype) != as_dtype(want.dtype) or got.ndim != want.ndim:
            continue
        if got.shape == want.shape or any(run()[index].shape != got.shape for _ in range(_REDRAWS)):
            results[index] = want
    return results


def judge(
    source: RunnableModel, sample: Sample, results: list[np.ndarray], tolerance: Tolerance, sigmoids: Sequence[bool]
) -> Verdict:
    """Compares the file's results with the sample's. `sigmoids` says for each output whether a Sigmoid computes it.

    An error beyond the default tolerance is weighed against rounding. The user's own tolerance is applied strictly.
    """

    def differences(allowances: Sequence[np.ndarray | float]) -> list[Difference]:
        return list(map(compare, results, sample.expected, allowances))

    def agree(found: list[Difference]) -> bool:
        return all(difference.problem is None for difference in found)

    allowed = [tolerance.allowed(want) for want in sample.expected]
    if tolerance.atol is None:
        allowed = [
            limit + SIGMOID_ERROR if is_sigmoid else limit for limit, is_sigmoid in zip(allowed, sigmoids, strict=True)
        ]
    strict = differences(allowed)
    if agree(strict) or not tolerance.is_default or not any(0 < found.error < np.inf for found in strict):
        return Verdict(strict)
    variants: list[list[np.ndarray]] = []

    def beyond_rounding(seeds: range) -> list[Difference]:
        """Adds a perturbed run for each seed, and compares with the noise of all such runs so far allowed."""
        for seed in seeds:
            with suppress(SourceError):
                variants.append(run_perturbed(source, sample, tolerance.epsilon, np.random.default_rng(seed)))
        by_output = [[variant[index] for variant in variants] for index in range(len(results))]
        noise = map(rounding_noise, sample.expected, by_output, allowed)
        return differences([limit + extra for limit, extra in zip(allowed, noise, strict=True)])

    lenient = beyond_rounding(range(PERTURBED_RUNS))
    if agree(lenient):
        is_small = agree(differences([MAX_NOISE * limit for limit in allowed]))
        return Verdict(lenient, is_noisy=True) if is_small else Verdict(strict, is_inconclusive=True)
    is_steady = all(agree(list(map(compare, variant, sample.expected, allowed))) for variant in variants)
    extra_seeds = range(PERTURBED_RUNS, PERTURBED_RUNS + _EXTRA_PERTURBED_RUNS)
    if is_steady or not agree(beyond_rounding(extra_seeds)):
        return Verdict(lenient)
    return Verdict(strict, is_inconclusive=True)
