"""Factorisations and solvers, which JAX writes as calls of LAPACK. They run in float64, and round once.

A call's last result is `info`, which is 0 on success. JAX turns the other results into NaN where it is not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from yobx.frontend.walk import Blocked
from yobx.lowering import matrices
from yobx.lowering.matrices import transposed_if
from yobx.lowering.terms import Term, arange, concat, minimum, nodes, where
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in
from yobx.stablehlo.translation.scope import Entry, Scope, onnx_dtype

_F = TypeVar("_F", bound=Callable[..., Sequence[Term | None]])


def _factorisation(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(op, *operands)`. It returns None for a result that is only LAPACK's working space."""

    def register(function: _F) -> _F:
        def convert(sts: Scope, op: Op) -> list[Entry | Term]:
            places = op.attributes.get("indices_of_shape_operands", ())  # These inputs are the shapes of the results.
            operands = [sts.term(x).float64() for place, x in enumerate(op.inputs) if place not in places]
            shapes: list[Any] = [sts.sizes(op.inputs[place]) for place in places] or [y.shape for y in op.outputs]
            results = zip(function(op, *operands), op.outputs, shapes, strict=True)
            return [Blocked() if x is None else _shaped(sts, x.cast(onnx_dtype(y)), shape) for x, y, shape in results]

        built_in(*op_types)(convert)
        return function

    return register


def _shaped(sts: Scope, x: Term, shape: Sequence[Any]) -> Term:
    return x if None in shape else sts.with_shape(x, shape)


def _lapack(routine: str) -> tuple[str, str]:
    return f"lapack_s{routine}_ffi", f"lapack_d{routine}_ffi"


def _letter(op: Op, name: str) -> str:
    return chr(op.attributes[name])


def _is_not_finite(x: Term) -> Term:
    """Returns, for each matrix, whether it holds NaN or an infinity."""
    return (x * 0).is_nan().any(-2, -1)


@_factorisation("cholesky")
def convert_cholesky(op: Op, x: Term) -> list[Term]:
    is_upper = not op.attributes.get("lower", False)
    return [transposed_if(matrices.cholesky(transposed_if(x, is_upper)), is_upper)]


@_factorisation(*_lapack("potrf"))
def convert_potrf(op: Op, x: Term) -> list[Term]:
    is_upper, rows = _letter(op, "uplo") == "U", arange(x.size(-1))
    x = transposed_if(x, is_upper)
    factor = where(rows[:, None] >= rows, matrices.partial_cholesky(x), x)
    return [transposed_if(factor, is_upper), matrices.first_failure(~(matrices.diagonal(factor) > 0))]


def _solved(x: Term, right: Term, is_left: bool, is_lower: bool, transposes: bool, is_unit: bool) -> Term:
    """Solves a triangular system, with the options of BLAS's trsm."""
    flips = transposes == is_left
    x = transposed_if(matrices.with_unit_diagonal(x) if is_unit else x, flips)
    y = matrices.solve_triangular(x, transposed_if(right, not is_left), lower=is_lower != flips)
    return transposed_if(y, not is_left)


@_factorisation("triangular_solve")
def convert_triangular_solve(op: Op, x: Term, right: Term) -> list[Term]:
    is_left, is_lower, is_unit = (op.attributes[name] for name in ("left_side", "lower", "unit_diagonal"))
    return [_solved(x, right, is_left, is_lower, op.attributes["transpose_a"] != "NO_TRANSPOSE", is_unit)]


@_factorisation(*_lapack("trsm"))
def convert_trsm(op: Op, x: Term, right: Term, *scale: Term) -> list[Term]:
    """An older JAX gives a factor for the right-hand side too."""
    side, triangle, transpose, diagonal = (_letter(op, name) for name in ("side", "uplo", "trans_x", "diag"))
    right = right * scale[0] if scale else right
    return [_solved(x, right, side == "L", triangle == "L", transpose != "N", diagonal == "U")]


@_factorisation(*_lapack("getrf"))
def convert_getrf(op: Op, x: Term) -> list[Term]:
    return matrices.lapack_lu(x)


@_factorisation(*_lapack("gtsv"))
def convert_gtsv(op: Op, below: Term, middle: Term, above: Term, right: Term) -> list[Term | None]:
    """The diagonals are equally long. The first element of `below` and the last of `above` mean nothing."""
    size = middle.size(-1)
    offsets = arange(size) - arange(size)[:, None]
    bands = (y for offset, x in enumerate((below, middle, above), -1) for y in (offsets.equals(offset), x[..., None]))
    factors = matrices.eliminate(concat([where(*bands, 0), right], -1)).factors
    solution = matrices.solve_triangular(factors[..., :size], factors[..., size:], lower=False)
    return [None, None, None, solution, matrices.first_failure(matrices.diagonal(factors).equals(0))]


@_factorisation(*_lapack("geqrf"))
def convert_geqrf(op: Op, x: Term) -> tuple[Term, Term]:
    return matrices.householder_reflections(x)


@_factorisation(*_lapack("orgqr"))
def convert_orgqr(op: Op, packed: Term, scales: Term) -> list[Term]:
    return [matrices.householder_product(packed, scales, packed.size(-1))]


@_factorisation(*_lapack("ormqr"))
def convert_ormqr(op: Op, packed: Term, scales: Term, y: Term) -> list[Term]:
    is_left, transposes = op.attributes["left"], op.attributes["transpose"]
    y = matrices.reflected(packed, scales, transposed_if(y, not is_left), backwards=is_left != transposes)
    return [transposed_if(y, not is_left)]


@_factorisation(*_lapack("syevd"))
def convert_syevd(op: Op, x: Term) -> list[Term]:
    x = transposed_if(x, _letter(op, "uplo") == "U")
    values, vectors = matrices.symmetric_eigenvectors(x)
    return [vectors, values, _is_not_finite(matrices.triangle(x, upper=False))]


@_factorisation(*_lapack("gesdd"), *_lapack("gesvd"))
def convert_gesdd(op: Op, x: Term) -> list[Term | None]:
    mode, info, count = _letter(op, "mode"), _is_not_finite(x), minimum(x.size(-2), x.size(-1))
    height, width = op.inputs[0].shape[-2:]
    is_wide = height is not None and (width is None or height < width)  # The rotations are fewer for a tall matrix.
    tall = transposed_if(x, is_wide)
    if mode != "S":  # Only pinv and lstsq may read the vectors, and they take no more of them than there are values.
        return [None, nodes("TopK", 2, matrices.singular_values(tall), count[None])[0], None, None, info]
    values, left, right = matrices.thin_svd(tall)
    left, right = (right, left) if is_wide else (left, right)
    return [None, values, left, right.T, info]
