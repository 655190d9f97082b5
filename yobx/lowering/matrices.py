"""Factorisations and linear solvers for batches of float64 matrices. Most are a Loop with one column per iteration."""

from __future__ import annotations

import math
from typing import NamedTuple

from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, node, nodes, where


def identity(like: Term, size: Term) -> Term:
    """Returns an identity matrix of `size` rows for each matrix in the batch `like`."""
    return arange(size).equals(arange(size)[:, None]).cast(like.dtype).expand(*like.sizes[:-2], size, size)


def diagonal(x: Term) -> Term:
    count = minimum(x.size(-2), x.size(-1))
    return x.reshape(*x.sizes[:-2], x.size(-2) * x.size(-1)).take(arange(count) * (x.size(-1) + 1), -1)


def transposed_if(x: Term, condition: bool) -> Term:
    return x.T if condition else x


def triangle(x: Term, upper: bool) -> Term:
    return node("Trilu", x, upper=upper)


def _row(x: Term, k: Term) -> Term:
    """Returns row `k` of each matrix, as a matrix of one row."""
    return x.take(k[None], -2)


def _column(x: Term, k: Term) -> Term:
    """Returns column `k` of each matrix, as a matrix of one column."""
    return x.take(k[None], -1)


class Elimination(NamedTuple):
    """An LU factorisation."""

    #: The upper factor, with the lower one's multipliers below its diagonal.
    factors: Term
    #: The original index of each row.
    order: Term
    #: The sign of that permutation.
    sign: Term


def eliminate(x: Term) -> Elimination:
    """Runs Gaussian elimination with partial pivoting. Columns beyond the square are treated as right-hand sides."""
    rows, columns = arange(x.size(-2))[:, None], arange(x.size(-1))

    def step(k: Term, x: Term, order: Term, sign: Term) -> list[Term]:
        best = where(rows >= k, abs(_column(x, k)), -1).argmax(-2, keepdims=True)
        swap = where(rows.equals(k), best, rows.equals(best), k, rows)
        x, order = x.pick(swap.expand(x.shape), -2), order.pick(swap, -2)
        pivot = _column(_row(x, k), k)
        multipliers = _column(x, k) / where(pivot.equals(0), 1, pivot)
        x = where((rows > k) & (columns >= k), where(columns > k, x - multipliers * _row(x, k), multipliers), x)
        return [x, order, where(best.equals(k), sign, -sign)]

    batch = x.sizes[:-2]
    start = [x, rows.expand(*batch, 1, 1), x.constant(1).expand(*batch, 1, 1)]
    factors, order, sign = loop(minimum(x.size(-2), x.size(-1)), start, step)
    return Elimination(factors, order[..., 0], sign[..., 0, 0])


def swapped(order: Term, k: Term, place: Term) -> Term:
    """Returns the row order with its entries at `k` and at `place` exchanged."""
    rows = arange(order.size(-1))
    return order.pick(where(rows.equals(k), place, rows.equals(place), k, rows), -1)


def lapack_lu(x: Term) -> list[Term]:
    """Returns the results of LAPACK's getrf: the packed LU factors, the pivots and `info`."""
    factors, order, _ = eliminate(x)
    pivots = _lapack_pivots(order, minimum(x.size(-2), x.size(-1)))
    return [factors, pivots, first_failure(diagonal(factors).equals(0))]


def _lapack_pivots(order: Term, count: Term) -> Term:
    """Turns a row order into LAPACK's `count` pivots. Step k swaps row k with row `pivots[k]`, counted from 1."""

    def step(k: Term, current: Term, pivots: Term) -> list[Term]:
        place = current.equals(order.take(k[None], -1)).int64().argmax(-1, keepdims=True)
        return [swapped(current, k, place), where(arange(count).equals(k), place + 1, pivots)]

    return loop(count, [arange(order.size(-1)).expand(order.shape), order[..., :count]], step)[1]


def first_failure(is_bad: Term) -> Term:
    """Returns LAPACK's `info`: the number of the first bad pivot, counted from 1, or 0 if there is none."""
    return is_bad.int64().pad(-1, 1, 0).argmax(-1)


