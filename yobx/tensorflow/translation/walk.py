"""The walk over a TensorFlow graph. It follows a plan, which lists the ops that are needed, and inlines calls."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import filterfalse
from typing import Any

import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin
from yobx.frontend.walk import Blocked, Walk, advice_to_register, call_converter
from yobx.tensorflow.analysis.nested_functions import CALLS, IDENTITIES, bodies
from yobx.tensorflow.analysis.op_paths import Place, origin_of
from yobx.tensorflow.analysis.planner import PlannedOp, Planner
from yobx.tensorflow.registry import BUILT_IN, COMPLEX, Converter
from yobx.tensorflow.translation.bindings import is_plain, numpy_dtype
from yobx.tensorflow.translation.op_limits import reason_against
from yobx.tensorflow.translation.rank_branches import convert_at_any_rank
from yobx.tensorflow.translation.results import checked_results, placeholder_for
from yobx.tensorflow.translation.scope import FunctionScope, Shared, Variables

_VARIANT_OPS = ("TensorList", "EmptyTensorList", "Optional", "RaggedTensorToVariant", "RaggedTensorFromVariant")


class TensorFlowWalk(Walk[PlannedOp, FunctionScope]):
    def __init__(self, user_converters: Mapping[str, Converter], place: Place, keeps_checks: bool) -> None:
        super().__init__()
        self._user_converters = user_converters
        self._place = place
        self._converters = {**BUILT_IN, **user_converters}
        self._planner = Planner(user_converters.keys(), checks=keeps_checks)
        self._shared = Shared(self._planner.aliases, self._convert_function, self.refusals, user_converters)

    def run(
        self, g: Builder, graph: tf.Graph, inputs: Sequence[Any], variables: Variables, ignored: Collection[int]
    ) -> list[Any]:
        """Converts a function's graph, and returns an entry for each of its results.

        An input is an ONNX value, a binding, or a function that makes a value and is called only if the value is
        needed. The graph's assignments go to `variables`, except for those to the inputs at the positions `ignored`.
        """
        plan = self._planner.plan(graph, range(len(graph.outputs)), ignored)
        sts = FunctionScope(self._shared, plan, variables, self._place)
        pairs = zip(inputs, graph.inputs, strict=True)
        entries = [x() if callable(x) and tensor.name in plan.needed else x for x, tensor in pairs]
        self._convert_function(g, sts, entries)
        self.finish(g)
        return sts.results

    def _convert_function(self, g: Builder, sts: FunctionScope, inputs: Sequence[Any]) -> None:
        sts.update(zip((tensor.name for tensor in sts.plan.graph.inputs), inputs, strict=True))
        for op in sts.plan.dropped:
            self.refusals.drop(op.type, sts.path(op))
        self.convert_all(g, sts, sts.plan.steps)

    def convert(self, g: Builder, sts: FunctionScope, op: PlannedOp) -> list[Any]:
        sts.step = op
        if op.is_call:
            return sts.enter(g, op.bodies[0], [sts.get(x.name) for x in op.op.inputs], sts.variables).results
        if op.match is None and op.op.type not in self._converters:
            self._refuse_missing(op.op, sts.path(op.op))
            return self.placeholders_for(g, op)
        return super().convert(g, sts, op)

    def origin_of(self, sts: FunctionScope, op: PlannedOp) -> Origin:
        return origin_of(op.op, sts.path(op.op))

    def operands_of(self, sts: FunctionScope, op: PlannedOp) -> list[Any]:
        """Returns no operands for a loop or a branch, so that a blocked one does not hide its body's refusals."""
        return [] if op.bodies else [sts.get(tensor.name, Blocked()) for tensor in op.inputs]

    def result_names(self, op: PlannedOp) -> list[str]:
        return [tensor.name for tensor in op.op.outputs]

    def apply(self, g: Builder, sts: FunctionScope, op: PlannedOp, origin: Origin) -> list[Any]:
        converter, count = self._converter_for(sts, op), len(op.op.outputs)
        results = convert_at_any_rank(
            g, sts, op, lambda g: call_converter(g, converter, sts, op.op, origin.path, count)
        )
        return checked_results(g, sts, op.op, results, self._user_converters.get(op.op.type))

    def placeholders_for(self, g: Builder, op: PlannedOp) -> list[Any]:
        return [placeholder_for(g, tensor) for tensor in op.op.outputs]

    def advice(self, refused_types: Sequence[str]) -> str:
        # A converter for PyFunc could not tell which Python function an op calls.
        open_types = (name for name in refused_types if name not in self._user_converters and "PyFunc" not in name)
        wanted = sorted(open_types, key=BUILT_IN.__contains__)
        # A lowercase name is that of a StableHLO op, inside an XlaCallModule.
        frontend = "stablehlo" if wanted and wanted[0][:1].islower() else "tensorflow"
        return advice_to_register(wanted[0], frontend, "op", "op.inputs[0]") if wanted else ""

    def _converter_for(self, sts: FunctionScope, step: PlannedOp) -> Converter:
        """Chooses the converter by the op's dtypes, and refuses a dtype that the built-in one cannot take."""
        op = step.op
        convert = step.match.convert if step.match else self._converters[op.type]
        if op.type in self._user_converters or step.bodies:
            return convert
        tensors = [*(y for y in op.outputs if y.name in sts.plan.needed), *step.inputs]
        for dtype in filterfalse(is_plain, [tensor.dtype for tensor in tensors]):
            if dtype.is_complex and op.type in COMPLEX:
                convert = COMPLEX[op.type]
            elif dtype != tf.resource and not (dtype == tf.variant and _takes_variants(step)):
                numpy_dtype(dtype)  # It raises with the reason.
        return convert

    def _refuse_missing(self, op: tf.Operation, path: str) -> None:
        """Refuses an op that has no converter, and those in its bodies that have none either."""
        if op.type not in CALLS:
            self.refusals.refuse(origin_of(op, path), reason_against(op.type))
        for body in bodies(op):
            for step in self._planner.plan(body, range(len(body.outputs))).steps:
                if step.op.type not in self._converters:
                    self._refuse_missing(step.op, f"{path}/{step.op.name}")


def _takes_variants(step: PlannedOp) -> bool:
    return step.match is not None or step.op.type.startswith(_VARIANT_OPS) or step.op.type in IDENTITIES
