"""Factorisations, solves and determinants. They run in float64."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from yobx._errors import ConversionError
from yobx.lowering import matrices
from yobx.lowering.iteration import loop
from yobx.lowering.matrices import transposed_if
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, where
from yobx.torch.ops.common import aten
from yobx.torch.ops.reductions import product_of
from yobx.torch.translation.scope import OpContext

_VECTORS_REFUSED = "the signs of its vectors come from the steps of LAPACK's solver; its values alone convert"
_TAYLOR_TERMS = 20


def _sign_and_pivots(x: Term) -> tuple[Term, Term]:
    """Returns the sign of the row permutation and the diagonal of U, whose product is the determinant."""
    factors, _, sign = matrices.eliminate(x.float64())
    return sign, matrices.diagonal(factors)


def _singularity_info(x: Term) -> Term:
    """Returns LAPACK's `info` for a matrix to invert: the number of its first zero pivot, or 0."""
    _, pivots = _sign_and_pivots(x)
    return matrices.first_failure(pivots.equals(0))


@aten("_linalg_det")
def determinant(at: OpContext, x: Term) -> list[Term]:
    sign, pivots = _sign_and_pivots(x)
    return [sign * product_of(pivots, -1)]


@aten("linalg_slogdet slogdet _linalg_slogdet")
def log_determinant(at: OpContext, x: Term) -> list[Term]:
    sign, pivots = _sign_and_pivots(x)
    return [sign * product_of(pivots.sign(), -1), abs(pivots).log().sum(-1)]


aten("linalg_det det")(lambda at, x: determinant(at, x)[0])
aten("linalg_inv inverse")(lambda at, x: matrices.inverse(x.float64()))
aten("linalg_inv_ex")(lambda at, x: [matrices.inverse(x.float64()), _singularity_info(x)])


@aten("linalg_solve")
def solve(at: OpContext, x: Term, right: Term, is_left: bool) -> Term:
    """Solves `x @ y = right` for y, or `y @ x = right` if not `is_left`."""
    # The shapes are compared as text, since comparing symbolic sizes would make PyTorch add a guard.
    is_vector = right.rank == 1 or str(at.inferred_argument(0).shape[:-1]) == str(at.inferred_argument(1).shape)
    x = transposed_if(x.float64(), not is_left)
    right = right.float64()[..., None] if is_vector else right.float64()
    right = transposed_if(right, not is_left)
    y = matrices.solve(x.expand(*right.sizes[:-2], 1, 1), right.expand(*x.sizes[:-2], 1, 1))
    y = transposed_if(y, not is_left)
    return y[..., 0] if is_vector else y


aten("linalg_solve_ex")(lambda at, x, right, is_left: [solve(at, x, right, is_left), _singularity_info(x)])
aten("_linalg_solve_ex")(lambda at, x, right, is_left: [solve(at, x, right, is_left)])


@aten("linalg_solve_triangular")
def solve_triangular(
    at: OpContext, x: Term, right: Term, is_upper: bool, is_left: bool, has_unit_diagonal: bool
) -> Term:
    x, right = (transposed_if(y.float64(), not is_left) for y in (x, right))
    x = matrices.with_unit_diagonal(x) if has_unit_diagonal else x
    return transposed_if(matrices.solve_triangular(x, right, lower=is_upper != is_left), not is_left)


@aten("triangular_solve")
def triangular_solve(
    at: OpContext, right: Term, x: Term, is_upper: bool, transposes: bool, has_unit_diagonal: bool
) -> list[Term]:
    """Converts the deprecated form of `solve_triangular`, which also returns the broadcast matrix."""
    matrix = transposed_if(x, transposes)
    y = solve_triangular(at, matrix, right, is_upper != transposes, is_left=True, has_unit_diagonal=has_unit_diagonal)
    return [y, x.expand(*y.sizes[:-2], 1, 1)]


@aten("linalg_cholesky cholesky")
def cholesky(at: OpContext, x: Term, is_upper: bool) -> Term:
    return transposed_if(matrices.cholesky(transposed_if(x.float64(), is_upper)), is_upper)


@aten("linalg_cholesky_ex")
def cholesky_with_info(at: OpContext, x: Term, is_upper: bool) -> list[Term]:
    """Returns the factor and `info`, which is the order of the first minor that is not positive definite, or 0.

    PyTorch leaves the factor unspecified where `info` is not 0.
    """
    y = matrices.partial_cholesky(transposed_if(x.float64(), is_upper))
    info = matrices.first_failure(~(matrices.diagonal(y) > 0))
    return [transposed_if(matrices.triangle(y, upper=False), is_upper), info]


@aten("cholesky_solve")
def cholesky_solve(at: OpContext, right: Term, factor: Term, is_upper: bool) -> Term:
    lower = transposed_if(factor.float64(), is_upper)
    upper = lower.T
    y = matrices.solve_triangular(lower, right.float64(), lower=True)
    return matrices.solve_triangular(upper, y, lower=False)


aten("cholesky_inverse")(lambda at, x, is_upper: cholesky_solve(at, matrices.identity(x, x.size(-1)), x, is_upper))


def _permutation(pivots: Term, size: Term) -> Term:
    """Turns LAPACK's pivots into the matrix P of `x = P @ L @ U`."""

    def step(k: Term, order: Term) -> list[Term]:
        return [matrices.swapped(order, k, pivots.int64().take(k[None], -1) - 1)]

    start = arange(size).expand(*pivots.sizes[:-1], size)
    (order,) = loop(pivots.size(-1), [start], step)
    return arange(size)[:, None].equals(order[..., None, :]).float64()


@aten("linalg_lu_factor_ex")
def lu_factor(at: OpContext, x: Term, uses_pivoting: bool) -> list[Term]:
    return matrices.lapack_lu(x.float64())


