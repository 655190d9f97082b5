"""Inverses, determinants, factorisations and solves."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.lowering import matrices
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, minimum, nodes, vector, where
from yobx.tensorflow.ops.common import Op, attribute, formula, register_formulas
from yobx.tensorflow.ops.diagonal_ops import Band


def _cross_product(a: Term, b: Term) -> Term:
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


register_formulas(
    {
        "Cholesky": lambda x: matrices.cholesky(x.float64()),
        "Cross": _cross_product,
    }
)


def _matrix_operand(op: Op, x: Term) -> Term:
    """Returns the matrix in float64, transposed if the op's `adjoint` is set."""
    return x.float64().T if op.get_attr("adjoint") else x.float64()


@formula("MatrixInverse")
def convert_inverse(op: Op, x: Term) -> Term:
    return matrices.inverse(_matrix_operand(op, x))


@formula("MatrixSolve")
def convert_solve(op: Op, x: Term, right: Term) -> Term:
    return matrices.solve(_matrix_operand(op, x), right.float64())


@formula("MatrixTriangularSolve", "BandedTriangularSolve")
def convert_triangular_solve(op: Op, x: Term, right: Term) -> Term:
    lower = op.get_attr("lower")
    if op.type.startswith("Banded"):
        size, width = x.size(-1), x.size(-2) - 1
        limits = (-width, width * 0) if lower else (width * 0, width)
        x = Band(*limits, size, size, "LEFT_RIGHT").fill(x, x.constant(0))
    return matrices.solve_triangular(_matrix_operand(op, x), right.float64(), lower != op.get_attr("adjoint"))


@formula("MatrixSolveLs")
def convert_least_squares(op: Op, x: Term, right: Term, penalty: Term) -> Term:
    if not op.get_attr("fast"):
        raise ConversionError("with fast=False it decides the matrix's rank by a threshold, which is not reproduced")
    x, right = x.float64(), right.float64()
    # The shape may be unknown, so the normal equations are solved for both a tall and a wide matrix. The form that
    # does not apply gets an identity in place of its Gram matrix.
    is_tall = x.size(-2) >= x.size(-1)
    grams = [(x.T @ x, is_tall), (x @ x.T, ~is_tall)]
    tall, wide = (where(used, y, 0) + matrices.identity(y, y.size(-1)) * where(used, penalty, 1) for y, used in grams)
    return where(is_tall, matrices.solve(tall, x.T @ right), x.T @ matrices.solve(wide, right))


@formula("MatrixDeterminant", "LogMatrixDeterminant")
def convert_determinant(op: Op, x: Term) -> Term | list[Term]:
    factors, _, sign = matrices.eliminate(x.float64())
    pivots = matrices.diagonal(factors)
    if op.type == "MatrixDeterminant":
        return sign * pivots.prod(-1)
    log_magnitude = abs(pivots).log().sum(-1)
    return [where(log_magnitude.is_nan(), log_magnitude, sign * pivots.sign().prod(-1)), log_magnitude]


@formula("Lu")
def convert_lu(op: Op, x: Term) -> tuple[Term, ...]:
    return matrices.eliminate(x.float64())[:2]


@formula("Qr")
def convert_qr(op: Op, x: Term) -> tuple[Term, Term]:
    return matrices.householder_qr(x.float64(), op.get_attr("full_matrices"))


@formula("MatrixSquareRoot")
def convert_square_root(op: Op, x: Term) -> Term:
    """Computes the root by the Denman-Beavers iteration. The result is NaN where that finds no root."""
    x = x.float64()

    def step(i: Term, root: Term, inverse: Term, previous_root: Term) -> list[Term]:
        return [(root + matrices.inverse(inverse)) / 2, (inverse + matrices.inverse(root)) / 2, root]

    def is_still_changing(root: Term, inverse: Term, previous_root: Term) -> Term:
        return (abs(root - previous_root).sum(-2, -1) > 1e-12 * abs(root).sum(-2, -1)).any()

    root, _, _ = loop(100, [x, matrices.identity(x, x.size(-1)), x * 0], step, as_long_as=is_still_changing)
    is_root = abs(root @ root - x).sum(-2, -1, keepdims=True) <= 1e-7 * abs(x).sum(-2, -1, keepdims=True)
    return where(is_root, root, float("nan"))


def _refuse_if_vectors_are_used(op: Op) -> None:
    has_vectors = attribute(op, "compute_uv") or attribute(op, "compute_v")
    if has_vectors and any(tensor.consumers() for tensor in op.outputs[1:]):
        raise ConversionError("the signs of its vectors come from the steps of TensorFlow's solver; its values convert")


def _only_for_pseudo_inverse(op: Op) -> bool:
    """Whether an Svd's singular vectors are used only in `(v / s) @ u.T`, where their signs cancel."""
    _, u, v = op.outputs
    users = [u.consumers(), v.consumers()]
    if op.get_attr("full_matrices") or any(len(each) != 1 for each in users):
        return False
    (product,), (quotient,) = users
    if quotient.type != "RealDiv" or quotient.inputs[0] is not v or quotient.outputs[0].consumers() != [product]:
        return False
    transposes_left = attribute(product, "transpose_a") or attribute(product, "adj_x")
    transposes_right = attribute(product, "transpose_b") or attribute(product, "adj_y")
    return "MatMul" in product.type and product.inputs[1] is u and not transposes_left and bool(transposes_right)


@formula("Svd")
def convert_svd(op: Op, x: Term) -> Term | tuple[Term, ...]:
    if op.get_attr("compute_uv") and _only_for_pseudo_inverse(op):
        return matrices.thin_svd(x.float64())
    _refuse_if_vectors_are_used(op)
    return nodes("TopK", 2, matrices.singular_values(x.float64()), vector(minimum(x.size(-2), x.size(-1))))[0]


@formula("SelfAdjointEigV2")
def convert_eigenvalues(op: Op, x: Term) -> Term:
    _refuse_if_vectors_are_used(op)
    return matrices.symmetric_eigenvalues(x.float64())


@formula("TridiagonalMatMul")
def convert_tridiagonal_product(op: Op, above: Term, middle: Term, below: Term, x: Term) -> Term:
    from_next_row, from_previous_row = (above.T[..., :-1, :] * x[..., 1:, :]), (below.T[..., 1:, :] * x[..., :-1, :])
    return middle.T * x + from_next_row.pad(-2, 0, 1) + from_previous_row.pad(-2, 1, 0)


@formula("TridiagonalSolve")
def convert_tridiagonal_solve(op: Op, diagonals: Term, right: Term) -> Term:
    if op.get_attr("perturb_singular"):
        raise ConversionError("with perturb_singular=True its result comes from the steps of TensorFlow's solver")
    size, one = diagonals.size(-1), diagonals.constant(1, "int64")
    x = Band(-one, one, size, size, "LEFT_RIGHT").fill(diagonals, diagonals.constant(0))
    return matrices.solve(x.float64(), right.float64())
