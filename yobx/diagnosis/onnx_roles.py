"""What ONNX's operators do with their operands. `verify` needs this where the source is itself an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from yobx.frontend.operand_roles import Cut, Index, Keys, Role, RoleRules, compared, coordinates, thresholds
from yobx.frontend.tape import Value


def roles_of(node: onnx.NodeProto, operands: Sequence[Value]) -> list[Role]:
    """`operands` has a value for each input that the node does not leave out."""
    if node.op_type not in _ROLES:
        return []
    given = iter(operands)
    inputs = [next(given) if name else None for name in node.input]
    settings = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    return _ROLES.apply(node.op_type, settings, *inputs)


def _along_axis(settings: dict[str, Any], x: Value, indices: Value, *_: Any) -> list[Role]:
    return [Index(indices, x.data.shape[settings.get("axis", 0)])]


def _coordinates(settings: dict[str, Any], x: Value, indices: Value, *_: Any) -> list[Role]:
    return [coordinates(indices, x.data.shape[settings.get("batch_dims", 0) :])]


def _slice(settings: dict[str, Any], x: Value, *operands: Value | None) -> list[Role]:
    given: list[list[int]] = [value.data.tolist() if value else [] for value in (*operands, None, None, None)]
    starts, ends, axes = given[:3]
    cuts = zip(axes or range(len(starts)), starts, ends, strict=True)
    return [Cut(x.data.shape[axis], abs(at)) for axis, *positions in cuts for at in positions]


def _label_encoder(settings: dict[str, Any], x: Value) -> list[Role]:
    keys = settings.get("keys_strings") or settings.get("keys_int64s")
    return [Keys(x, np.array(keys, x.data.dtype))] if keys else []


_RULES: dict[str, Callable[..., Iterable[Role]]] = {
    "Gather GatherElements ScatterElements": _along_axis,
    "GatherND ScatterND": _coordinates,
    "OneHot": lambda settings, ids, depth, values: [Index(ids, depth.data.item())],
    "LabelEncoder": _label_encoder,
    "Less LessOrEqual Greater GreaterOrEqual Max Min": lambda settings, *inputs: compared(inputs[0], inputs[-1]),
    "Equal": lambda settings, a, b: compared(a, b, is_equality=True),
    "Relu LeakyRelu PRelu Elu Selu Sign": lambda settings, x, *_: thresholds(x, 0),
    "Clip": lambda settings, x, *limits: thresholds(x, *limits, settings.get("min"), settings.get("max")),
    "HardSwish": lambda settings, x: thresholds(x, -3, 3),
    "Slice": _slice,
}
#: A rule may also fail because an operand could not be computed, and so has no shape.
_ROLES = RoleRules(_RULES, also_ignored=(AttributeError,))
