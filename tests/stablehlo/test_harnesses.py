"""JAX's own test cases for its primitives, against JAX on the CPU. docs/coverage.md has the counts and the method."""

import warnings
import zlib
from collections import Counter
from functools import cache

import jax
import numpy as np
import onnxruntime
import pytest

import yobx
from tests.stablehlo.support import as_pairs
from tests.support import session_for
from yobx._timeouts import interrupting_after, stopping_after

DTYPES = (np.float32, np.int32, np.uint32, np.bool_)
SECONDS = 60
#: Rounding errors in these are relative to the terms that are added up, which may cancel.
SUMMING = {
    *("conv_general_dilated", "dot_general", "fft", "cumsum", "reduce_sum", "reduce_window_add"),
    *("cholesky", "lu", "qr", "triangular_solve", "tridiagonal_solve", "custom_linear_solve", "eigh", "svd"),
}


@cache
def groups():
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    found = {}
    for case in all_harnesses:
        if case.dtype in DTYPES:
            found.setdefault(case.group_name, []).append(case)
    return found


def assert_close(got, want, is_sum=False):
    """A float may be off by 1e-5 of itself, which is 84 roundings in float32 and none in a narrower dtype."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if want.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, want)
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.testing.assert_allclose(got, want, 1e-5, 1e-5 * largest if is_sum else 1e-6 * min(largest, 1))


def assert_orthonormal(columns):
    product = columns.mT @ columns
    assert_close(product, np.broadcast_to(np.eye(product.shape[-1], dtype=product.dtype), product.shape), True)


def assert_same_eigh(got, want):
    """The signs of the vectors are free, so they must be orthonormal, and give the same matrix as JAX's."""
    (vectors, values), (their_vectors, their_values) = (sorted(pair, key=lambda x: -x.ndim) for pair in (got, want))
    assert_close(values, their_values, True)
    assert_orthonormal(vectors)
    matrix = their_vectors * their_values[..., None, :] @ their_vectors.mT
    assert_close(vectors * values[..., None, :] @ vectors.mT, matrix, True)


def assert_same_svd(got, want):
    """As for `eigh`. The results are the singular values, and may go on with the two matrices of vectors."""
    assert_close(got[0], want[0], True)
    if len(want) > 1:
        assert_orthonormal(got[1])
        assert_orthonormal(got[2].mT)
        count = want[0].shape[-1]
        assert_close(*(u[..., :count] * s[..., None, :] @ vt[..., :count, :] for s, u, vt in (got, want)), True)


def assert_same_results(case, got, want):
    assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in want]
    if case.group_name in ("eigh", "svd"):
        (assert_same_eigh if case.group_name == "eigh" else assert_same_svd)(got, want)
        return
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, case.group_name in SUMMING)


def as_array(x):
    return as_pairs(jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def run_file(proto, arrays):
    session, options = session_for(proto), onnxruntime.RunOptions()
    feed = {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)}
    with stopping_after(SECONDS, lambda: setattr(options, "terminate", True)):
        return session.run(None, feed, options)


def outcome_of(case):
    """Returns "right", "refused", "wrong" or "not run by JAX", and the reason."""
    function = jax.jit(lambda *arguments: case.dyn_fun(*arguments))
    try:
        arguments = case.dyn_args_maker(np.random.RandomState(zlib.crc32(case.fullname.encode())))
        arguments = jax.tree.map(jax.numpy.asarray, arguments)
        want = [as_array(y) for y in jax.tree.leaves(function(*arguments))]
        jax.export.export(function)(*arguments)
    except Exception as error:
        return "not run by JAX", repr(error)
    try:
        with interrupting_after(SECONDS):
            proto = yobx.to_onnx(function, list(arguments)).proto
        assert_same_results(case, run_file(proto, [as_array(x) for x in jax.tree.leaves(arguments)]), want)
    except yobx.UnsupportedOpsError as error:
        return "refused", error.listing
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "right", ""


def outcomes(cases):
    for case in cases:
        with warnings.catch_warnings(action="ignore"):
            yield case.fullname, *outcome_of(case)
        jax.clear_caches()


@pytest.mark.slow
def test_no_case_is_wrong_and_few_are_refused():
    found = list(outcomes(case for cases in groups().values() for case in cases))
    counts = Counter(kind for _, kind, _ in found)
    print(counts)
    assert [(name, reason) for name, kind, reason in found if kind == "wrong"] == []
    assert counts["right"] >= 0.98 * (counts["right"] + counts["refused"]) > 2000
