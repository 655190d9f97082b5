"""Ops that read and write the diagonals of matrices."""

from __future__ import annotations

from dataclasses import dataclass

from yobx.lowering import matrices
from yobx.lowering.terms import Term, arange, maximum, minimum, product, where
from yobx.tensorflow.ops.common import Op, attribute, formula


@dataclass
class Band:
    """The diagonals of a matrix from `upper` down to `lower`. Their packed form is (..., diagonals, longest)."""

    lower: Term
    upper: Term
    rows: Term
    columns: Term
    #: How short diagonals are aligned. "LEFT_RIGHT" puts superdiagonals on the left, and subdiagonals on the right.
    align: str

    @property
    def longest(self) -> Term:
        """The length of the longest diagonal."""
        return minimum(self.rows + minimum(self.upper, 0), self.columns - maximum(self.lower, 0))

    def _length(self, d: Term) -> Term:
        return minimum(self.rows + minimum(d, 0), self.columns - maximum(d, 0))

    def _offset(self, d: Term) -> Term:
        """Returns where the diagonal `d` starts in its row of the packed form."""
        above, below = (side == "LEFT" for side in self.align.split("_"))
        return where(((d >= 0) & above) | ((d <= 0) & below), 0, self.longest - self._length(d))

    def fill(self, packed: Term, elsewhere: Term) -> Term:
        """Returns matrices that hold the `packed` diagonals, and `elsewhere` outside the band."""
        row, column = arange(self.rows)[:, None], arange(self.columns)
        d = column - row
        is_inside = (d >= self.lower) & (d <= self.upper)
        indices = (self.upper - d) * self.longest + minimum(row, column) + self._offset(d)
        return where(is_inside, _gather_flat(packed, where(is_inside, indices, -1)), elsewhere)

    def read(self, x: Term, padding: Term) -> Term:
        """Returns the packed diagonals of `x`, with short diagonals filled up with `padding`."""
        d = (self.upper - arange(self.upper - self.lower + 1))[:, None]
        along = arange(self.longest) - self._offset(d)
        is_inside = (along >= 0) & (along < self._length(d))
        indices = (along - minimum(d, 0)) * self.columns + along + maximum(d, 0)
        return where(is_inside, _gather_flat(x, where(is_inside, indices, -1)), padding)


def _gather_flat(x: Term, indices: Term) -> Term:
    """Gathers from each flattened matrix. A spare element at its end keeps index -1 valid if the matrix is empty."""
    return x.reshape(*x.sizes[:-2], x.size(-2) * x.size(-1)).pad(-1, 0, 1).take(indices, -1)


def _band_limits(x: Term, k: Term | None) -> tuple[Term, Term, Term]:
    """Returns the lowest diagonal, the highest diagonal, and a flag that is 1 if they differ and 0 otherwise.

    The packed form has an axis for the diagonals only if there are several.
    """
    k = x.constant([0], "int64") if k is None else k.int64().flat()
    lower, upper = k[0], k[-1]
    is_band = x.constant(0, "int64") if k.static_size(0) == 1 else (k[-1] > k[0]).int64()
    return lower, upper, is_band


@formula("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def convert_diag(op: Op, x: Term, k: Term | None = None, *rest: Term) -> Term:
    lower, upper, is_band = _band_limits(x, k)
    rows, columns, padding = rest or (lower - 1, lower - 1, x.constant(0))
    smallest_sizes = x.size(-1) - minimum(upper, 0), x.size(-1) + maximum(lower, 0)
    is_square = (rows < 0) & (columns < 0)
    given = zip((rows.int64(), columns.int64()), smallest_sizes, strict=True)
    rows, columns = (where(is_square, maximum(*smallest_sizes), size < 0, smallest, size) for size, smallest in given)
    batch = x.shape[: -1 - is_band]
    packed = x.reshape(batch.prod(), upper - lower + 1, x.size(-1))
    band = Band(lower, upper, rows, columns, attribute(op, "align", "LEFT_LEFT"))
    return band.fill(packed, padding).reshape(batch, rows, columns)


@formula("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def convert_diag_part(op: Op, x: Term, k: Term | None = None, padding: Term | None = None) -> Term:
    lower, upper, is_band = _band_limits(x, k)
    band = Band(lower, upper, x.size(-2), x.size(-1), attribute(op, "align", "LEFT_LEFT"))
    packed = band.read(x, x.constant(0) if padding is None else padding)
    batch = x.sizes[:-2]
    diagonal_count = (upper - lower + 1)[None][:is_band]  # It is empty for a single diagonal, which has no such axis.
    return packed.reshape(*batch, diagonal_count, band.longest)


@formula("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def convert_set_diag(op: Op, x: Term, packed: Term, k: Term | None = None) -> Term:
    lower, upper, _ = _band_limits(x, k)
    band = Band(lower, upper, x.size(-2), x.size(-1), attribute(op, "align", "LEFT_LEFT"))
    return band.fill(packed.reshape(*x.sizes[:-2], upper - lower + 1, band.longest), x)


@formula("Diag")
def convert_tensor_diag(op: Op, x: Term) -> Term:
    return where(arange(x.count).equals(arange(x.count)[:, None]), x.flat(), 0).reshape(*x.sizes, *x.sizes)


@formula("DiagPart")
def convert_tensor_diag_part(op: Op, x: Term) -> Term:
    sizes = x.sizes[: x.rank // 2]
    return matrices.diagonal(x.reshape(product(sizes), product(sizes))).reshape(*sizes)
