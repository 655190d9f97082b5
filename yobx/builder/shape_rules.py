"""Symbolic shape inference for the common operators.

Other operators fall back on ONNX's own inference, which loses symbolic sizes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from yobx._errors import ArgumentError
from yobx.builder.facts import Call, Unknown
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.builder.symbols import Size

#: A rule returns the shape that all results of a node share, with None for each size that it cannot infer.
#: It raises `Unknown` if it cannot infer the shape at all.
Rule = Callable[[Call], Sequence[Size | None]]
RULES: dict[str, Rule] = {}

_END = 2**31 - 1  # onnxruntime reads this bound, like the largest int64, as "to the end".


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def _as_sizes(call: Call, index: int) -> list[Size | None]:
    """Returns the elements of an operand that holds sizes, with None for each that is unknown or may be negative."""
    fact = call.fact(index)
    if (elements := fact.elements()) is not None:
        return [size if call.symbols.is_size(size) else None for size in elements]
    if fact.size is None:
        raise Unknown
    return [None] * fact.size


@_rule(*ELEMENTWISE)
def _elementwise(call: Call) -> Sequence[Size]:
    shapes = [call.shape(index) for index in range(len(call.inputs)) if call.has(index)]
    return shapes[0] if len(shapes) == 1 else call.symbols.broadcast(*shapes)


@_rule("Identity", "Softmax", "LogSoftmax", "CumSum", "Trilu", "PRelu", "ScatterND", "ScatterElements")
@_rule("BatchNormalization", "InstanceNormalization", "LayerNormalization", "QuantizeLinear", "DequantizeLinear")
def _same_as_first_operand(call: Call) -> Sequence[Size]:
    if call.count > 1:
        raise Unknown
    return call.shape(0)


@_rule("Transpose")
def _transpose(call: Call) -> Sequence[Size]:
    shape = call.shape(0)
    perm = call.attributes.get("perm", range(len(shape))[::-1])
    if sorted(perm) != list(range(len(shape))):
        raise ArgumentError(f"{list(perm)} is no permutation of {len(shape)} axes")
    return [shape[axis] for axis in perm]


@_rule("Reshape")
def _reshape(call: Call) -> Sequence[Size | None]:
    result = _as_sizes(call, 1)
    target, shape = call.fact(1).elements(), call.fact(0).shape
    if target is None:
        return result
    if not call.attributes.get("allowzero"):  # A 0 in the target then copies the input's size.
        for axis, size in enumerate(target):
            copied = shape[axis] if shape is not None and axis < len(shape) else None
            if size == 0:
                result[axis] = copied
            elif isinstance(size, str) and size != copied:  # The symbol may be 0 at run time.
                result[axis] = None
    known = [size for size in result if size is not None]
    if -1 in target and shape is not None and len(known) == len(result) - 1:
        result[target.index(-1)] = _missing_size(call, shape, known)
    return result


def _missing_size(call: Call, shape: Sequence[Size], others: Sequence[Size]) -> Size | None:
    """Returns the size that a -1 stands for when `shape` is reshaped to `others` and that -1, or None if it is unknown.

    If one of `others` is 0 at run time, the -1 is inferred from the non-empty axes alone. The quotient of the element
    counts therefore holds only if none of `others` can be 0, or if the same sizes can be 0 on both sides.
    """
    quotient = call.symbols.quotient(call.symbols.product(shape), call.symbols.product(others))
    before, after = _possibly_zero(shape), _possibly_zero(others)
    return quotient if not after or after == before else None


def _possibly_zero(sizes: Sequence[Size]) -> Counter[Size]:
    return Counter(size for size in sizes if isinstance(size, str) or size == 0)


@_rule("Shape")
def _shape(call: Call) -> Sequence[Size | None]:
    if call.fact(0).shape is None:
        return [None]
    return [len(call.shape(0)[call.attributes.get("start", 0) : call.attributes.get("end")])]


@_rule("Size")
def _size(call: Call) -> Sequence[Size]:
    return []


@_rule("Unsqueeze")
def _unsqueeze(call: Call) -> Sequence[Size]:
    result, axes = list(call.shape(0)), call.ints(1, "axes") or []
    for axis in sorted(_positive_axis(axis, len(result) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return result


@_rule("Squeeze")
def _squeeze(call: Call) -> Sequence[Size]:
    shape, axes = call.shape(0), call.ints(1, "axes")
    if axes:
        dropped = {_positive_axis(axis, len(shape)) for axis in axes}
        return [size for axis, size in enumerate(shape) if axis not in dropped]
    if call.fact(0).size is None:
        raise Unknown
    return [size for size in shape if size != 1]


@_rule("Concat")
def _concat(call: Call) -> Sequence[Size]:
    shapes = [call.shape(index) for index in range(len(call.inputs))]
    if len(set(map(len, shapes))) > 1:
        raise ArgumentError(f"cannot join shapes {' and '.join(map(str, shapes))}")
    axis = _positive_axis(call.attributes["axis"], len(shapes[0]))
    # The other axes agree, so take a number over a symbol.
    result = [next((s for s in sizes if isinstance(s, int)), sizes[0]) for sizes in zip(*shapes, strict=True)]
    result[axis] = call.symbols.sum(shape[axis] for shape in shapes)
    return result


@_rule("Gather")
def _gather(call: Call) -> Sequence[Size]:
    shape = call.shape(0)
    axis = _positive_axis(call.attributes.get("axis", 0), len(shape))
    return [*shape[:axis], *call.shape(1), *shape[axis + 1 :]]


def slice_indices(size: int, start: int, end: int, step: int) -> range:
    """Returns the indices that onnxruntime's Slice takes. With a negative step, both bounds differ from Python's."""
    if step > 0:
        return range(size)[start:end:step]
    first = min(max(start + size if start < 0 else start, 0), size - 1)
    last = -1 if end in (_END, 2**63 - 1) else min(max(end + size if end < 0 else end, -1), size - 1)
    return range(first, last, step)


@_rule("Slice")
def _slice(call: Call) -> Sequence[Size | None]:
    shape = call.shape(0)
    result: list[Size | None] = list(shape)
    axes = call.ints(3) or range(len(_as_sizes(call, 1)))
    # The operands `starts`, `ends` and `steps`. Each is None if its elements are unknown.
    bounds = [call.fact(i).elements() if call.has(i) else (1,) * len(axes) for i in (1, 2, 4)]
    for position, axis in enumerate(_positive_axis(axis, len(shape)) for axis in axes):
        start, end, step = (bound and bound[position] for bound in bounds)
        result[axis] = _slice_length(call, shape[axis], start, end, step)
    return result


def _slice_length(call: Call, size: Size, start: Any, end: Any, step: Any) -> Size | None:
    if None in (start, end, step):
        return None
    if isinstance(size, int) and all(isinstance(bound, int) for bound in (start, end, step)):
        return len(slice_indices(size, start, end, step))
    forwards = (start, step) == (0, 1) and (end == size or (isinstance(end, int) and end >= _END))
    backwards = (start, step) == (-1, -1) and isinstance(end, int) and end <= -_END
    return size if forwards or backwards else call.symbols.derived("slice", size, start, end, step)


@_rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Sequence[Size | None]:
    return _as_sizes(call, 0)


@_rule("Expand")
def _expand(call: Call) -> Sequence[Size]:
    target = tuple(call.symbols.fresh() if size is None else size for size in _as_sizes(call, 1))
    return call.symbols.broadcast(call.shape(0), target)


@_rule("Tile")
def _tile(call: Call) -> Sequence[Size | None]:
    pairs = zip(call.shape(0), _as_sizes(call, 1), strict=True)
    return [None if count is None else call.symbols.product([size, count]) for size, count in pairs]


@_rule("Resize")
def _resize(call: Call) -> Sequence[Size | None]:
    if call.attributes.keys() & {"axes", "keep_aspect_ratio_policy"} or call.has(1):
        raise Unknown
    if call.has(3):
        return _as_sizes(call, 3)
    scales = call.fact(2).array
    if scales is None or (scales % 1).any():
        raise Unknown
    return [call.symbols.product([size, int(scale)]) for size, scale in zip(call.shape(0), scales, strict=True)]


@_rule("Pad")
def _pad(call: Call) -> Sequence[Size]:
    result, pads = list(call.shape(0)), call.elements(1)
    axes = call.ints(3) or range(len(result))
    for position, axis in enumerate(axes):
        result[axis] = call.symbols.sum([result[axis], pads[position], pads[position + len(axes)]])
    return result


@_rule("Range")
def _range(call: Call) -> Sequence[Size | None]:
    start, limit, step = (call.elements(index)[0] for index in range(3))
    if isinstance(start, int) and isinstance(limit, int) and isinstance(step, int) and step:
        return [max(-((start - limit) // step), 0)]
    return [limit if (start, step) == (0, 1) and call.symbols.is_size(limit) else None]


@_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduce(call: Call) -> Sequence[Size]:
    shape = call.shape(0)
    axes = [call.attributes.get("axis", 0)] if call.op_type.startswith("Arg") else call.ints(1, "axes")
    if not axes and call.attributes.get("noop_with_empty_axes"):
        return shape
    reduced = {_positive_axis(axis, len(shape)) for axis in axes or range(len(shape))}
    if call.attributes.get("keepdims", 1):
        return [1 if axis in reduced else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in reduced]


@_rule("MatMul")
def _matmul(call: Call) -> Sequence[Size]:
    left, right = call.shape(0), call.shape(1)
    rows, columns = left[-2:-1], right[1:][-1:]  # Each is empty if its operand is a vector.
    return [*call.symbols.broadcast(left[:-2], right[:-2]), *rows, *columns]


@_rule("Einsum")
def _einsum(call: Call) -> Sequence[Size]:
    terms, arrow, result = call.attributes["equation"].replace(" ", "").partition("->")
    if not arrow or "." in terms:
        raise Unknown
    sizes: dict[str, list[tuple[Size]]] = {}
    for index, term in enumerate(terms.split(",")):
        for label, size in zip(term, call.shape(index), strict=True):
            sizes.setdefault(label, []).append((size,))
    return [call.symbols.broadcast(*sizes[label])[0] for label in result]


def window_geometry(call: Call) -> list[tuple[Size, int, int, int]]:
    """Returns (size, extent of the dilated kernel, stride, total padding) for each spatial axis of a Conv or a pool."""
    shape, attributes = call.shape(0), call.attributes
    rank = len(shape) - 2
    kernel = attributes.get("kernel_shape") or call.shape(1)[2:]
    if not all(isinstance(size, int) for size in kernel):
        raise Unknown
    ones, pads = (1,) * rank, attributes.get("pads", (0,) * 2 * rank)
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    return [
        (shape[2 + i], (int(kernel[i]) - 1) * dilations[i] + 1, strides[i], pads[i] + pads[rank + i])
        for i in range(rank)
    ]


@_rule("Conv", "MaxPool", "AveragePool")
def _sliding_window(call: Call) -> Sequence[Size]:
    if call.attributes.get("ceil_mode"):
        raise Unknown
    batch = call.shape(0)[0]
    channels = call.shape(1)[0] if call.op_type == "Conv" else call.shape(0)[1]
    result = [batch, channels]
    for size, reach, stride, padding in window_geometry(call):
        # The output size is (size + excess) // stride.
        excess = stride - 1 if call.attributes.get("auto_pad", "").startswith("SAME") else padding - reach + stride
        if isinstance(size, int):
            result.append(max(size + excess, 0) // stride)
        else:
            result.append(size if (excess, stride) == (0, 1) else call.symbols.derived("window", size, excess, stride))
    return result
