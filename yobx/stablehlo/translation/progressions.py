"""Finds the indices that rise in equal steps. JAX gathers with those for `x[:, ::2]`, if a size is dynamic."""

from __future__ import annotations

from typing import NamedTuple

from yobx.builder.dtypes import INT32, INT64
from yobx.stablehlo.graph import BROADCASTS, IOTAS, Tensor
from yobx.stablehlo.translation.scope import Scope
from yobx.stablehlo.translation.sizes import Size, is_natural, size_from, terms_of

_MAX_DEPTH = 8


class Progression(NamedTuple):
    """The tensor's elements are `start + step * i`, where i counts along `axis`. Without an axis, all are `start`."""

    start: Size
    step: int = 0
    axis: int | None = None

    def stays_below(self, limit: Size, count: Size) -> bool:
        """Whether the first `count` elements are sure to rise, and to be indices into an axis of the size `limit`."""
        room = limit - 1 - self.start - self.step * (count - 1)
        return self.step > 0 and _is_natural(self.start) and _is_natural(room)


def _is_natural(size: Size) -> bool:
    """As `is_natural`, and it knows that `n - n // d * d` is not negative."""
    for atoms, factor in terms_of(size).items():
        if len(atoms) == 1 and atoms[0].kind == "//" and factor < 0 and factor % atoms[0].operands[1] == 0:
            dividend, divisor = atoms[0].operands
            size += factor // divisor * dividend - factor * size_from(atoms[0])
    return is_natural(size)


def progression_of(sts: Scope, x: Tensor, depth: int = 0) -> Progression | None:
    if x.dtype not in (INT32, INT64) or depth > _MAX_DEPTH:
        return None
    if x.uniform_value is not None:
        return Progression(int(x.uniform_value))
    if all(size == 1 for size in x.shape):
        return Progression(sts.sizes(x)[0])
    if (op := x.produced_by(*IOTAS)) is not None:
        return Progression(0, 1, op.attributes["iota_dimension"])
    op = x.produced_by(*BROADCASTS, "reverse", "add", "multiply")
    if op is None or (first := progression_of(sts, op.inputs[0], depth + 1)) is None:
        return None
    if op.type in ("add", "multiply"):
        second = progression_of(sts, op.inputs[1], depth + 1)
        return None if second is None else _combined(op.type, *sorted((first, second), key=lambda p: p.axis is None))
    if first.axis is None:
        return first
    count = sts.shape(op.inputs[0])[first.axis]
    if op.type == "reverse":
        backwards = Progression(first.start + first.step * (count - 1), -first.step, first.axis)
        return backwards if first.axis in op.attributes["dimensions"] else first
    axis = op.attributes["broadcast_dimensions"][first.axis]
    return first._replace(axis=axis) if sts.shape(x)[axis] == count else None


def _combined(op_type: str, x: Progression, other: Progression) -> Progression | None:
    if other.axis is not None:
        return None
    if op_type == "add":
        return x._replace(start=x.start + other.start)
    return Progression(x.start * other.start, x.step * other.start, x.axis) if isinstance(other.start, int) else None