def with_unit_diagonal(x: Term) -> Term:
    rows = arange(x.size(-1))
    return where(rows[:, None].equals(rows), 1, x)


def solve_triangular(x: Term, right: Term, lower: bool) -> Term:
    """Solves `x @ result = right`, reading only the lower or the upper triangle of `x`. The batch axes broadcast."""
    size = x.size(-1)
    rows = arange(size)[:, None]

    def step(i: Term, right: Term) -> list[Term]:
        k = i if lower else size - 1 - i
        solved = _row(right, k) / _row(_column(x, k), k)
        is_current = rows.equals(k)
        is_unsolved = rows > k if lower else rows < k
        return [where(is_current, solved, is_unsolved, right - _column(x, k) * solved, right)]

    return loop(size, [right.expand(*x.sizes[:-2], 1, 1)], step)[0]


def solve(x: Term, right: Term) -> Term:
    """Solves `x @ result = right`."""
    factors, size = eliminate(concat([x, right], -1)).factors, x.size(-1)
    return solve_triangular(factors[..., :size], factors[..., size:], lower=False)


def inverse(x: Term) -> Term:
    return solve(x, identity(x, x.size(-1)))


def cholesky(x: Term) -> Term:
    """Returns the lower Cholesky factor, or all NaN if `x` is not positive definite. Reads only the lower triangle."""
    factor = partial_cholesky(x)
    return triangle(where((~(diagonal(factor) > 0)).any(-1)[..., None, None], math.nan, factor), upper=False)


def partial_cholesky(x: Term) -> Term:
    """Returns a matrix whose lower triangle holds the Cholesky factor, up to the first pivot that is not positive."""
    columns = arange(x.size(-1))

    def step(k: Term, x: Term) -> list[Term]:
        column = _column(x, k) / _row(_column(x, k), k).sqrt()
        return [where(columns.equals(k), column, columns > k, x - column * column.T, x)]

    return loop(x.size(-1), [x], step)[0]


def householder_reflections(x: Term) -> tuple[Term, Term]:
    """Returns a QR factorisation as LAPACK's `geqrf` stores it: R with the reflections' vectors below, and the scales.

    A reflection points away from the column, and a column that needs no reflection gets none.
    """
    rows, columns, steps = arange(x.size(-2))[:, None], arange(x.size(-1)), minimum(x.size(-2), x.size(-1))

    def step(k: Term, x: Term, scales: Term) -> list[Term]:
        head, tail = _row(_column(x, k), k), where(rows > k, _column(x, k), 0)
        rest = (tail * tail).sum(-2, keepdims=True)
        norm = (head * head + rest).sqrt()
        gap = head + where(head < 0, -norm, norm)
        scale = where(rest.equals(0), 0, abs(gap) / norm)
        v = where(rows.equals(k), 1, rest.equals(0), 0, tail / gap)
        x = where(columns.equals(k) & (rows > k), v, columns >= k, x - scale * v * (v.T @ x), x)
        return [x, where(arange(steps).equals(k), scale[..., 0], scales)]

    packed, scales = loop(steps, [x, x.zeros(*x.sizes[:-2], steps)], step)
    return packed, scales


def reflected(packed: Term, scales: Term, y: Term, backwards: bool) -> Term:
    """Applies the result of `householder_reflections` to `y`. This gives `Q @ y` backwards, and else `Q.T @ y`."""
    rows, count = arange(packed.size(-2))[:, None], scales.size(-1)

    def step(i: Term, y: Term) -> list[Term]:
        k = count - 1 - i if backwards else i
        v = where(rows > k, _column(packed, k), rows.equals(k).float64())
        return [y - scales.take(k[None, None], -1) * v * (v.T @ y)]

    return loop(count, [y], step)[0]


def householder_product(packed: Term, scales: Term, width: Term) -> Term:
    """Returns the first `width` columns of Q."""
    start = arange(packed.size(-2))[:, None].equals(arange(width)).float64().expand(*packed.sizes[:-1], width)
    return reflected(packed, scales, start, backwards=True)


