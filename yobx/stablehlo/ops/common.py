"""The decorators that register built-in converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from yobx.frontend.walk import registering
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.stablehlo.graph import Op, Tensor
from yobx.stablehlo.registry import BUILT_IN, COMPLEX, PATTERNS, Converter
from yobx.stablehlo.translation.scope import Broadcast, Entry, Scope, onnx_dtype

_F = TypeVar("_F", bound=Converter)

#: The op types that `elementwise` has registered.
ELEMENTWISE: set[str] = set()


def built_in(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(sts, op)` for these ops on real tensors."""
    return registering(BUILT_IN, op_types)


def on_complex(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(sts, op)` for these ops where an operand or a result is complex."""
    return registering(COMPLEX, op_types)


def pattern(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(sts, op)`, which converts a chain of ops that ends in one of these, or returns None."""

    def register(function: _F) -> _F:
        for op_type in op_types:
            PATTERNS.setdefault(op_type, []).append(function)
        return function

    return register


def formula(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(op, *terms)`, which gets a term for each input."""

    def register(function: _F) -> _F:
        built_in(*op_types)(lambda sts, op: function(op, *sts.terms(op.inputs)))
        return function

    return register


def elementwise(*op_types: str) -> Callable[[_F], _F]:
    """Works as `formula` does, for a function whose nodes broadcast. Its terms may be smaller than the operands."""

    def register(function: _F) -> _F:
        ELEMENTWISE.update(op_types)
        built_in(*op_types)(lambda sts, op: _elementwise(sts, op, function))
        return function

    return register


def register_elementwise(table: Mapping[str, Callable[..., Term]]) -> None:
    """Registers functions that need no attribute, and so take only the terms."""
    for op_type, function in table.items():
        elementwise(op_type)(lambda op, *terms, function=function: function(*terms))


def _elementwise(sts: Scope, op: Op, function: Callable[..., Term]) -> Entry | Term:
    rank = op.outputs[0].rank
    terms = [sts.unbroadcast(x) for x in op.inputs]
    entries = [(sts.entry(x), term) for x, term in zip(op.inputs, terms, strict=True) if x.rank == rank]
    shape = next((entry.shape for entry, _ in entries if isinstance(entry, Broadcast)), None)
    whole = [term for entry, term in entries if not isinstance(entry, Broadcast)]
    y = function(op, *terms)
    if shape is None:
        return y
    if not whole:
        return sts.broadcast(y, shape)
    sts.with_shape(whole[0], shape)
    return sts.with_shape(y, shape)


def on_each_part(*op_types: str) -> None:
    """Lets ops that treat real and imaginary parts alike take complex tensors: the real converter runs for each."""
    on_complex(*op_types)(convert_each_part)


def convert_each_part(sts: Scope, op: Op) -> list[Term]:
    operands = [sts.parts(x) for x in op.inputs if x.is_complex]
    pairs = zip(op.outputs, *(on_real_parts(sts, op, [z[index] for z in operands]) for index in (0, 1)), strict=True)
    return [sts.joined(Complex(*pair)) if y.is_complex else pair[0] for y, *pair in pairs]


def on_real_parts(sts: Scope, op: Op, parts: Sequence[Term]) -> list[Term]:
    """Runs the op's converter for real tensors, with one of `parts` in the place of each complex input."""
    inputs, outputs = ([_real_like(x) if x.is_complex else x for x in tensors] for tensors in (op.inputs, op.outputs))
    inner = sts.inside()
    for x, part in zip((x for x in inputs if x not in op.inputs), parts, strict=True):
        inner.bind(x, part)
    found: Any = BUILT_IN[op.type](inner, replace(op, inputs=inputs, outputs=outputs))
    for y, entry in zip(outputs, found if isinstance(found, list) else [found], strict=True):
        inner.bind(y, entry)
    return inner.terms(outputs)


def _real_like(x: Tensor) -> Tensor:
    return Tensor(x.name, onnx_dtype(x), x.shape, x.native)
