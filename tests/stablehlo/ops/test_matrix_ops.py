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
    "svd_values": lambda x: linalg.svd(x)[1],
    "hermitian_pinv": lambda x: linalg.pinv(x, hermitian=True),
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


@slow
def test_nan_and_singular_matrices():
    x = np.stack([np.full((3, 3), np.nan), np.zeros((3, 3)), positive(3)]).astype(np.float32)
    check(lambda x: (linalg.eigvalsh(x), linalg.svdvals(x), linalg.slogdet(x)[1], linalg.cholesky(x)), x, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (linalg.eigvals, "only of symmetric matrices"),
        (lambda x: linalg.cholesky(x + 0j), "only real matrices"),
        (lambda x: jnp.maximum(linalg.eigh(x)[1], 0), "signs of its vectors"),
        (linalg.svd, "signs of its vectors"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        convert(function, (floats(3, 3),))


@slow
def test_a_stored_export_calls_lapack_in_a_fresh_process(tmp_path):
    path = tmp_path / "solver.jaxexport"
    path.write_bytes(
        jax.export.export(jax.jit(lambda x: (*linalg.qr(x), linalg.eigvalsh(x))))(floats(3, 3)).serialize()
    )
    script = "import sys, yobx; sys.exit(not yobx.to_onnx(sys.argv[1]).verify(locate=True).ok)"
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)
