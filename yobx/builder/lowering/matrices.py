"""Factorisations and solves for batches of float64 matrices, one column per iteration."""

from __future__ import annotations

import math
from typing import NamedTuple

from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, node, nodes, where


def identity(like: Term, size: Term) -> Term:
    """One for each matrix of `like`."""
    return arange(size).equals(arange(size)[:, None]).cast(like.dtype).expand(*like.sizes[:-2], size, size)


def diagonal(x: Term) -> Term:
    count = minimum(x.size(-2), x.size(-1))
    return x.reshape(*x.sizes[:-2], x.size(-2) * x.size(-1)).take(arange(count) * (x.size(-1) + 1), -1)


def triangle(x: Term, upper: bool) -> Term:
    return node("Trilu", x, upper=upper)


def _row(x: Term, k: Term) -> Term:
    return x.take(k[None], -2)


def _column(x: Term, k: Term) -> Term:
    return x.take(k[None], -1)


class Elimination(NamedTuple):
    #: The upper factor, with the lower one's multipliers below its diagonal.
    factors: Term
    #: Where each row came from, and the sign of that permutation.
    order: Term
    sign: Term


def eliminate(x: Term) -> Elimination:
    """Gaussian elimination with partial pivoting. Columns past the square go along, as right-hand sides."""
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


def solve_triangular(x: Term, right: Term, lower: bool) -> Term:
    """Reads one triangle only. The batches broadcast."""
    size = x.size(-1)
    rows = arange(size)[:, None]

    def step(i: Term, right: Term) -> list[Term]:
        k = i if lower else size - 1 - i
        solved = _row(right, k) / _row(_column(x, k), k)
        return [where(rows.equals(k), solved, rows > k if lower else rows < k, right - _column(x, k) * solved, right)]

    return loop(size, [right.expand(*x.sizes[:-2], 1, 1)], step)[0]


def solve(x: Term, right: Term) -> Term:
    factors, size = eliminate(concat([x, right], -1)).factors, x.size(-1)
    return solve_triangular(factors[..., :size], factors[..., size:], lower=False)


def inverse(x: Term) -> Term:
    return solve(x, identity(x, x.size(-1)))


def cholesky(x: Term) -> Term:
    """Reads the lower triangle only. It is all NaN for a matrix that is not positive definite."""
    factor = partial_cholesky(x)
    return triangle(where((~(diagonal(factor) > 0)).any(-1)[..., None, None], math.nan, factor), upper=False)


def partial_cholesky(x: Term) -> Term:
    """The lower triangle holds the factor, up to the first pivot that is not positive."""
    columns = arange(x.size(-1))

    def step(k: Term, x: Term) -> list[Term]:
        column = _column(x, k) / _row(_column(x, k), k).sqrt()
        return [where(columns.equals(k), column, columns > k, x - column * column.T, x)]

    return loop(x.size(-1), [x], step)[0]


def householder_qr(x: Term, full: bool) -> tuple[Term, Term]:
    """With LAPACK's signs: a reflection points away from the column, and one that is not needed is left out."""
    height = x.size(-2)
    rows, steps = arange(height)[:, None], minimum(height, x.size(-1))

    def reflected(y: Term, v: Term) -> Term:
        return y - v * (v.T @ y)

    def step(k: Term, r: Term, vectors: Term) -> list[Term]:
        head, tail = _row(_column(r, k), k), where(rows > k, _column(r, k), 0)
        rest = (tail * tail).sum(-2, keepdims=True)
        norm = (head * head + rest).sqrt()
        v = where(rows.equals(k), head + where(head < 0, -norm, norm), tail)
        v = where(rest.equals(0), 0, v / (norm * (norm + abs(head))).sqrt())
        return [reflected(r, v), where(arange(steps).equals(k), v, vectors)]

    r, vectors = loop(steps, [x, x.zeros(*x.sizes[:-1], steps)], step)
    width = height if full else steps
    start = rows.equals(arange(width)).cast(x.dtype).expand(*x.sizes[:-2], 1, 1)
    (q,) = loop(steps, [start], lambda i, q: [reflected(q, _column(vectors, steps - 1 - i))])
    return q, triangle(r.cut(-2, 0, width), upper=True)


def orthogonalised(x: Term, height: Term) -> Term:
    """By Jacobi's rotations of the columns, until their first `height` rows are orthogonal. The rest go along."""
    width = x.size(-1)
    columns = arange(width)

    def rotate(i: Term, x: Term, worst: Term) -> list[Term]:
        partners = (i - columns) % width  # Each round pairs all columns off, and `width` rounds hold every pair.
        other = x.take(partners, -1)
        one, two = x[..., :height, :], other[..., :height, :]
        own, theirs, shared = ((a * b).sum(-2, keepdims=True) for a, b in ((one, one), (two, two), (one, two)))
        skew = where(partners.equals(columns) | (shared * shared < 1e-300), 0, abs(shared) / (own * theirs).sqrt())
        cotangent = (theirs - own) / (2 * shared)
        sign = where(cotangent.equals(0), (partners - columns).sign().float64(), cotangent.sign())
        tangent = where(skew > 0, sign / (abs(cotangent) + (1 + cotangent * cotangent).sqrt()), 0)
        return [(x - tangent * other) / (1 + tangent * tangent).sqrt(), maximum(worst, (skew > 1e-14).any().int64())]

    def sweep(i: Term, x: Term, worst: Term) -> list[Term]:
        return loop(width, [x, worst * 0], rotate)

    return loop(60, [x, width.constant(1)], sweep, as_long_as=lambda x, worst: worst > 0)[0]


def singular_values(x: Term) -> Term:
    """Unsorted, one for each column."""
    x = orthogonalised(x, x.size(-2))
    return (x * x).sum(-2).sqrt()


def symmetric_eigenvalues(x: Term) -> Term:
    """From the lower triangle, in ascending order. Once a shift has made them positive, they are singular values."""
    rows = arange(x.size(-1))
    x = where(rows[:, None] >= rows, x, x.T)
    shift = (x * x).sum(-2, -1, keepdims=True).sqrt()
    values = singular_values(x + shift * identity(x, x.size(-1))) - shift[..., 0]
    return nodes("TopK", 2, values, x.size(-1)[None], largest=0)[0]


def thin_svd(x: Term) -> tuple[Term, Term, Term]:
    """The values in descending order, and the left and right vectors. A left one is zero where its value is."""
    height, width = x.sizes[-2:]
    both = orthogonalised(concat([x, identity(x, width)], -2), height)
    scaled = both[..., :height, :]
    values, order = nodes("TopK", 2, (scaled * scaled).sum(-2).sqrt(), minimum(height, width)[None])
    values, order = (y.reshape(*x.sizes[:-2], minimum(height, width)) for y in (values, order))
    both = both.pick(order[..., None, :].expand(height + width, 1), -1)
    return values, both[..., :height, :] / maximum(values[..., None, :], 1e-300), both[..., height:, :]
