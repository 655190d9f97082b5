import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

L = tf.linalg
SQUARE = [floats(2, 3, 3), floats(1, 7, 7), floats(0, 2, 2), np.float32([[[0, 2], [3, 0]]])]
OBLONG = [floats(2, 6, 3), floats(1, 2, 7), floats(3, 5, 5)]
ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")


def positive(x):
    return x @ np.swapaxes(x, -1, -2) + np.eye(x.shape[-1], dtype=x.dtype)


def case(function, *inputs):
    return unary(function, *inputs, rtol=1e-4, atol=2e-5)


def system(function, matrices):
    return Case(function, [[x, floats(*x.shape[:-1], 2)] for x in matrices], rtol=1e-4, atol=2e-5)


def bands(x, with_set_diag=False):
    results = []
    for k, align in zip(((-1, 2), (-2, -1), (1, 2), (-1, 1), 1, -2, 0), ALIGNMENTS * 2, strict=False):
        part = L.diag_part(x, k=k, padding_value=9, align=align)
        results += [part, L.diag(part, k=k, padding_value=7, align=align)]
        if with_set_diag or not isinstance(k, tuple):
            results.append(L.set_diag(x * 2, part, k=k, align=align))
    return results


def tridiagonal(diagonals, right):
    return L.tridiagonal_solve(diagonals, right), L.tridiagonal_matmul(diagonals, right)


test_matrices = every_way(
    {
        "inverse": case(lambda x: (L.inv(x), L.inv(x, adjoint=True)), *SQUARE),
        "float64": unary(
            lambda x: (L.inv(x), L.det(x), L.qr(x)), floats(2, 6, 6, dtype=np.float64), rtol=1e-11, atol=1e-12
        ),
        "determinants": case(
            lambda x: (L.det(x), L.slogdet(x)),
            *SQUARE,
            np.zeros((1, 2, 2), np.float32),
            floats(2, 0, 0),
            np.float32([[[1, np.nan], [0, 2]], [[np.inf, 1], [3, 2]], [[1, 2], [2, 4]]]),
        ),
        "lu": case(L.lu, *SQUARE),
        "solve": system(lambda a, b: (L.solve(a, b), L.solve(a, b, adjoint=True)), SQUARE),
        "triangular": system(
            lambda a, b: [
                L.triangular_solve(a, b[:1], lower, adjoint) for lower in (True, False) for adjoint in (True, False)
            ],
            [positive(x) + np.triu(x) for x in SQUARE[:2]],
        ),
        "banded": Case(
            lambda a, b: [L.banded_triangular_solve(a, b, lower, not lower) for lower in (True, False)],
            [[floats(2, k, n, low=1), floats(2, n, 2)] for k, n in ((2, 4), (3, 6))],
            1e-4,
            1e-5,
        ),
        "tridiagonal": Case(tridiagonal, [[floats(2, 3, n), floats(2, n, 2)] for n in (3, 6)], 1e-4, 1e-5),
        "cholesky": case(L.cholesky, *(positive(x) + np.triu(x, 1) for x in SQUARE)),
        # TensorFlow leaves the other triangle uninitialised.
        "cholesky_of_indefinite": case(lambda x: L.band_part(L.cholesky(x), -1, 0), -positive(SQUARE[0])),
        "qr": case(lambda x: (L.qr(x), L.qr(x, full_matrices=True)), *OBLONG, np.triu(SQUARE[0])),
        "least_squares": system(
            lambda a, b: (L.lstsq(a, b), tf.raw_ops.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.5)), OBLONG[:2]
        ),
        "square_root": case(L.sqrtm, *map(positive, SQUARE), np.float32([[[-2]]])),
        "singular_values": case(lambda x: L.svd(x, compute_uv=False), *OBLONG, np.ones((1, 3, 3), np.float32)),
        "pseudo_inverse": case(L.pinv, *OBLONG[:2], np.ones((1, 3, 3), np.float32), np.zeros((1, 2, 3), np.float32)),
        "eigenvalues": case(L.eigvalsh, *SQUARE[:2], SQUARE[3]),
        "cross": Case(L.cross, [[ints(n, 3), ints(n, 3, seed=1)] for n in (2, 0)]),
    }
)

test_diagonals = every_way(
    {
        "bands": unary(bands, floats(2, 3, 5), floats(1, 6, 4), floats(0, 3, 3)),
        # TensorFlow cannot trace it with sizes that are unknown.
        "set_bands": unary(lambda x: bands(x, True), floats(2, 3, 5), takes_unknown_sizes=False),
        "behind_a_wrong_inferred_shape": unary(
            lambda x: [tf.tanh(L.diag(x, k=k))[:, ::-1] for k in (1, -2)], floats(2, 3), floats(1, 5)
        ),
        "sizes_given": unary(
            lambda x: (L.diag(x, k=1, num_rows=3), L.diag(x, k=-1, num_cols=3), L.diag(x, num_rows=3, num_cols=5)),
            ints(2, 3),
            ints(1, 3),
            takes_unknown_sizes=False,
        ),
        "k_as_input": Case(
            lambda x, k: tf.raw_ops.MatrixSetDiagV3(
                input=x, k=k, diagonal=-tf.raw_ops.MatrixDiagPartV3(input=x, k=k, padding_value=0.0)
            ),
            [[floats(2, 3, 4), np.array(k, np.int32)] for k in (0, 2, -1)],
        ),
        "first_versions": unary(
            lambda x: (
                y := tf.raw_ops.MatrixDiag(diagonal=x),
                tf.raw_ops.MatrixDiagPart(input=y),
                L.tensor_diag(x),
                L.tensor_diag_part(L.tensor_diag(x)),
                tf.raw_ops.MatrixSetDiag(input=y, diagonal=-x),
            ),
            np.float32([[np.nan, np.inf, 1]]),
            floats(2, 2),
        ),
        "booleans": unary(L.diag, ints(3) > 0, ints(1) > 0),
    }
)


@pytest.mark.parametrize("function", [L.svd, L.eigh])
def test_vectors_whose_signs_are_arbitrary_are_refused(function):
    with pytest.raises(yobx.UnsupportedOpsError, match="signs"):
        yobx.to_onnx(function, [tf.TensorSpec([3, 3])])
