"""Walks a live graph, one converter per op, and gathers every refusal on the way."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import filterfalse
from typing import Any

import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.tensorflow.bindings import Blocked, is_plain, numpy_dtype
from yobx.tensorflow.limits import reason_against
from yobx.tensorflow.nesting import CALLS, IDENTITIES, bodies
from yobx.tensorflow.places import Place, origin_of
from yobx.tensorflow.planning import Planner, Step
from yobx.tensorflow.registry import BUILT_IN, COMPLEX, Converter
from yobx.tensorflow.results import checked_results, stand_in
from yobx.tensorflow.scope import Scope, Shared, Variables

_WORDS = {"frontend": "tensorflow", "argument": "op", "first_input": "op.inputs[0]"}


class Walk:
    def __init__(self, custom: Mapping[str, Converter], place: Place, checks: bool) -> None:
        self._custom, self._place = custom, place
        self._converters = {**BUILT_IN, **self._custom}
        self._planner = Planner(self._custom.keys(), checks=checks)
        self._shared = Shared(self._planner.aliases, self._follow)
        self._findings = self._shared.findings

    def run(
        self, g: Builder, graph: tf.Graph, inputs: Sequence[Any], variables: Variables, ignored: Collection[int]
    ) -> list[Any]:
        """Converts a function's graph. An input is a name, a binding, or a function that gives one if it is needed.

        What the graph assigns goes into `variables`, except for the inputs at the positions `ignored`.
        """
        plan = self._planner.plan(graph, range(len(graph.outputs)), ignored)
        sts, pairs = Scope(self._shared, plan, variables, self._place), zip(inputs, graph.inputs, strict=True)
        self._follow(g, sts, [x() if callable(x) and tensor.name in plan.needed else x for x, tensor in pairs])
        self._findings.report(g, _WORDS, BUILT_IN.__contains__, self._custom.__contains__)
        return sts.results

    def _follow(self, g: Builder, sts: Scope, inputs: Sequence[Any]) -> None:
        sts.update(zip((tensor.name for tensor in sts.plan.graph.inputs), inputs, strict=True))
        for op in sts.plan.dropped:
            self._findings.drop(op.type, sts.path(op))
        for step in sts.plan.steps:
            sts.step, op = step, step.op
            if step.is_call:
                results = sts.enter(g, step.bodies[0], [sts.get(x.name) for x in op.inputs], sts.variables).results
            else:
                results = self._convert(g, sts, step, sts.path(op))
            sts.update(zip((tensor.name for tensor in op.outputs), results, strict=True))

    def _convert(self, g: Builder, sts: Scope, step: Step, path: str) -> list[Any]:
        op = step.op
        convert = step.match.convert if step.match else self._converters.get(op.type)
        if convert is None:
            self._refuse_missing(op, path)
        elif step.bodies or not any(isinstance(sts.get(tensor.name, Blocked()), Blocked) for tensor in step.inputs):
            with self._findings.converting(g, origin_of(op, path)):
                return self._apply(g, sts, convert, op, path)
        return [stand_in(g, tensor) for tensor in op.outputs]

    def _apply(self, g: Builder, sts: Scope, convert: Converter, op: tf.Operation, path: str) -> list[Any]:
        tensors, plan = op.outputs, sts.plan
        if op.type not in self._custom and not sts.step.bodies:
            dtypes = [x.dtype for x in (*(y for y in tensors if y.name in plan.needed), *sts.step.inputs)]
            for dtype in filterfalse(is_plain, dtypes):
                if dtype.is_complex and op.type in COMPLEX:
                    convert = COMPLEX[op.type]
                elif dtype != tf.resource and not (dtype == tf.variant and (sts.step.match or _takes_variants(op))):
                    numpy_dtype(dtype)
        returned = convert(g, sts, [g.unique_name(f"{path}:{index}") for index in range(len(tensors))], op)
        return checked_results(g, sts, op, returned, self._custom.get(op.type))

    def _refuse_missing(self, op: tf.Operation, path: str) -> None:
        """Refuses an op that has no converter, and those in its bodies that have none either."""
        if op.type not in CALLS:
            self._findings.refuse(origin_of(op, path), reason_against(op.type))
        for body in bodies(op):
            for step in self._planner.plan(body, range(len(body.outputs))).steps:
                if step.op.type not in self._converters:
                    self._refuse_missing(step.op, f"{path}/{step.op.name}")


def _takes_variants(op: tf.Operation) -> bool:
    kinds = "TensorList", "EmptyTensorList", "Optional", "RaggedTensorToVariant", "RaggedTensorFromVariant"
    return op.type.startswith(kinds) or op.type in IDENTITIES
