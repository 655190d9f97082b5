"""Visits the ops of a TFLite graph in order, and calls the converter of each."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, ProbePoint, provenance
from yobx.frontend.op_catalog import NO_CONVERTER
from yobx.frontend.resource_limits import check_growth, size_in_bytes
from yobx.frontend.walk import Blocked, Walk, advice_to_register, call_converter, check_count, check_value, placeholder
from yobx.lowering.terms import Term
from yobx.tflite.graph import Graph, Model, Op, Tensor
from yobx.tflite.registry import BUILT_IN, Converter
from yobx.tflite.schema import DTYPES
from yobx.tflite.translation.op_limits import FLEX_ADVICE, is_flex, reason_against
from yobx.tflite.translation.quantization import real, stored
from yobx.tflite.translation.scope import Context, GraphScope


class TFLiteWalk(Walk[Op, GraphScope]):
    def __init__(self, g: Builder, model: Model, user_converters: Mapping[str, Converter]) -> None:
        super().__init__()
        self._user_converters = user_converters
        self._context = Context(model, self.refusals, self.call, g, {}, {}, set())

    def call(self, g: Builder, graph: Graph, inputs: Sequence[Any], variables: dict[Hashable, str]) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise ConversionError(f"its subgraph takes {len(graph.inputs)} inputs, and gets {len(inputs)}")
        sts = GraphScope(self._context, variables)
        sts.update(zip((tensor.name for tensor in graph.inputs), inputs, strict=True))
        sts.producers.update((tensor, op) for op in graph.ops for tensor in op.outputs)
        self.convert_all(g, sts, graph.ops)
        return [sts.value_of(tensor) for tensor in graph.outputs]

    def origin_of(self, sts: GraphScope, op: Op) -> Origin:
        return Origin(op.type, op.path)

    def operands_of(self, sts: GraphScope, op: Op) -> list[Any]:
        return [sts.get(tensor.name) for tensor in op.operands]

    def result_names(self, op: Op) -> list[str]:
        return [tensor.name for tensor in op.results]

    def apply(self, g: Builder, sts: GraphScope, op: Op, origin: Origin) -> list[Any]:
        if (own := self._user_converters.get(op.type)) is not None:
            results = _call_user_converter(g, own, sts, op)
        elif op.type in BUILT_IN:
            results = call_converter(g, BUILT_IN[op.type], sts, op, op.path, len(op.results))
        elif is_flex(op.type):  # A model has several kinds of them, so the advice gives the reason once.
            raise ConversionError("it is a Flex op")
        else:
            raise ConversionError(reason_against(op.type))
        check_count(results, len(op.results))
        for result, tensor in zip(results, op.results, strict=True):
            if isinstance(result, str):
                # LiteRT ignores the sizes that a file stores for results, so only the rank serves, as a last resort.
                is_unknown = g.get_rank(result) is None and tensor.shape
                check_value(
                    g, result, tensor.dtype, [None] * len(tensor.declared_shape) if is_unknown else None, "TFLite"
                )
                # A runtime computes a huge FILL as it loads the file. Widening a large weight is no such growth.
                widened = sum(4 * x.constant.size for x in op.operands if x.constant is not None)
                check_growth(size_in_bytes(g.get_shape(result) or (), tensor.dtype) - widened, "its result")
                provenance(g).probe(result, ProbePoint(tensor.name, op.path, own))
        return results

    def placeholders_for(self, g: Builder, op: Op) -> list[Any]:
        return [
            placeholder(g, y.dtype, y.declared_shape or None) if y.type in DTYPES else Blocked() for y in op.results
        ]

    def advice(self, refused_types: Sequence[str]) -> str:
        if any(map(is_flex, refused_types)):
            return FLEX_ADVICE
        missing = [name for name in refused_types if name not in BUILT_IN and reason_against(name) == NO_CONVERTER]
        return advice_to_register(missing[0], "tflite", "op", "op.inputs[0]") if missing else ""


def _call_user_converter(g: Builder, converter: Converter, sts: GraphScope, op: Op) -> list[str]:
    """Calls a user's converter on real numbers. If the builder cannot infer a result's type, the file's is used."""

    def as_stored(result: str, tensor: Tensor) -> str:
        g.annotate(result, dtype=tensor.dtype, shape=None if g.get_rank(result) else tensor.declared_shape or None)
        return stored(Term(g, result), tensor).name if tensor.is_quantized else result

    values = {x.name: real(Term(g, sts.value_of(x)), x).name for x in op.operands}
    results = call_converter(g, converter, values, op, op.path, len(op.results))
    return [*map(as_stored, results, op.results), *results[len(op.results) :]]
