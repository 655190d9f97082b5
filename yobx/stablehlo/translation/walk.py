"""The walk over a module's ops."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, ProbePoint, provenance
from yobx.frontend.walk import Blocked, Walk, advice_to_register, call_converter, check_count, check_value, placeholder
from yobx.lowering.checks import require_of_results
from yobx.lowering.terms import Term
from yobx.stablehlo.graph import Block, Op
from yobx.stablehlo.registry import BUILT_IN, COMPLEX, ON_SIZES, PATTERNS, Converter
from yobx.stablehlo.translation import open_signs
from yobx.stablehlo.translation.op_limits import reason_against
from yobx.stablehlo.translation.scope import Entry, Scope, onnx_dtype, onnx_shape


class StableHloWalk(Walk[Op, Scope]):
    def __init__(self, user_converters: Mapping[str, Converter], key: Hashable = None) -> None:
        """`key` tells this use of a module from others in the same model."""
        super().__init__()
        self._user_converters, self._key = user_converters, key
        #: A pattern would bypass the user's own converter for a built-in op in its chain.
        self._may_fuse = BUILT_IN.keys().isdisjoint(user_converters)
        self.checks: list[tuple[str, str]] = []

    def run(self, g: Builder, block: Block, inputs: Sequence[str]) -> list[str]:
        """Converts a module's block, and returns its outputs. `finish` then raises if an op was refused."""
        for op in open_signs.ops_that_show_signs(block):
            if op.type not in self._user_converters:
                self.refusals.refuse(op.origin, open_signs.REASON)
        sts = Scope(g, self).run(block, inputs)
        if self.refusals.count:
            return [placeholder(g, onnx_dtype(y), onnx_shape(y)) for y in block.outputs if y.dtype is not None]
        results = [sts.value(y) for y in block.outputs]
        for reason in dict.fromkeys(reason for _, reason in self.checks):  # Each check copies a result.
            conditions = [condition for condition, own in self.checks if own == reason]
            results = require_of_results(g, results, reduce(g.op.And, conditions), reason)
        return results

    def convert_all(self, g: Builder, sts: Scope, ops: Iterable[Op]) -> None:
        for op in ops:
            for tensor, entry in zip(op.outputs, self.convert(g, sts, op), strict=True):
                sts.bind(tensor, entry)

    def origin_of(self, sts: Scope, op: Op) -> Origin:
        return op.origin

    def operands_of(self, sts: Scope, op: Op) -> list[Any]:
        return [sts.entry(x) for x in op.inputs if x.dtype is None]

    def result_names(self, op: Op) -> list[str]:
        return [y.name for y in op.outputs]

    def apply(self, g: Builder, sts: Scope, op: Op, origin: Origin) -> list[Any]:
        own = self._user_converters.get(op.type)
        if own is not None:
            sts.update({x.name: sts.value(x) for x in op.inputs})
            results: list[Any] = call_converter(g, own, sts, op, op.path, len(op.outputs))
        else:
            results = self._built_in(sts, op)
        check_count(results, len(op.outputs))
        entries = [result.name if isinstance(result, Term) else result for result in results]
        for entry, y in zip(entries, op.outputs, strict=True):
            if isinstance(entry, str):
                check_value(g, entry, onnx_dtype(y), onnx_shape(y), "StableHLO")
                if not y.is_size:
                    provenance(g).probe(entry, ProbePoint((self._key, y.name), op.path, own))
        return entries

    def _built_in(self, sts: Scope, op: Op) -> list[Entry | Term]:
        result = ON_SIZES[op.type](sts, op) if op.type in ON_SIZES else None
        for match in PATTERNS.get(op.type, ()) if self._may_fuse else ():
            result = match(sts, op) if result is None else result
        if result is None:
            is_complex = any(x.is_complex for x in (*op.inputs, *op.outputs))
            convert = (COMPLEX if is_complex else BUILT_IN).get(op.type)
            if convert is None and op.decomposition is not None:
                inner = sts.inside().run(op.decomposition, [])
                return [inner.entry(y) for y in op.decomposition.outputs]
            if convert is None:
                raise ConversionError(
                    "yobx converts it only on real numbers" if op.type in BUILT_IN else reason_against(op.type)
                )
            for x in (*op.inputs, *op.outputs):
                onnx_dtype(x)  # It raises for a type that ONNX lacks.
            result = convert(sts, op)
        return result if isinstance(result, list) else [result]

    def placeholders_for(self, g: Builder, op: Op) -> list[Any]:
        return [Blocked() if y.dtype is None else placeholder(g, onnx_dtype(y), onnx_shape(y)) for y in op.outputs]

    def advice(self, refused_types: Sequence[str]) -> str:
        wanted = [op_type for op_type in refused_types if op_type not in self._user_converters]
        return advice_to_register(wanted[0], "stablehlo", "op", "op.inputs[0]") if wanted else ""
