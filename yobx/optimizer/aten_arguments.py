"""Finds the arguments of an `ATen` node by name. Exporters put its settings in attributes, or among its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL, DType, is_float, is_integer

DOMAINS = ("", "org.pytorch.aten")
_BAG_SETTINGS = ("scale_grad_by_freq", "mode", "sparse", "per_sample_weights", "include_last_offset", "padding_idx")

#: Maps PyTorch's name for an argument to an operand or an attribute's value. Arguments that are None are left out.
Arguments: TypeAlias = dict[str, Any]
#: Gives an operand's dtype and shape, as far as they are known.
_Describe: TypeAlias = Callable[[Any], tuple[DType | None, Sequence[Any] | None]]


def operator_of(node: onnx.NodeProto) -> str | None:
    """Returns "layer_norm" or "embedding_bag" for an ATen node that yobx lowers, and None for any other node."""
    if node.op_type == "ATen" and node.domain in (*DOMAINS, "ai.onnx"):
        name = next((entry.s for entry in node.attribute if entry.name == "operator"), b"").removeprefix(b"aten::")
        if name in (b"layer_norm", b"embedding_bag", b"_embedding_bag"):
            return name.decode().lstrip("_")
    return None


def arguments_of(node: onnx.NodeProto, operands: Sequence[Any], describe: _Describe) -> Arguments:
    """Names the node's arguments. The `operands` may be value names or arrays, as long as `describe` takes them."""
    settings = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    is_norm = operator_of(node) == "layer_norm"
    pairs = _of_layer_norm(operands, describe) if is_norm else _of_embedding_bag(operands, describe)
    given = settings | {name: x for name, x in pairs if x is not None}
    for name in ("weight", "bias", "per_sample_weights"):  # Some exporters write None as an empty tensor.
        if name in given and tuple(describe(given[name])[1] or ()) == (0,):
            del given[name]
    for name in ("input", "normalized_shape") if is_norm else ("weight", "indices"):
        if name not in given:
            raise ConversionError(f"it has no {name}")
    return given


def _of_layer_norm(operands: Sequence[Any], describe: _Describe) -> list[tuple[str, Any]]:
    """Names the operands by their dtypes. The shape may precede the weight, as in PyTorch, or follow the bias."""
    pairs: list[tuple[str, Any]] = []
    tensors = ["input", "weight", "bias"]
    for operand in operands:
        dtype, shape = (None, None) if operand is None else describe(operand)
        is_scalar = shape is not None and not shape
        if dtype is not None and is_integer(dtype) and "normalized_shape" not in dict(pairs):
            pairs.append(("normalized_shape", operand))
        elif dtype is not None and is_float(dtype) and (is_scalar or not tensors):
            pairs.append(("eps", operand))
        elif tensors and (dtype is None or is_float(dtype)):
            pairs.append((tensors.pop(0), operand))
    return pairs


def _of_embedding_bag(operands: Sequence[Any], describe: _Describe) -> list[tuple[str, Any]]:
    """Names the operands. After the offsets come all of PyTorch's arguments, or only the mode and the weights."""
    pairs = list(zip(("weight", "indices", "offsets"), operands, strict=False))
    rest = operands[3:]
    dtypes = [None if operand is None else describe(operand)[0] for operand in rest]
    numbers = [x for x, dtype in zip(rest, dtypes, strict=True) if dtype is not None and not is_float(dtype)]
    if len(numbers) > 1 or BOOL in [dtype for dtype in dtypes if dtype is not None]:
        return [*pairs, *zip(_BAG_SETTINGS, rest, strict=False)]
    factors = [x for x in rest if x is not None and not any(x is number for number in numbers)]
    return [*pairs, *(("mode", x) for x in numbers), *(("per_sample_weights", x) for x in factors)]
