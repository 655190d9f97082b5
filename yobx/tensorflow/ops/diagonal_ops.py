"""Ops that read and write the diagonals of matrices."""

from __future__ import annotations

from dataclasses import dataclass

from yobx.builder.lowering import matrices
from yobx.builder.lowering.terms import Term, arange, maximum, minimum, product, where
from yobx.tensorflow.ops.common import Op, attribute, formula


@dataclass
class Band:
    """The diagonals from `upper` down to `lower`, packed as (..., diagonals, longest)."""

    lower: Term
    upper: Term
    rows: Term
    columns: Term
    #: The side to which short superdiagonals go, and then short subdiagonals.
    align: str

    @property
    def longest(self) -> Term:
        return minimum(self.rows + minimum(self.upper, 0), self.columns - maximum(self.lower, 0))

    def _length(self, d: Term) -> Term:
        return minimum(self.rows + minimum(d, 0), self.columns - maximum(d, 0))

    def _offset(self, d: Term) -> Term:
        above, below = (side == "LEFT" for side in self.align.split("_"))
        return where(((d >= 0) & above) | ((d <= 0) & below), 0, self.longest - self._length(d))

    def fill(self, packed: Term, elsewhere: Term) -> Term:
        row, column = arange(self.rows)[:, None], arange(self.columns)
        d = column - row
        is_inside = (d >= self.lower) & (d <= self.upper)
        places = (self.upper - d) * self.longest + minimum(row, column) + self._offset(d)
        return where(is_inside, _picked(packed, where(is_inside, places, -1)), elsewhere)

    def read(self, x: Term, padding: Term) -> Term:
        d = (self.upper - arange(self.upper - self.lower + 1))[:, None]
        along = arange(self.longest) - self._offset(d)
        is_inside = (along >= 0) & (along < self._length(d))
        places = (along - minimum(d, 0)) * self.columns + along + maximum(d, 0)
        return where(is_inside, _picked(x, where(is_inside, places, -1)), padding)


def _picked(x: Term, places: Term) -> Term:
    """From each flattened matrix. A spare element at its end keeps -1 valid where it is empty."""
    return x.reshape(*x.sizes[:-2], x.size(-2) * x.size(-1)).pad(-1, 0, 1).take(places, -1)


def _limits(x: Term, k: Term | None) -> tuple[Term, Term, Term]:
    """The lowest and the highest diagonal, and 1 if they differ, for then the packed form has an axis for them."""
    k = x.constant([0], "int64") if k is None else k.int64().flat()
    return k[0], k[-1], x.constant(0, "int64") if k.static_size(0) == 1 else (k[-1] > k[0]).int64()


@formula("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def convert_diag(op: Op, x: Term, k: Term | None = None, *rest: Term) -> Term:
    lower, upper, is_band = _limits(x, k)
    rows, columns, padding = rest or (lower - 1, lower - 1, x.constant(0))
    least = x.size(-1) - minimum(upper, 0), x.size(-1) + maximum(lower, 0)
    is_square = (rows < 0) & (columns < 0)
    given = zip((rows.int64(), columns.int64()), least, strict=True)
    rows, columns = (where(is_square, maximum(*least), size < 0, own, size) for size, own in given)
    batch = x.shape[: -1 - is_band]
    packed = x.reshape(batch.prod(), upper - lower + 1, x.size(-1))
    band = Band(lower, upper, rows, columns, attribute(op, "align", "LEFT_LEFT"))
    return band.fill(packed, padding).reshape(batch, rows, columns)


@formula("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def convert_diag_part(op: Op, x: Term, k: Term | None = None, padding: Term | None = None) -> Term:
    lower, upper, is_band = _limits(x, k)
    band = Band(lower, upper, x.size(-2), x.size(-1), attribute(op, "align", "LEFT_LEFT"))
    packed = band.read(x, x.constant(0) if padding is None else padding)
    return packed.reshape(*x.sizes[:-2], (upper - lower + 1)[None][:is_band], band.longest)


@formula("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def convert_set_diag(op: Op, x: Term, packed: Term, k: Term | None = None) -> Term:
    lower, upper, _ = _limits(x, k)
    band = Band(lower, upper, x.size(-2), x.size(-1), attribute(op, "align", "LEFT_LEFT"))
    return band.fill(packed.reshape(*x.sizes[:-2], upper - lower + 1, band.longest), x)


@formula("Diag")
def convert_tensor_diag(op: Op, x: Term) -> Term:
    return where(arange(x.count).equals(arange(x.count)[:, None]), x.flat(), 0).reshape(*x.sizes, *x.sizes)


@formula("DiagPart")
def convert_tensor_diag_part(op: Op, x: Term) -> Term:
    sizes = x.sizes[: x.rank // 2]
    return matrices.diagonal(x.reshape(product(sizes), product(sizes))).reshape(*sizes)
