"""Sorting and top-k. TopK keeps equal elements in their order, so every sort is stable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering.sort_search import top_places
from yobx.lowering.terms import Term, where
from yobx.stablehlo.graph import IOTAS, Block, Op, Tensor
from yobx.stablehlo.ops.bodies import expression_of, on_tensors
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.translation.scope import Scope, onnx_dtype

_OTHER_COMPARATOR = "its comparator does not compare keys one after the other, as those of JAX do"


class _Key(NamedTuple):
    #: What the comparator computes of the first of its two elements.
    tensor: Tensor
    is_descending: bool
    is_total_order: bool


def _keys_of(comparator: Block) -> list[_Key]:
    """Reads a comparator of the form `key(a) < key(b) or (key(a) == key(b) and ...)`."""
    sides = [{x: position for position, x in enumerate(comparator.inputs[side::2])} for side in (0, 1)]

    def compared(y: Tensor) -> tuple[str, bool, object]:
        """Returns the direction of a comparison of one key, whether it is in total order, and the key."""
        if (test := y.produced_by("compare")) is not None:
            left, right = (expression_of(comparator, x, side) for x, side in zip(test.inputs, sides, strict=True))
            if left == right:
                return (
                    test.attributes["comparison_direction"],
                    test.attributes.get("compare_type") == "TOTALORDER",
                    left,
                )
        raise ConversionError(_OTHER_COMPARATOR)

    def keys_from(y: Tensor) -> list[_Key]:
        either = y.produced_by("or")
        tie = either and either.inputs[1].produced_by("and")
        if either and tie and compared(tie.inputs[0]) == ("EQ", *compared(either.inputs[0])[1:]):
            return [*keys_from(either.inputs[0]), *keys_from(tie.inputs[1])]
        direction, is_total_order, _ = compared(y)
        if direction not in ("LT", "GT") or y.producer is None:
            raise ConversionError(_OTHER_COMPARATOR)
        return [_Key(y.producer.inputs[0], direction == "GT", is_total_order)]

    return keys_from(comparator.outputs[0])


def _sorted(sts: Scope, op: Op, operands: Sequence[Tensor], axis: int, count: Term | None = None) -> list[Term]:
    """Returns the first `count` elements of each operand, in the order of the op's comparator."""
    (comparator,), terms, keys = op.bodies, sts.terms(operands), _keys_of(op.bodies[0])
    computing = comparator.computing([key.tensor for key in keys])
    ranked = []
    for key, x in zip(keys, on_tensors(sts, computing, [x for x in terms for _ in "ab"]), strict=True):
        is_plain = key.is_total_order or not is_float(x.dtype)  # Otherwise -0.0 equals 0.0.
        ranked.append((x if is_plain else where(x.equals(0), 0, x), key.is_descending))
    with marked(sts.g, Mark.TOTAL_ORDER):
        places = top_places(ranked, axis, count)
    return [_picked(x, term, places, axis) for x, term in zip(operands, terms, strict=True)]


def _picked(x: Tensor, term: Term, places: Term, axis: int) -> Term:
    iota = x.produced_by(*IOTAS)
    if iota is not None and iota.attributes["iota_dimension"] == axis and term.dtype.kind in "iu":
        return places.cast(term.dtype)
    return term.pick(places[..., None].expand(*places.sizes, 2) if x.is_complex else places, axis)


@built_in("sort")
@on_complex("sort")
def convert_sort(sts: Scope, op: Op) -> list[Term]:
    return _sorted(sts, op, op.inputs, op.attributes.get("dimension", -1) % op.inputs[0].rank)


@built_in("chlo.top_k", "mhlo.topk", "dynamic_top_k")
def convert_top_k(sts: Scope, op: Op) -> list[Term]:
    x, count = sts.term(op.inputs[0]), op.outputs[0].shape[-1]
    size = sts.sizes(op.inputs[1])[0] if count is None else count
    with marked(sts.g, Mark.TOTAL_ORDER):
        places = top_places([(x, op.attributes.get("largest", True))], -1, sts.scalar(size))
    places = sts.with_shape(places, [*sts.shape_of(x)[:-1], size])
    return [x.pick(places, -1), places.cast(onnx_dtype(op.outputs[1]))]


@built_in("ApproxTopK", "dynamic_approx_top_k")
def convert_approximate_top_k(sts: Scope, op: Op) -> list[Term]:
    """The result is exact, as it is on XLA's CPU."""
    axis, operand_count = op.attributes["reduction_dim"], len(op.outputs)
    count = op.outputs[0].shape[axis]
    size = sts.sizes(op.inputs[-1])[axis] if count is None else count  # The last input is the shape of a result.
    return _sorted(sts, op, op.inputs[:operand_count], axis, sts.scalar(size))
