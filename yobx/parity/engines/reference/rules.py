"""Checks for operands that ONNX's specification forbids, but that onnxruntime or `onnx.reference` accepts.

Each rule takes a dict of the node's attributes, which also holds their defaults and "opset", and then the operands.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from yobx.builder.dtypes import is_integer
from yobx.builder.schemas import REDUCTIONS

Array = np.ndarray
Attributes = Mapping[str, Any]


class SpecificationError(Exception):
    """A node got operands for which ONNX defines no result."""


def check_operands(op_type: str, opset: int, attributes: Attributes, operands: Sequence[Any]) -> None:
    for position, rank in _RANKS.get(op_type, {}).items():
        if position < len(operands) and (x := operands[position]) is not None:
            _require(x.ndim == rank, f"input {position} must have rank {rank}, and has the shape {list(x.shape)}")
    if op_type in _RULES:
        _RULES[op_type]({**attributes, "opset": opset}, *operands)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise SpecificationError(message)


def _check_axes(axes: Any, rank: int) -> None:
    listed = [] if axes is None else np.ravel(axes).tolist()
    _require(all(-rank <= axis < rank for axis in listed), f"the axes {listed} are out of range for rank {rank}")
    _require(len({axis % rank for axis in listed}) == len(listed), f"the axes {listed} name one axis twice")


def _check_indices(x: Array, indices: Array, axis: int) -> None:
    _check_axes(axis, x.ndim)
    size = x.shape[axis]
    outside = indices[(indices < -size) | (indices >= size)]
    _require(not outside.size, f"the indices {outside[:3].tolist()} are out of range for an axis of {size}")


def _reshape(node: Attributes, x: Array, shape: Array | None = None) -> None:
    sizes = list(node["shape"]) if shape is None else shape.tolist()
    _require(sizes.count(-1) <= 1 and min(sizes, default=0) >= -1, f"{sizes} is no shape")
    zeros = [axis for axis, size in enumerate(sizes) if size == 0]
    if not node.get("allowzero"):
        _require(max(zeros, default=-1) < x.ndim, f"the shape {sizes} copies an axis that {list(x.shape)} lacks")
        zeros = [axis for axis in zeros if x.shape[axis] == 0]
    _require(not (zeros and -1 in sizes), f"the shape {sizes} has a -1 beside an empty axis")


def _top_k(node: Attributes, x: Array, k: Array | None = None) -> None:
    count, size = node["k"] if k is None else k.item(), x.shape[node["axis"]]
    _require(0 < count <= size, f"k must be from 1 to the size of the axis, {size}, and is {count}")


def _gather_elements(node: Attributes, x: Array, indices: Array) -> None:
    _check_indices(x, indices, node["axis"])
    others = [axis for axis in range(x.ndim) if axis != node["axis"] % x.ndim]
    fits = indices.ndim == x.ndim and all(indices.shape[axis] <= x.shape[axis] for axis in others)
    _require(fits, f"indices of the shape {list(indices.shape)} reach outside of {list(x.shape)}")


def _scatter_elements(node: Attributes, x: Array, indices: Array, updates: Array) -> None:
    _gather_elements(node, x, indices)
    _require(indices.shape == updates.shape, "the indices and the updates differ in shape")
    if node.get("reduction", "none") == "none" and indices.size:
        ordered = np.sort(indices % x.shape[node["axis"]], node["axis"])
        _require(np.diff(ordered, axis=node["axis"]).all(), "without a reduction, no index may be repeated")


def _scatter_nd(node: Attributes, x: Array, indices: Array, updates: Array) -> None:
    for axis in range(indices.shape[-1]):
        _check_indices(x, indices[..., axis], axis)
    if node.get("reduction", "none") == "none" and indices.size:
        rows = indices.reshape(-1, indices.shape[-1]) % x.shape[: indices.shape[-1]]
        _require(len(np.unique(rows, axis=0)) == len(rows), "without a reduction, no index may be repeated")


def _slice(
    node: Attributes, x: Array, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> None:
    _check_axes(axes, x.ndim)
    _require(steps is None or steps.all(), "a step is 0")


def _pad(node: Attributes, x: Array, pads: Any = None, value: Any = None, axes: Any = None) -> None:
    _check_axes(axes, x.ndim)


def _squeeze(node: Attributes, x: Array, axes: Array | None = None) -> None:
    _check_axes(axes, x.ndim)
    # onnxruntime reads an empty list as "every axis of size 1", and `onnx.reference` as "none".
    _require(axes is None or axes.size or 1 not in x.shape, "the list of axes is empty")


def _split(node: Attributes, x: Array, sizes: Array | None = None) -> None:
    if sizes is not None:
        size = x.shape[node["axis"]]
        _require(sizes.min() >= 0 and sizes.sum() == size, f"{sizes.tolist()} does not split an axis of {size}")


def _concat(node: Attributes, *parts: Array) -> None:
    _check_axes(node["axis"], parts[0].ndim)
    others = {(part.ndim, *np.delete(part.shape, node["axis"])) for part in parts}
    _require(len(others) == 1, f"the shapes {[list(part.shape) for part in parts]} differ on another axis")


def _divide(node: Attributes, x: Array, y: Array) -> None:
    _require(not is_integer(y.dtype) or y.all() or not x.size, "an integer is divided by 0")


def _mod(node: Attributes, x: Array, y: Array) -> None:
    _divide(node, x, y)
    takes_floats = not is_integer(x.dtype)
    _require(node["opset"] >= 28 or node["fmod"] or not takes_floats, "floats need fmod=1 before opset 28")


def _arg_max_or_min(node: Attributes, x: Array) -> None:
    _check_axes(node["axis"], x.ndim)
    _require(x.shape[node["axis"]], "an empty axis has no index to give")


def _reverse_sequence(node: Attributes, x: Array, lengths: Array) -> None:
    size = x.shape[node["time_axis"]]
    _require(((lengths >= 0) & (lengths <= size)).all(), f"the lengths {lengths.tolist()} do not fit an axis of {size}")


def _non_max_suppression(
    node: Attributes, boxes: Array, scores: Array, limit: Any = None, iou: Any = None, *_: Any
) -> None:
    _require(iou is None or 0 <= iou.item() <= 1, f"iou_threshold must be from 0 to 1, and is {iou}")


def _broadcasts_to_first(node: Attributes, x: Array, *others: Array | None) -> None:
    shape = np.broadcast_shapes(x.shape, *(other.shape for other in others if other is not None))
    _require(shape == x.shape, f"the other inputs would enlarge the first from {list(x.shape)} to {list(shape)}")


def _check_sizes(sizes: Array) -> None:
    _require((sizes >= 0).all(), f"{sizes.tolist()} has a negative number")


#: For each operator, the rank that the specification prescribes for some of its inputs, by their position.
_RANKS: dict[str, dict[int, int]] = {
    **{op_type: {1: 1} for op_type in (*REDUCTIONS, "Expand", "Reshape", "Split", "Squeeze", "Tile", "TopK")},
    "Clip": {1: 0, 2: 0},
    "ConstantOfShape": {0: 1},
    "CumSum": {1: 0},
    "DFT": {1: 0, 2: 0},
    "Gemm": {0: 2, 1: 2},
    "Loop": {0: 0, 1: 0},
    "Pad": {1: 1, 2: 0, 3: 1},
    "Range": {0: 0, 1: 0, 2: 0},
    "Slice": {1: 1, 2: 1, 3: 1, 4: 1},
    "Trilu": {1: 0},
    "Unsqueeze": {1: 1},
}

_RULES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(REDUCTIONS, lambda node, x, axes=None: _check_axes(axes, x.ndim)),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_max_or_min),
    **dict.fromkeys(("LayerNormalization", "PRelu", "RMSNormalization"), _broadcasts_to_first),
    **dict.fromkeys(("LogSoftmax", "Softmax"), lambda node, x: _check_axes(node["axis"], x.ndim)),
    **dict.fromkeys(("Expand", "Tile"), lambda node, x, sizes: _check_sizes(sizes)),
    "Concat": _concat,
    "CumSum": lambda node, x, axis: _check_axes(axis, x.ndim),
    "Div": _divide,
    "Gather": lambda node, x, indices: _check_indices(x, indices, node["axis"]),
    "GatherElements": _gather_elements,
    "Mod": _mod,
    "NonMaxSuppression": _non_max_suppression,
    "Pad": _pad,
    "Range": lambda node, start, limit, step: _require(step != 0, "the step is 0"),
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Trilu": lambda node, x, k=None: _require(x.ndim >= 2, "the input must have rank 2 or more"),
    "Unsqueeze": lambda node, x, axes=None: _check_axes(axes, x.ndim + np.size(axes)),
}
