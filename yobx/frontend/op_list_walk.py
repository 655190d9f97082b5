"""A ready-made walk for a front end whose model is a flat list of ops on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, ProbePoint, provenance
from yobx.frontend.op_catalog import NO_CONVERTER
from yobx.frontend.signature import Port
from yobx.frontend.walk import Scope, Walk, call_converter, check_count, check_value, placeholder


@dataclass(frozen=True)
class SourceOp:
    op_type: str
    #: The op's place in the model, such as "encoder/dense/add". It names the nodes and appears in refusals.
    path: str
    #: The names of the tensors that the op reads.
    inputs: Sequence[str]
    #: The tensors that the op computes, with the dtypes and shapes that the source has for them.
    outputs: Sequence[Port]
    attributes: Mapping[str, Any] = field(default_factory=dict)


class OpListWalk(Walk[SourceOp, Scope]):
    def __init__(self, framework: str, converters: Mapping[str, Callable[..., Any]]) -> None:
        """`framework` is a name for messages. `converters` maps an op type to a function `(g, sts, outputs, op)`."""
        super().__init__()
        self._framework, self._converters = framework, converters

    def run(self, g: Builder, ops: Iterable[SourceOp], inputs: Mapping[str, str]) -> Scope:
        """Converts the ops, given the ONNX value of each input and weight. Returns that of every tensor, by name."""
        self.convert_all(g, sts := dict(inputs), ops)
        self.finish(g)
        return sts

    def origin_of(self, sts: Scope, op: SourceOp) -> Origin:
        return Origin(op.op_type, op.path)

    def operands_of(self, sts: Scope, op: SourceOp) -> list[Any]:
        if undefined := [name for name in op.inputs if name not in sts]:
            raise ConversionError(f"the op {op.path!r} reads {undefined[0]!r}, which no earlier op computes")
        return [sts[name] for name in op.inputs]

    def result_names(self, op: SourceOp) -> list[str]:
        return [port.name for port in op.outputs]

    def apply(self, g: Builder, sts: Scope, op: SourceOp, origin: Origin) -> list[Any]:
        if op.op_type not in self._converters:
            raise ConversionError(NO_CONVERTER)
        results = call_converter(g, self._converters[op.op_type], sts, op, op.path, len(op.outputs))
        check_count(results, len(op.outputs))
        for result, port in zip(results, op.outputs, strict=True):
            check_value(g, result, port.dtype, port.shape, self._framework)
            provenance(g).probe(result, ProbePoint(port.name, op.path))
        return results

    def placeholders_for(self, g: Builder, op: SourceOp) -> list[Any]:
        return [placeholder(g, port.dtype, port.shape) for port in op.outputs]
