"""Factorisations, solves and determinants. They run in float64."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.lowering import matrices
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, where
from yobx.torch.ops.common import aten
from yobx.torch.ops.reductions import multiplied
from yobx.torch.scope import Site

_SIGNS = "the signs of its vectors come from the steps of LAPACK's solver; its values alone convert"


def _flipped(x: Term, flips: bool) -> Term:
    return x.T if flips else x


def _first_failure(is_bad: Term) -> Term:
    """LAPACK's `info`: 0, or the number of the first pivot that failed."""
    return concat([~is_bad.any(-1, keepdims=True), is_bad], -1).int64().argmax(-1)


def _determinant(x: Term) -> tuple[Term, Term]:
    factors, _, sign = matrices.eliminate(x.float64())
    return sign, matrices.diagonal(factors)


@aten("_linalg_det")
def determinant(at: Site, x: Term) -> list[Term]:
    sign, pivots = _determinant(x)
    return [sign * multiplied(pivots, -1)]


@aten("linalg_slogdet slogdet _linalg_slogdet")
def log_determinant(at: Site, x: Term) -> list[Term]:
    sign, pivots = _determinant(x)
    return [sign * multiplied(pivots.sign(), -1), abs(pivots).log().sum(-1)]


aten("linalg_det det")(lambda at, x: determinant(at, x)[0])
aten("linalg_inv inverse")(lambda at, x: matrices.inverse(x.float64()))
aten("linalg_inv_ex")(lambda at, x: [matrices.inverse(x.float64()), _first_failure(_determinant(x)[1].equals(0))])


@aten("linalg_solve")
def solve(at: Site, x: Term, right: Term, is_left: bool) -> Term:
    own, theirs = at.given(0).shape, at.given(1).shape
    is_vector = right.rank == 1 or str(own[:-1]) == str(theirs)
    x, right = (
        _flipped(x.float64(), not is_left),
        _flipped(right.float64()[..., None] if is_vector else right.float64(), not is_left),
    )
    y = _flipped(matrices.solve(x.expand(*right.sizes[:-2], 1, 1), right.expand(*x.sizes[:-2], 1, 1)), not is_left)
    return y[..., 0] if is_vector else y


aten("linalg_solve_ex")(lambda at, x, *rest: [solve(at, x, *rest), _first_failure(_determinant(x)[1].equals(0))])
aten("_linalg_solve_ex")(lambda at, *arguments: [solve(at, *arguments)])


@aten("linalg_solve_triangular")
def solve_triangular(at: Site, x: Term, right: Term, is_upper: bool, is_left: bool, has_unit_diagonal: bool) -> Term:
    x, right = (_flipped(y.float64(), not is_left) for y in (x, right))
    x = where(matrices.identity(x, x.size(-1)).cast(BOOL), 1, x) if has_unit_diagonal else x
    return _flipped(matrices.solve_triangular(x, right, lower=is_upper != is_left), not is_left)


@aten("triangular_solve")
def old_solve_triangular(at: Site, right: Term, x: Term, is_upper: bool, transposes: bool, is_unit: bool) -> list[Term]:
    y = solve_triangular(at, _flipped(x, transposes), right, is_upper != transposes, True, is_unit)
    return [y, x.expand(*y.sizes[:-2], 1, 1)]


@aten("linalg_cholesky cholesky")
def cholesky(at: Site, x: Term, is_upper: bool) -> Term:
    return _flipped(matrices.cholesky(_flipped(x.float64(), is_upper)), is_upper)


@aten("linalg_cholesky_ex")
def cholesky_with_info(at: Site, x: Term, is_upper: bool) -> list[Term]:
    """The info is the order of the first minor that is not positive definite. PyTorch leaves that factor open."""
    y = matrices.partial_cholesky(_flipped(x.float64(), is_upper))
    fails = (~(matrices.diagonal(y) > 0)).int64()
    return [_flipped(matrices.triangle(y, upper=False), is_upper), fails.pad(-1, 1, 0).argmax(-1)]


@aten("cholesky_solve")
def cholesky_solve(at: Site, right: Term, factor: Term, is_upper: bool) -> Term:
    lower = _flipped(factor.float64(), is_upper)
    return matrices.solve_triangular(
        lower.T, matrices.solve_triangular(lower, right.float64(), lower=True), lower=False
    )


aten("cholesky_inverse")(lambda at, x, is_upper: cholesky_solve(at, matrices.identity(x, x.size(-1)), x, is_upper))


def _swapped(order: Term, k: Term, place: Term) -> Term:
    rows = arange(order.size(-1))
    return order.pick(where(rows.equals(k), place, rows.equals(place), k, rows), -1)


def _swaps(order: Term, count: Term) -> Term:
    """LAPACK's pivots: the row, counted from 1, that each step swaps with its own."""

    def step(k: Term, current: Term, pivots: Term) -> list[Term]:
        place = current.equals(order.take(k[None], -1)).int64().argmax(-1, keepdims=True)
        return [_swapped(current, k, place), where(arange(count).equals(k), place + 1, pivots)]

    return loop(count, [arange(order.size(-1)).expand(order.shape), order[..., :count]], step)[1]


def _permutation(pivots: Term, size: Term) -> Term:
    """The matrix P of `x = P @ L @ U`."""
    start = arange(size).expand(*pivots.sizes[:-1], size)
    (order,) = loop(
        pivots.size(-1), [start], lambda k, order: [_swapped(order, k, pivots.int64().take(k[None], -1) - 1)]
    )
    return arange(size)[:, None].equals(order[..., None, :]).float64()


