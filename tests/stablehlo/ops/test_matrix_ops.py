"""Factorisations and solvers."""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy import linalg

import yobx
from tests.stablehlo.support import check, convert
from tests.support import floats, run, session_for

slow = pytest.mark.slow


def positive(*shape):
    x = floats(*shape, shape[-1])
    return x @ x.swapaxes(-1, -2) + np.eye(shape[-1], dtype=np.float32)


def test_cholesky_gives_nan_unless_positive_definite():
    mixed = np.concatenate([positive(2, 5), -positive(1, 5)])
    check(lambda x: (linalg.cholesky(x), linalg.cholesky(x, upper=True)), positive(1, 5), mixed, atol=1e-5)


def test_lu_and_qr():
    check(lambda x: (lax.linalg.lu(x)[:2], linalg.qr(x)), floats(2, 6, 5), floats(3, 6, 5), atol=1e-5)


SQUARE = {
    "inv": linalg.inv,
    "solve": lambda x: linalg.solve(x, x[..., :1] + 1),
    "det": lambda x: (linalg.det(x), linalg.slogdet(x)),
    "eigvalsh": linalg.eigvalsh,
    "cho_solve": lambda x: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(x), x + 1),
    "tridiagonal_solve": lambda x: lax.linalg.tridiagonal_solve(x[:, 0], x[:, 1], x[:, 2], x),
}
OBLONG = {
    "lu": lax.linalg.lu,
    "qr": lambda x: (linalg.qr(x), linalg.qr(x, "complete"), linalg.qr(x, "raw")),
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "lstsq": jax.vmap(lambda x: linalg.lstsq(x, x[:, 0] + 1)[0]),
}


@slow
@pytest.mark.parametrize("name", SQUARE)
@pytest.mark.parametrize("sides", [(5, 5), (4, 6)])
def test_square_matrices(name, sides):
    if sides[0] != sides[1] and name in ("det", "tridiagonal_solve"):
        sides = 4, 4  # JAX branches on these sizes.
    converted = check(SQUARE[name], positive(2, sides[0]), positive(3, sides[1]), rtol=1e-4, atol=1e-4)
    assert converted.verify(locate=True).ok


@slow
@pytest.mark.parametrize("name", OBLONG)
@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (1, 1)])
def test_oblong_matrices(name, shape):
    converted = check(OBLONG[name], floats(2, *shape), floats(3, *shape), rtol=1e-4, atol=1e-5)
    assert not converted.warnings
    assert converted.verify(locate=True).ok


@slow
@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_triangular_solves(platform):
    """For a TPU, JAX writes StableHLO's own ops instead of calls of LAPACK."""

    def function(x, y):
        names = "left_side", "lower", "transpose_a", "unit_diagonal"
        flags = (dict(zip(names, values, strict=True)) for values in itertools.product([False, True], repeat=4))
        return [linalg.cholesky(x), *(lax.linalg.triangular_solve(x, y, **each) for each in flags)]

    feed = positive(2, 3), floats(2, 3, 3)
    converted = yobx.to_onnx(jax.export.export(jax.jit(function), platforms=[platform])(*feed))
    for got, want in zip(run(session_for(converted.proto), *feed), function(*feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def assert_orthonormal(x):
    np.testing.assert_allclose(x.mT @ x, np.broadcast_to(np.eye(x.shape[-1]), (x.mT @ x).shape), atol=1e-6)


def test_eigenvectors():
    converted = convert(linalg.eigh, (floats(1, 4, 4),), (floats(2, 4, 4),))
    x = np.stack([positive(4) - 3, np.zeros((4, 4)), np.ones((4, 4)), -np.eye(4)]).astype(np.float32)
    values, vectors = run(session_for(converted.proto), x)
    np.testing.assert_allclose(values, linalg.eigvalsh(x), atol=1e-5)
    np.testing.assert_allclose(vectors * values[:, None] @ vectors.mT, x, atol=1e-5)
    assert_orthonormal(vectors)
    assert "sign of each vector" in str(converted.warnings)


@slow
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (4, 4)])
def test_singular_vectors(shape, is_full):
    converted = convert(lambda x: linalg.svd(x, is_full), (floats(1, *shape),), (floats(2, *shape),))
    x = np.stack([floats(*shape), np.zeros(shape), np.ones(shape), np.eye(*shape)]).astype(np.float32)
    left, values, right = run(session_for(converted.proto), x)
    np.testing.assert_allclose(values, linalg.svdvals(x), atol=1e-5)
    np.testing.assert_allclose(left[..., : min(shape)] * values[:, None] @ right[:, : min(shape)], x, atol=1e-5)
    assert_orthonormal(left)
    assert_orthonormal(right.mT)
    assert converted.verify(locate=True).ok


@slow
def test_verify_follows_free_signs_and_still_finds_a_fault():
    def project(x):
        return jnp.maximum(x @ linalg.eigh(x.T @ x)[1], 0)

    def wrong_maximum(g, sts, outputs, op):
        return g.op.Abs(sts[op.inputs[0].name])

    feeds = (floats(9, 3),), (floats(9, 3),)
    assert convert(project, *feeds).verify().ok
    assert not convert(project, *feeds, extra_converters={"maximum": wrong_maximum}).verify().ok


@slow
def test_nan_and_singular_matrices():
    x = np.stack([np.full((3, 3), np.nan), np.zeros((3, 3)), positive(3)]).astype(np.float32)
    check(lambda x: (linalg.eigvalsh(x), linalg.svdvals(x), linalg.slogdet(x)[1], linalg.cholesky(x)), x, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(linalg.eigvals, "only of symmetric matrices"), (lambda x: linalg.cholesky(x + 0j), "only real matrices")],
)
def test_refusals(function, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        convert(function, (floats(3, 3),))


@slow
def test_a_stored_export_calls_lapack_in_a_fresh_process(tmp_path):
    path = tmp_path / "solver.jaxexport"
    path.write_bytes(jax.export.export(jax.jit(lambda x: (*linalg.qr(x), *linalg.eigh(x))))(floats(3, 3)).serialize())
    script = "import sys, yobx; sys.exit(not yobx.to_onnx(sys.argv[1]).verify(locate=True).ok)"
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)
