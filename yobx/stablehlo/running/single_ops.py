"""Runs one op in XLA, as a module of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.internals import compiled
from yobx.stablehlo.loading.attributes import type_of
from yobx.stablehlo.running.numpy_kernels import KERNELS


class OpRunner:
    """Runs single ops. Equal ops on operands of equal shapes share one compiled program."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._texts: dict[Op, str] = {}
        self._programs: dict[Hashable, Callable[[Sequence[np.ndarray]], list[np.ndarray]]] = {}

    def run(self, op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`operands` has an array for each of `op.tensors_read`."""
        if op.type in KERNELS and not any(x.is_complex for x in op.inputs):
            with np.errstate(all="ignore"):
                if (result := KERNELS[op.type](op, *operands[: len(op.inputs)])) is not None:
                    return [np.asarray(result)]
        # A size must be a constant, since the shapes of the results follow from it.
        is_fixed = [x.is_size and not all(y.is_size for y in op.outputs) for x in op.tensors_read]
        pairs = list(zip(operands, is_fixed, strict=True))
        if op not in self._texts:
            self._texts[op] = _text_of(op, {})
        key = self._texts[op], *((x.dtype, x.shape, x.tobytes() if fixed else None) for x, fixed in pairs)
        if key not in self._programs:
            with self._context, ir.Location.unknown():
                self._programs[key] = compiled(_Writer().module(op, pairs))
        return self._programs[key]([x for x, fixed in pairs if not fixed])


def _text_of(op: Op, numbers: dict[Tensor, int]) -> str:
    """Describes the op and its blocks, with tensors numbered in the order in which they come up."""

    def listed(tensors: Sequence[Tensor]) -> list[int]:
        return [numbers.setdefault(x, len(numbers)) for x in tensors]

    blocks = ((listed(b.inputs), [_text_of(inner, numbers) for inner in b.ops], listed(b.outputs)) for b in op.blocks)
    attributes = {name: value for name, value in op.attributes.items() if name != "called_computations"}
    return repr(
        (op.type, listed(op.inputs), attributes, [*blocks], listed(op.outputs), [str(y.native) for y in op.outputs])
    )


class _Writer:
    def __init__(self) -> None:
        self._module, self._numbers = ir.Module.create(), count()

    def module(self, op: Op, operands: Sequence[tuple[np.ndarray, bool]]) -> Any:
        """Returns a module that runs only `op`. Each operand comes with whether it must be a constant."""
        types = [type_of(x) for x, is_fixed in operands if not is_fixed]
        with ir.InsertionPoint(self._function("main", types, op.outputs)) as entry:
            arguments = iter(entry.block.arguments)
            given = [_constant(x) if is_fixed else next(arguments) for x, is_fixed in operands]
            values = dict(zip(op.tensors_read, given, strict=True))
            self._write(op, values)
            func.ReturnOp([values[y] for y in op.outputs])
        return self._module

    def _function(self, name: str, types: Sequence[Any], results: Sequence[Tensor]) -> Any:
        kind = ir.FunctionType.get(list(types), [y.native for y in results])
        return func.FuncOp(name, kind, ip=ir.InsertionPoint(self._module.body)).add_entry_block()

    def _write(self, op: Op, values: dict[Tensor, Any]) -> None:
        if op.decomposition is not None:
            values.update(zip(op.outputs, self._fill(op.decomposition, [], values), strict=True))
            return
        attributes = {name: op.native.attributes[name] for name in op.native.attributes}
        attributes.pop("output_operand_aliases", None)  # It needs equal types, and only the operands are static yet.
        regions = len(op.native.regions)
        if op.bodies and not regions:
            attributes["called_computations"] = ir.ArrayAttr.get([self._called(body) for body in op.bodies])
        written = ir.Operation.create(
            op.native.name,
            [y.native for y in op.outputs],
            [_value(x, values) for x in op.inputs],
            attributes,
            regions=regions,
        )
        # XLA wants the body of a sort, for one, to define its own constants.
        computed = {x: value for x, value in values.items() if x.constant is None}
        for region, body in zip(written.regions, op.bodies, strict=False):
            with ir.InsertionPoint(block := region.blocks.append(*(x.native for x in body.inputs))):
                stablehlo.return_(self._fill(body, block.arguments, computed))
        values.update(zip(op.outputs, written.results, strict=True))

    def _called(self, body: Block) -> Any:
        name = f"body_{next(self._numbers)}"
        with ir.InsertionPoint(block := self._function(name, [x.native for x in body.inputs], body.outputs)):
            func.ReturnOp(self._fill(body, block.arguments, {}))
        return ir.FlatSymbolRefAttr.get(name)

    def _fill(self, block: Block, arguments: Sequence[Any], outer: Mapping[Tensor, Any]) -> list[Any]:
        values = {**outer, **dict(zip(block.inputs, arguments, strict=True))}
        for op in block.ops:
            self._write(op, values)
        return [_value(y, values) for y in block.outputs]


def _value(tensor: Tensor, values: Mapping[Tensor, Any]) -> Any:
    return values[tensor] if tensor in values or tensor.constant is None else _constant(tensor.constant)


def _constant(array: np.ndarray) -> Any:
    return stablehlo.constant(ir.DenseElementsAttr.get(np.array(array, order="C"), type=type_of(array)))