def householder_qr(x: Term, full: bool) -> tuple[Term, Term]:
    """Returns Q and R, with LAPACK's signs. With `full`, Q is square."""
    packed, scales = householder_reflections(x)
    width = x.size(-2) if full else minimum(x.size(-2), x.size(-1))
    return householder_product(packed, scales, width), triangle(packed.cut(-2, 0, width), upper=True)


def orthogonalised(x: Term, height: Term) -> Term:
    """Applies Jacobi rotations to pairs of columns, until the columns are orthogonal in their first `height` rows.

    The rows below are rotated too, but do not affect the angles.
    """
    width = x.size(-1)
    columns = arange(width)

    def rotate(i: Term, x: Term, is_skewed: Term) -> list[Term]:
        partners = (i - columns) % width  # Each round pairs up all columns. `width` rounds cover every pair.
        other = x.take(partners, -1)
        one, two = x[..., :height, :], other[..., :height, :]
        own_square = (one * one).sum(-2, keepdims=True)
        other_square = (two * two).sum(-2, keepdims=True)
        dot = (one * two).sum(-2, keepdims=True)
        skew = where(partners.equals(columns) | (dot * dot < 1e-300), 0, abs(dot) / (own_square * other_square).sqrt())
        cotangent = (other_square - own_square) / (2 * dot)
        sign = where(cotangent.equals(0), (partners - columns).sign().float64(), cotangent.sign())
        tangent = where(skew > 0, sign / (abs(cotangent) + (1 + cotangent * cotangent).sqrt()), 0)
        rotated = (x - tangent * other) / (1 + tangent * tangent).sqrt()
        return [rotated, maximum(is_skewed, (skew > 1e-14).any().int64())]

    def sweep(i: Term, x: Term, is_skewed: Term) -> list[Term]:
        return loop(width, [x, is_skewed * 0], rotate)

    return loop(60, [x, width.constant(1)], sweep, as_long_as=lambda x, is_skewed: is_skewed > 0)[0]


def singular_values(x: Term) -> Term:
    """Returns one singular value for each column, unsorted."""
    x = orthogonalised(x, x.size(-2))
    return (x * x).sum(-2).sqrt()


def symmetric_from_lower(x: Term) -> Term:
    """Returns the symmetric matrix that has the lower triangle of `x`."""
    rows = arange(x.size(-1))
    return where(rows[:, None] >= rows, x, x.T)


def _made_positive(x: Term) -> tuple[Term, Term]:
    """Returns the symmetric matrix that has the lower triangle of `x`, with its diagonal raised, and by how much.

    No eigenvalue is then negative, so they equal the singular values.
    """
    x = symmetric_from_lower(x)
    shift = (x * x).sum(-2, -1, keepdims=True).sqrt()
    return x + shift * identity(x, x.size(-1)), shift[..., 0]


def symmetric_eigenvalues(x: Term) -> Term:
    """Returns the eigenvalues in ascending order, reading only the lower triangle."""
    x, shift = _made_positive(x)
    return nodes("TopK", 2, singular_values(x) - shift, x.size(-1)[None], largest=0)[0]


def symmetric_eigenvectors(x: Term) -> tuple[Term, Term]:
    """Returns `symmetric_eigenvalues`, and their vectors as columns."""
    x, shift = _made_positive(x)
    values, _, vectors = thin_svd(x, descending=False)
    return values - shift, vectors


def thin_svd(x: Term, descending: bool = True) -> tuple[Term, Term, Term]:
    """Returns the sorted singular values, and the left and right singular vectors as columns.

    A left vector is zero where its singular value is zero.
    """
    height, width = x.sizes[-2:]
    both = orthogonalised(concat([x, identity(x, width)], -2), height)
    scaled = both[..., :height, :]
    norms = (scaled * scaled).sum(-2).sqrt()
    values, order = nodes("TopK", 2, norms, minimum(height, width)[None], largest=int(descending))
    values, order = (y.reshape(*x.sizes[:-2], minimum(height, width)) for y in (values, order))
    both = both.pick(order[..., None, :].expand(height + width, 1), -1)
    return values, both[..., :height, :] / maximum(values[..., None, :], 1e-300), both[..., height:, :]
