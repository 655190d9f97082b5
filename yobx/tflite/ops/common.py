"""The decorators that most converters use. They differ in how a converter sees a quantised tensor.

- `@formula` is for `convert(op, *inputs)` on real numbers. It gets a `Term` for each input, or None for one that is
  left out, and returns a term for each of `op.results`. yobx dequantises before it and quantises after it.
- `@moving` is the same, for an op whose kernel only moves or picks levels. It may get complex operands too.
- `@on_levels` gets each operand as it is stored. It returns levels as integers, or real numbers as floats.
- `@in_fixed_point` is the same, and takes the place of the op's converter for the quantised types that it names. It
  is for a kernel that strays more than a step from the op on real numbers, always or `when` the op meets a condition.
- `@copying` is like `@on_levels`, for an op that only copies elements. It may get complex operands too.
- `@built_in` is for `convert(g, sts, outputs, op)`, which works on the names of ONNX values and on handles.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BFLOAT16, FLOAT16, is_float
from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.lowering.terms import Term, maximum, node, stack
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.registry import built_in
from yobx.tflite.schema import enum_names, tables
from yobx.tflite.translation.quantization import real, stored
from yobx.tflite.translation.scope import GraphScope

Builder: TypeAlias = GraphBuilderExtendedProtocol
Formula: TypeAlias = Callable[..., Term | Sequence[Term]]
_Decorator: TypeAlias = Callable[[Formula], Formula]

_ACTIVATION_NAMES = enum_names(tables.ActivationFunctionType)
#: The fused activations that clamp, which are the only ones that most kernels apply.
ACTIVATION_RANGES = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}
_FIXED_POINT_CONVERTERS: dict[tuple[str, str], tuple[Formula, Callable[[Op], bool]]] = {}


def formula(*op_types: str) -> _Decorator:
    return partial(_register, op_types, _on_real_numbers)


def moving(*op_types: str) -> _Decorator:
    return partial(_register, op_types, _on_moved_levels)


def copying(*op_types: str) -> _Decorator:
    return partial(_register, op_types, _on_parts)


def on_levels(*op_types: str) -> _Decorator:
    return partial(_register, op_types, _on_levels)


def in_fixed_point(*op_types: str, types: Sequence[str], when: Callable[[Op], bool] = lambda op: True) -> _Decorator:
    def register(function: Formula) -> Formula:
        _FIXED_POINT_CONVERTERS.update({(op_type, name): (function, when) for op_type in op_types for name in types})
        return function

    return register


def register_formulas(
    table: Mapping[str, Callable[..., Term]], decorator: Callable[[str], _Decorator] = formula
) -> None:
    """Registers functions that need no option, and so take only the inputs."""
    for op_type, row in table.items():
        decorator(op_type)(partial(_ignoring_op, row))


def activation_of(op: Op) -> str:
    """Returns the schema's name for the op's fused activation."""
    return _ACTIVATION_NAMES.get(op.option("fusedActivationFunction"), "unknown")


def activated(op: Op, y: Term) -> Term:
    """Applies the op's fused activation to its result."""
    if (name := activation_of(op)) not in ACTIVATION_RANGES:
        raise ConversionError(f"its fused activation is {name}, which LiteRT's kernels do not agree on")
    return clamped(y, *ACTIVATION_RANGES[name], op.outputs[0])


def clamped(y: Term, low: float, high: float, result: Tensor) -> Term:
    """Clamps the real numbers of a result. It adds no node where quantising the result does the same."""
    if result.quantization is not None and result.is_quantized:
        (lowest, highest), half = result.real_range, float(result.quantization.scale.min()) / 2
        if low <= lowest + half and high >= highest - half:
            return y
    if high == np.inf:
        return y if low == -np.inf else node("Relu", y) if is_float(y.dtype) else maximum(y, 0)
    return node("Clip", y, max(low, 0) if y.dtype.kind == "u" else low, high)


def _ignoring_op(function: Callable[..., Term], op: Op, *inputs: Term) -> Term:
    return function(*inputs)


def _register(op_types: Sequence[str], apply: Callable[..., list[Term]], function: Formula) -> Formula:
    @built_in(*op_types)
    @wraps(function)
    def convert(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> list[str]:
        values = [None if tensor is None else sts.value_of(tensor) for tensor in op.inputs]
        if not all(isinstance(value, str | None) for value in values):
            raise ConversionError("it takes the handle of a variable or a table")
        terms = [None if value is None else Term(g, value) for value in values]
        exact = _fixed_point_converter(op)
        if exact is not None and is_float(op.outputs[0].dtype):
            raise ConversionError("the file declares floats for its result, and LiteRT's kernel writes levels there")
        results = apply(function, op, terms) if exact is None else _on_levels(exact, op, terms)
        return [stored(y, tensor).name for y, tensor in zip(results, op.results, strict=False)]

    return function


def _fixed_point_converter(op: Op) -> Formula | None:
    found = next((_FIXED_POINT_CONVERTERS.get((op.type, x.type)) for x in op.operands[:1] if x.is_quantized), None)
    return found[0] if found is not None and found[1](op) else None


def _as_list(results: Term | Sequence[Term]) -> list[Term]:
    return [results] if isinstance(results, Term) else list(results)


def _on_levels(function: Formula, op: Op, terms: list[Any]) -> list[Term]:
    return _as_list(function(op, *terms))


def _on_real_numbers(function: Formula, op: Op, terms: list[Any]) -> list[Term]:
    if any(tensor.is_complex for tensor in op.operands):
        raise ConversionError("it takes a complex tensor")
    reals = [None if x is None else real(x, tensor) for x, tensor in zip(terms, op.inputs, strict=True)]
    return _as_list(
        function(op, *(x if x is None or x.dtype not in (FLOAT16, BFLOAT16) else x.float32() for x in reals))
    )


def _on_parts(function: Formula, op: Op, terms: list[Any]) -> list[Term]:
    """Applies the function to the real and the imaginary parts in turn, if the result is complex."""
    if not op.outputs[0].is_complex:
        return _as_list(function(op, *terms))
    pairs = list(zip(terms, op.inputs, strict=True))
    parts = ([x[..., part] if x is not None and tensor.is_complex else x for x, tensor in pairs] for part in (0, 1))
    return [stack(y, -1) for y in zip(*(_as_list(function(op, *inputs)) for inputs in parts), strict=True)]


def _on_moved_levels(function: Formula, op: Op, terms: list[Any]) -> list[Term]:
    """Applies an op that copies levels whatever their scales are. So it reads all operands with the result's scale."""
    result, pairs = op.outputs[0], list(zip(terms, op.inputs, strict=True))
    if result.is_complex:
        return _on_parts(function, op, terms)
    # Levels that are constant stay so, and those with a scale for each channel cannot all be read with one.
    is_constant = all(x is None or x.known is not None for x, tensor in pairs if tensor and tensor.type == result.type)
    has_one_scale = result.is_quantized and len({y.is_quantized and y.real_range for y in op.outputs}) == 1
    if result.quantization is None or not (has_one_scale and result.quantization.is_per_tensor) or is_constant:
        return _as_list(function(op, *terms))
    reals = [real(x, result) if x is not None and tensor.type == result.type else x for x, tensor in pairs]
    return _as_list(function(op, *reals))