@aten("lu_unpack")
def lu_unpack(
    at: OpContext, x: Term, pivots: Term, has_factors: bool = True, has_permutation: bool = True
) -> list[Term]:
    """Returns P, L and U. A result that is not asked for is an empty vector."""
    count = minimum(x.size(-2), x.size(-1))
    rows = arange(x.size(-2))[:, None]
    empty = x.zeros(0)
    lower = where(rows > arange(count), x[..., :count], rows.equals(arange(count)).cast(x.dtype))
    factors = [lower, matrices.triangle(x[..., :count, :], upper=True)] if has_factors else [empty, empty]
    return [_permutation(pivots, x.size(-2)) if has_permutation else empty, *factors]


@aten("linalg_lu")
def lu(at: OpContext, x: Term, uses_pivoting: bool) -> list[Term]:
    factors, pivots, _ = lu_factor(at, x, uses_pivoting)
    return lu_unpack(at, factors, pivots)


@aten("linalg_lu_solve")
def lu_solve(at: OpContext, x: Term, pivots: Term, right: Term, is_left: bool, is_adjoint: bool) -> Term:
    """Solves a system whose matrix is factorised already. `x` holds L below its diagonal, and U on and above it."""
    factors = x.float64()
    permutation = _permutation(pivots, x.size(-1))
    y = transposed_if(right.float64(), not is_left)
    if is_left != is_adjoint:
        y = solve_triangular(at, factors, permutation.T @ y, is_upper=False, is_left=True, has_unit_diagonal=True)
        y = solve_triangular(at, factors, y, is_upper=True, is_left=True, has_unit_diagonal=False)
    else:
        transposed = factors.T
        y = solve_triangular(at, transposed, y, is_upper=False, is_left=True, has_unit_diagonal=False)
        y = permutation @ solve_triangular(at, transposed, y, is_upper=True, is_left=True, has_unit_diagonal=True)
    return transposed_if(y, not is_left)


@aten("linalg_qr")
def qr(at: OpContext, x: Term, mode: str) -> list[Term]:
    q, r = matrices.householder_qr(x.float64(), full=mode == "complete")
    return [x.zeros(0) if mode == "r" else q, r]


@aten("linalg_householder_product orgqr")
def householder_product(at: OpContext, x: Term, scales: Term) -> Term:
    return matrices.householder_product(x.float64(), scales.float64(), x.size(-1))


@aten("ormqr")
def times_q(at: OpContext, x: Term, scales: Term, y: Term, is_left: bool, transposes: bool) -> Term:
    y = transposed_if(y.float64(), not is_left)
    return transposed_if(matrices.reflected(x.float64(), scales.float64(), y, is_left != transposes), not is_left)


def _singular_values(x: Term) -> Term:
    return matrices.thin_svd(x.float64())[0]


aten("linalg_svdvals")(lambda at, x: _singular_values(x))


def _uses_results_besides(at: OpContext, index: int) -> bool:
    """Whether the graph reads any other result of the op than the result at `index`."""
    return any(getitem.args[1] != index and getitem.users for getitem in at.node.users)


@aten("_linalg_svd")
def svd(at: OpContext, x: Term, is_full: bool, has_vectors: bool) -> list[Term | None]:
    if _uses_results_besides(at, 1):
        raise ConversionError(_VECTORS_REFUSED)
    return [None, _singular_values(x), None]


@aten("linalg_eigvalsh")
def eigenvalues(at: OpContext, x: Term, triangle: str) -> Term:
    return matrices.symmetric_eigenvalues(transposed_if(x.float64(), triangle.upper() == "U"))


@aten("_linalg_eigh")
def eigh(at: OpContext, x: Term, triangle: str, has_vectors: bool) -> list[Term]:
    if _uses_results_besides(at, 0):
        raise ConversionError(_VECTORS_REFUSED)
    return [eigenvalues(at, x, triangle)]


@aten("linalg_pinv.atol_rtol_tensor,atol_rtol_float")
def pseudo_inverse(at: OpContext, x: Term, atol: Any, rtol: Any, is_hermitian: bool) -> Term:
    """Inverts the singular values that exceed both `atol` and `rtol` times the largest, and drops the others."""
    matrix = matrices.symmetric_from_lower(x.float64()) if is_hermitian else x.float64()
    values, left, right = matrices.thin_svd(matrix)
    absolute = at.term(0 if atol is None else atol, matrix.dtype)
    default_rtol = maximum(x.size(-1), x.size(-2)).float64() * float(ml_dtypes.finfo(x.dtype).eps)
    relative = where(absolute > 0, 0, default_rtol) if rtol is None else at.term(rtol, matrix.dtype)
    limit = maximum(absolute[..., None], relative[..., None] * values[..., :1])
    return (right * where(values > limit, 1 / values, 0)[..., None, :]) @ left.T


@aten("linalg_matrix_exp matrix_exp")
def exponential(at: OpContext, x: Term) -> Term:
    """Halves the matrix until it is small, sums its Taylor series, and squares the sum once for each halving."""
    x = x.float64()
    row_norms = concat([abs(x).sum(-1).flat(), [1.0]])
    halvings = (where(row_norms < math.inf, row_norms, 1).max().log() / math.log(2)).ceil()
    small = x / x.constant(2) ** halvings
    identity = matrices.identity(x, x.size(-1))

    def horner_step(i: Term, y: Term) -> list[Term]:
        return [identity + small @ y / (_TAYLOR_TERMS - i).float64()]

    (y,) = loop(_TAYLOR_TERMS, [identity], horner_step)
    return loop(halvings.int64(), [y], lambda i, y: [y @ y])[0]
