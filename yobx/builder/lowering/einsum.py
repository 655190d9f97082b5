"""Einstein summation as transposes, sums and MatMul. onnxruntime's Einsum crashes the process on an empty batch."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from yobx._errors import ConversionError
from yobx.builder.lowering.matrices import diagonal
from yobx.builder.lowering.reductions import reduce_sum
from yobx.builder.lowering.terms import Term, call, product


class _Labelled(NamedTuple):
    x: Term
    labels: str

    def ordered(self, labels: str) -> Term:
        return self.x.transpose(*map(self.labels.index, labels)) if labels != self.labels else self.x

    def sizes(self, labels: str) -> list[Term]:
        return [self.x.size(self.labels.index(label)) for label in labels]


def einsum(equation: str, *operands: Term, broadcasts: bool = False) -> Term:
    """The equation must have its result. An axis that is summed over may broadcast only with `broadcasts`."""
    left, _, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    widths = [x.rank - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms, strict=True)]
    dots = "".join(map(chr, range(256, 256 + max(widths))))
    terms = [term.replace("...", dots[len(dots) - width :]) for term, width in zip(terms, widths, strict=True)]
    result = result.replace("...", dots)
    if len(set(result)) < len(result):
        raise ConversionError("its result repeats a label")
    for x, term in zip(operands, terms, strict=True):
        x.g.annotate(x.name, shape=[None] * len(term))
    total = _reduced(_Labelled(operands[0], terms[0]), "".join([*terms[1:], result]))
    for index in range(1, len(terms)):
        later = "".join([*terms[index + 1 :], result])
        other = _reduced(_Labelled(operands[index], terms[index]), total.labels + later)
        if broadcasts:
            total, other = _widened(total, other, later), _widened(other, total, later)
        total = _product(total, other, later)
    return total.ordered(result)


def _reduced(operand: _Labelled, needed: Collection[str]) -> _Labelled:
    """With each label once, and only those that are needed."""
    x, labels = operand
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        x = diagonal(x.move(labels.rindex(repeated), -1).move(labels.index(repeated), -1))
        labels = "".join(labels.rsplit(repeated, 1)).replace(repeated, "", 1) + repeated
    if unneeded := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = call(reduce_sum, x, x.constant(unneeded, "int64"), False)
    return _Labelled(x, "".join(label for label in labels if label in needed))


def _widened(operand: _Labelled, other: _Labelled, needed: Collection[str]) -> _Labelled:
    """With the other's size on each summed axis where its own is 1."""
    sizes = [other.sizes(c)[0] if c in other.labels and c not in needed else 1 for c in operand.labels]
    return _Labelled(operand.x.expand(*sizes), operand.labels)


def _product(a: _Labelled, b: _Labelled, needed: Collection[str]) -> _Labelled:
    batch, summed = ("".join(c for c in a.labels if c in b.labels and (c in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(c for c in one.labels if c not in other.labels) for one, other in ((a, b), (b, a)))
    # Without a batch, MatMul takes the rows' axes as they are.
    leading = [*batch, rows] if batch or not rows else [*rows]
    y = _grouped(a, [*leading, summed]) @ _grouped(b, [*batch, summed, columns])
    if any(len(group) != 1 for group in (*leading, columns)):
        y = y.reshape(*(y.size(axis) for axis in range(len(batch))), *a.sizes(rows), *b.sizes(columns))
    return _Labelled(y, batch + rows + columns)


def _grouped(operand: _Labelled, groups: Sequence[str]) -> Term:
    """With one axis for each group of labels."""
    x = operand.ordered("".join(groups))
    return x if all(len(group) == 1 for group in groups) else x.reshape(*(product(operand.sizes(c)) for c in groups))
