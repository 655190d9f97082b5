"""Judges one run, telling a fault from rounding that the model itself amplifies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from yobx.builder.dtypes import as_dtype
from yobx.parity.comparison import Difference, Tolerance, compare, rounding_noise
from yobx.parity.reference import Reference, Sample, SourceError

VARIANTS = 3
#: What rounding does to a result varies twentyfold between draws. These further ones can void a run, never pass it.
_FURTHER_VARIANTS = 9
#: How often a file runs again to show that the shape of a random output is random too.
_REDRAWS = 20
#: Where rounding needs more than this many times the tolerance, a run shows nothing either way.
MOST_NOISE = 200
#: onnxruntime's float32 Sigmoid is this exact in absolute terms, however small its result.
SIGMOID_ERROR = 3e-7


@dataclass(frozen=True)
class Verdict:
    differences: list[Difference]
    #: The results differ by more than the tolerance, and by no more than rounding explains.
    is_noisy: bool = False
    #: Rounding explains so much that a fault could hide in it. Unless other values settle it, the run fails.
    is_inconclusive: bool = False


def excusing_draws(sample: Sample, run: Callable[[], list[np.ndarray]], is_random: Sequence[bool]) -> list[np.ndarray]:
    """The file's results, with the source's own in place of each random one that has the right dtype and shape."""
    results = run()
    for index in np.flatnonzero(is_random):
        got, want = results[index], sample.expected[index]
        varies = (run()[index].shape != got.shape for _ in range(_REDRAWS))
        if (
            as_dtype(got.dtype) == as_dtype(want.dtype)
            and got.ndim == want.ndim
            and (got.shape == want.shape or any(varies))
        ):
            results[index] = want
    return results


def judge(
    reference: Reference, sample: Sample, results: list[np.ndarray], tolerance: Tolerance, sigmoids: Sequence[bool]
) -> Verdict:
    def differences(allowances: Sequence[np.ndarray | float]) -> list[Difference]:
        return list(map(compare, results, sample.expected, allowances))

    def agree(found: list[Difference]) -> bool:
        return all(difference.problem is None for difference in found)

    allowed = [tolerance.allowed(want) for want in sample.expected]
    if tolerance.atol is None:
        allowed = [limit + SIGMOID_ERROR * is_sigmoid for limit, is_sigmoid in zip(allowed, sigmoids, strict=True)]
    strict = differences(allowed)
    if agree(strict) or not tolerance.is_default or not any(0 < found.error < np.inf for found in strict):
        return Verdict(strict)
    variants: list[list[np.ndarray]] = []

    def beyond_rounding(seeds: range) -> list[Difference]:
        for seed in seeds:
            with suppress(SourceError):
                variants.append(reference.run_perturbed(sample, tolerance.epsilon, np.random.default_rng(seed)))
        noise = map(rounding_noise, sample.expected, [[v[i] for v in variants] for i in range(len(results))], allowed)
        return differences([limit + extra for limit, extra in zip(allowed, noise, strict=True)])

    lenient = beyond_rounding(range(VARIANTS))
    if agree(lenient):
        is_small = agree(differences([MOST_NOISE * limit for limit in allowed]))
        return Verdict(lenient, is_noisy=True) if is_small else Verdict(strict, is_inconclusive=True)
    is_steady = all(agree(list(map(compare, variant, sample.expected, allowed))) for variant in variants)
    if is_steady or not agree(beyond_rounding(range(VARIANTS, VARIANTS + _FURTHER_VARIANTS))):
        return Verdict(lenient)
    return Verdict(strict, is_inconclusive=True)