@aten("linalg_lu_factor_ex")
def lu_factor(at: Site, x: Term, pivots: bool) -> list[Term]:
    factors, order, _ = matrices.eliminate(x.float64())
    return [
        factors,
        _swaps(order, minimum(x.size(-2), x.size(-1))),
        _first_failure(matrices.diagonal(factors).equals(0)),
    ]


@aten("lu_unpack")
def lu_unpack(at: Site, x: Term, pivots: Term, has_factors: bool = True, has_permutation: bool = True) -> list[Term]:
    count, rows, nothing = minimum(x.size(-2), x.size(-1)), arange(x.size(-2))[:, None], x.zeros(0)
    lower = where(rows > arange(count), x[..., :count], rows.equals(arange(count)).cast(x.dtype))
    factors = [lower, matrices.triangle(x[..., :count, :], upper=True)] if has_factors else [nothing, nothing]
    return [_permutation(pivots, x.size(-2)) if has_permutation else nothing, *factors]


@aten("linalg_lu")
def lu(at: Site, x: Term, pivots: bool) -> list[Term]:
    factors, swaps, _ = lu_factor(at, x, pivots)
    return lu_unpack(at, factors, swaps)


@aten("linalg_lu_solve")
def lu_solve(at: Site, x: Term, pivots: Term, right: Term, is_left: bool, is_adjoint: bool) -> Term:
    x, order, y = x.float64(), _permutation(pivots, x.size(-1)), _flipped(right.float64(), not is_left)
    if is_left != is_adjoint:
        y = solve_triangular(at, x, solve_triangular(at, x, order.T @ y, False, True, True), True, True, False)
    else:
        y = order @ solve_triangular(at, x.T, solve_triangular(at, x.T, y, False, True, False), True, True, True)
    return _flipped(y, not is_left)


@aten("linalg_qr")
def qr(at: Site, x: Term, mode: str) -> list[Term]:
    q, r = matrices.householder_qr(x.float64(), full=mode == "complete")
    return [x.zeros(0) if mode == "r" else q, r]


def _reflected(x: Term, scales: Term, y: Term, backwards: bool) -> Term:
    """`y` after the reflections that `geqrf` stored in the columns of `x`."""
    rows, count = arange(x.size(-2))[:, None], scales.size(-1)

    def step(i: Term, y: Term) -> list[Term]:
        k = count - 1 - i if backwards else i
        v = where(rows > k, x.float64().take(k[None], -1), rows.equals(k).float64())
        return [y - scales.float64().take(k[None, None], -1) * v * (v.T @ y)]

    return loop(count, [y.float64()], step)[0]


@aten("linalg_householder_product orgqr")
def householder_product(at: Site, x: Term, scales: Term) -> Term:
    return _reflected(x, scales, arange(x.size(-2))[:, None].equals(arange(x.size(-1))).expand(x.shape), backwards=True)


@aten("ormqr")
def times_q(at: Site, x: Term, scales: Term, y: Term, is_left: bool, transposes: bool) -> Term:
    return _flipped(_reflected(x, scales, _flipped(y, not is_left), backwards=is_left != transposes), not is_left)


def _singular_values(x: Term) -> Term:
    return matrices.thin_svd(x.float64())[0]


aten("linalg_svdvals")(lambda at, x: _singular_values(x))


@aten("_linalg_svd")
def svd(at: Site, x: Term, is_full: bool, has_vectors: bool) -> list[Term | None]:
    if any(user.args[1] != 1 and user.users for user in at.node.users):
        raise ConversionError(_SIGNS)
    return [None, _singular_values(x), None]


@aten("linalg_eigvalsh")
def eigenvalues(at: Site, x: Term, triangle: str) -> Term:
    return matrices.symmetric_eigenvalues(_flipped(x.float64(), triangle.upper() == "U"))


@aten("_linalg_eigh")
def eigh(at: Site, x: Term, triangle: str, has_vectors: bool) -> list[Term]:
    if any(user.args[1] != 0 and user.users for user in at.node.users):
        raise ConversionError(_SIGNS)
    return [eigenvalues(at, x, triangle)]


@aten("linalg_pinv.atol_rtol_tensor,atol_rtol_float")
def pseudo_inverse(at: Site, x: Term, atol: Any, rtol: Any, is_hermitian: bool) -> Term:
    wide, rows = x.float64(), arange(x.size(-1))
    values, left, right = matrices.thin_svd(where(rows[:, None] >= rows, wide, wide.T) if is_hermitian else wide)
    least = at.term(0 if atol is None else atol, wide.dtype)
    default = maximum(x.size(-1), x.size(-2)).float64() * float(ml_dtypes.finfo(x.dtype).eps)
    share = where(least > 0, 0, default) if rtol is None else at.term(rtol, wide.dtype)
    limit = maximum(least[..., None], share[..., None] * values[..., :1])
    return (right * where(values > limit, 1 / values, 0)[..., None, :]) @ left.T


@aten("linalg_matrix_exp matrix_exp")
def exponential(at: Site, x: Term) -> Term:
    """Taylor's series of a matrix that was halved until it is small, squared back as often."""
    x = x.float64()
    size = concat([abs(x).sum(-1).flat(), [1.0]])
    halvings = (where(size < math.inf, size, 1).max().log() / math.log(2)).ceil()
    small, one = x / x.constant(2) ** halvings, matrices.identity(x, x.size(-1))
    (y,) = loop(20, [one], lambda i, y: [one + small @ y / (20 - i).float64()])
    return loop(halvings.int64(), [y], lambda i, y: [y @ y])[0]
