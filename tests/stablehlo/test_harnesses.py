"""JAX's own test cases for its primitives, against JAX on the CPU. docs/coverage.md has the counts and the method."""

import warnings
import zlib
from collections import Counter
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import yobx
from tests.stablehlo.support import as_pairs
from tests.support import session_for
from yobx._timeouts import interrupting_after
from yobx.parity.engines.onnxruntime_sessions import run_session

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


def assert_same_sort(case, got, want):
    """An unstable sort may put the other operands in any order where the keys are equal."""
    axis, key_count = case.params["dimension"], case.params["num_keys"]
    assert_same_values(case, got[:key_count], want[:key_count])
    in_one_order = ([np.take_along_axis(y, np.lexsort(ys[::-1], axis), axis) for y in ys] for ys in (got, want))
    assert_same_values(case, *in_one_order)


def assert_same_values(case, got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, case.group_name in SUMMING)


def difference_in(case, got, want):
    """Returns what is wrong with the file's results, or None."""
    is_unstable = case.group_name == "sort" and not case.params["is_stable"]
    try:
        assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in want], "other dtypes or shapes"
        (assert_same_sort if is_unstable else assert_same_values)(case, got, want)
    except AssertionError as error:
        return str(error)
    return None


def as_array(x):
    return as_pairs(jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def results_of(function, arguments):
    return [as_array(y) for y in jax.tree.leaves(function(*arguments))]


def with_positive_nans(x):
    return jnp.where(jnp.isnan(x), np.nan, x) if x.dtype == np.float32 else x


def outcome_of(case):
    """Returns "right", "refused", "sign of NaN", "wrong" or "not run by JAX", and the reason."""
    function = jax.jit(lambda *arguments: case.dyn_fun(*arguments))
    try:
        arguments = case.dyn_args_maker(np.random.RandomState(zlib.crc32(case.fullname.encode())))
        arguments = jax.tree.map(jnp.asarray, list(arguments))
        want = results_of(function, arguments)
        jax.export.export(function)(*arguments)
    except Exception as error:
        return "not run by JAX", repr(error)
    try:
        with interrupting_after(SECONDS):
            session = session_for(yobx.to_onnx(function, arguments).proto)
        pairs = zip(session.get_inputs(), jax.tree.leaves(arguments), strict=True)
        got = run_session(session, {port.name: as_array(x) for port, x in pairs}, SECONDS)
    except yobx.UnsupportedOpsError as error:
        return "refused", error.listing
    except Exception as error:
        return "wrong", repr(error)
    if (difference := difference_in(case, got, want)) is None:
        return "right", ""
    is_sign = difference_in(case, got, results_of(function, jax.tree.map(with_positive_nans, arguments))) is None
    return "sign of NaN" if is_sign else "wrong", difference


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
    assert counts["sign of NaN"] <= 1  # ONNX cannot read that sign, by which top_k ranks.
    assert counts["right"] >= 0.98 * (len(found) - counts["not run by JAX"]) > 2000
