"""Einstein summation as transposes, sums and MatMul.

An Einsum node would be valid too, but runtimes handle MatMul more reliably: onnxruntime's Einsum crashes the process
on an empty batch.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from yobx._errors import ConversionError
from yobx.lowering.matrices import diagonal
from yobx.lowering.reductions import reduce_sum
from yobx.lowering.terms import Term, call, product


class _Labelled(NamedTuple):
    """An operand, with one label for each of its axes."""

    x: Term
    labels: str

    def ordered(self, labels: str) -> Term:
        """Returns the operand with its axes in the order of `labels`."""
        return self.x.transpose(*map(self.labels.index, labels)) if labels != self.labels else self.x

    def sizes(self, labels: str) -> list[Term]:
        return [self.x.size(self.labels.index(label)) for label in labels]


def einsum(equation: str, *operands: Term, broadcasts: bool = False) -> Term:
    """Evaluates an explicit equation, which is one that has `->`. The operands are contracted from left to right.

    With `broadcasts`, a summed axis may have size 1 in one operand and another size in the other.
    """
    left, _, result = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    ellipsis_ranks = [
        x.rank - len(labels) + len("...") if "..." in labels else 0
        for x, labels in zip(operands, subscripts, strict=True)
    ]
    # The axes under "..." get labels that no equation uses. They are aligned at the right, as in broadcasting.
    ellipsis = "".join(map(chr, range(256, 256 + max(ellipsis_ranks))))
    subscripts = [
        labels.replace("...", ellipsis[len(ellipsis) - rank :])
        for labels, rank in zip(subscripts, ellipsis_ranks, strict=True)
    ]
    result = result.replace("...", ellipsis)
    if len(set(result)) < len(result):
        raise ConversionError("its result repeats a label")
    for x, labels in zip(operands, subscripts, strict=True):
        x.g.annotate(x.name, shape=[None] * len(labels))
    total = _simplify(_Labelled(operands[0], subscripts[0]), "".join([*subscripts[1:], result]))
    for index in range(1, len(subscripts)):
        later = "".join([*subscripts[index + 1 :], result])
        other = _simplify(_Labelled(operands[index], subscripts[index]), total.labels + later)
        if broadcasts:
            total, other = _broadcast_summed_axes(total, other, later), _broadcast_summed_axes(other, total, later)
        total = _contract(total, other, later)
    return total.ordered(result)


def _simplify(operand: _Labelled, needed: Collection[str]) -> _Labelled:
    """Takes the diagonal of each repeated label, and sums over each label that is not in `needed`."""
    x, labels = operand
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        x = diagonal(x.move(labels.rindex(repeated), -1).move(labels.index(repeated), -1))
        labels = "".join(labels.rsplit(repeated, 1)).replace(repeated, "", 1) + repeated
    if unneeded := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = call(reduce_sum, x, x.constant(unneeded, "int64"), False)
    return _Labelled(x, "".join(label for label in labels if label in needed))


def _broadcast_summed_axes(operand: _Labelled, other: _Labelled, needed: Collection[str]) -> _Labelled:
    """Expands each summed axis of size 1 to the size that it has in `other`."""
    sizes = [other.sizes(c)[0] if c in other.labels and c not in needed else 1 for c in operand.labels]
    return _Labelled(operand.x.expand(*sizes), operand.labels)


def _contract(a: _Labelled, b: _Labelled, needed: Collection[str]) -> _Labelled:
    """Multiplies two operands with one MatMul, which sums over their shared labels that are not in `needed`."""
    batch = "".join(c for c in a.labels if c in b.labels and c in needed)
    summed = "".join(c for c in a.labels if c in b.labels and c not in needed)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    # Without batch axes, the row axes need no merging: MatMul broadcasts over them.
    leading = [*batch, rows] if batch or not rows else [*rows]
    y = _merge_axes(a, [*leading, summed]) @ _merge_axes(b, [*batch, summed, columns])
    if any(len(group) != 1 for group in (*leading, columns)):
        y = y.reshape(*(y.size(axis) for axis in range(len(batch))), *a.sizes(rows), *b.sizes(columns))
    return _Labelled(y, batch + rows + columns)


def _merge_axes(operand: _Labelled, groups: Sequence[str]) -> Term:
    """Transposes and reshapes the operand so that each group of labels becomes one axis."""
    x = operand.ordered("".join(groups))
    return x if all(len(group) == 1 for group in groups) else x.reshape(*(product(operand.sizes(c)) for c in groups))
