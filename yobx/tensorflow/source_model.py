"""The `SourceModel` for TensorFlow, which converts a traced function into a builder's nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError, UnsupportedOpsError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.capabilities import Inventory
from yobx.frontend.protocols import BuildAgain
from yobx.frontend.translation import translate
from yobx.lowering.checks import require_of_results
from yobx.tensorflow import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.tensorflow.analysis.input_dtypes import may_be_integers
from yobx.tensorflow.analysis.nested_functions import BRANCHES
from yobx.tensorflow.analysis.planner import CHECKS
from yobx.tensorflow.registry import Converter
from yobx.tensorflow.tracing.inventory import inventory
from yobx.tensorflow.tracing.sources import Source
from yobx.tensorflow.tracing.state import ReseededGenerator, capture_names
from yobx.tensorflow.tracing.traced_function import TracedFunction
from yobx.tensorflow.translation.bindings import Resource, add_weight, is_plain
from yobx.tensorflow.translation.scope import CHECKED
from yobx.tensorflow.translation.walk import TensorFlowWalk


class TensorFlowModel(TracedFunction):
    def __init__(self, source: Source, arguments: list[Any], converters: Mapping[str, Converter]) -> None:
        super().__init__(source, arguments)
        self._converters = converters
        #: Whether the file runs the source's assertions. They are dropped if they need an op that does not convert.
        self._keeps_checks = True
        #: The positions, among the graph's inputs, of the variables that the last `build` assigned to.
        self._assigned: set[int] = set()

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        try:
            return self._build(g, inputs)
        except UnsupportedOpsError:
            if not self._keeps_checks or CHECKS.isdisjoint(self.op_types):
                raise
        self._keeps_checks = False
        raise BuildAgain

    def inventory(self) -> Inventory:
        return inventory(self)

    def may_take_integers(self) -> bool:
        graph = self.function.graph
        return may_be_integers(graph, graph.inputs[: len(self.signature.inputs)])

    def drop_unassigned_state(self) -> None:
        """Takes out of the state each variable that is assigned to only in branches that are never taken.

        Only constant folding shows which branches those are, so this converts the function into a scratch builder.
        """
        if not self.signature.state or BRANCHES.isdisjoint(self.op_types):
            return
        with suppress(ConversionError):  # The real conversion reports it, and `verify` needs no conversion.
            translate(self)
            self.assignments.narrow(self._assigned)
            self.signature = replace(self.signature, state=list(self.assignments.state.values()))

    def _build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        assignments = self.assignments
        count = len(self.signature.inputs)
        entries: list[Any] = [*inputs[:count], *self._captures(g)]
        for variable in assignments.reseeded:
            entries[variable.position] = ReseededGenerator(g, variable)
        state = [entries[variable.position] for variable in assignments.state]
        variables = dict(zip(state, inputs[count:], strict=True))
        if self._keeps_checks:
            variables[CHECKED] = g.constant(True)
        ignored = [variable.position for variable in assignments.ignored]
        walk = TensorFlowWalk(self._converters, self.place, self._keeps_checks)
        results = walk.run(g, self.function.graph, entries, variables, ignored)
        checks_passed = variables.pop(CHECKED, None)
        expected = {*state, *(entries[variable.position] for variable in assignments.reseeded)}
        if unexpected := [resource.name for resource in variables if resource not in expected]:
            raise ConversionError(f"cannot tell before it runs whether the function assigns to {unexpected[0]!r}")
        for name, result in zip(self.signature.output_names, results, strict=True):
            _check_output(name, result)
        if checks_passed is not None:
            results = require_of_results(g, results, checks_passed, "checks")
        for ports, resource in zip(self.signature.state, state, strict=True):
            if g.get_rank(variables[resource]) != len(ports.input.shape or ()):
                raise ConversionError(
                    f"the variable {resource.name!r} is state, so it must keep its rank, and a known one"
                )
        for warning in (*self.source.warnings, *assignments.warnings):
            g.warn(warning)
        self._assigned = {
            variable.position for variable in assignments.state if entries[variable.position].was_assigned
        }
        return [*results, *(variables[resource] for resource in state)]

    def _captures(self, g: Builder) -> list[Any]:
        """Returns an entry of `sts` for each value that the function captures.

        A tensor's entry is a function that stores the tensor, so that the file holds only the tensors that it needs.
        """
        entries: list[Any] = []
        for value, name in zip(self.function.captured_inputs, capture_names(self.function), strict=True):
            if isinstance(value, tf.Variable) or value.dtype == tf.resource:
                entries.append(Resource(getattr(value, "handle", value), name))
            else:
                entries.append(partial(_store, g, value, name))
        return entries


def _check_output(name: str, result: Any) -> None:
    if not isinstance(result, str):
        raise ConversionError(f"output {name!r} is not a tensor that an ONNX file can return")


def _store(g: Builder, value: Any, name: str) -> str:
    if not is_plain(value.dtype.real_dtype) or not hasattr(value, "numpy"):
        raise ConversionError(f"the function captures {name!r}, a {value.dtype.name} tensor that cannot be stored")
    return add_weight(g, name, value)
