"""Decides whether a runtime, or a fused integer kernel, differs from single nodes only in how it decides ties.

In a quantised network, one tie moves later values onto others, so trying a few combinations finds no match. Instead,
the runtime returns the result of each rounding node too, and the single nodes run on those results.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np
import onnx

from yobx.builder.dtypes import element_type
from yobx.diagnosis.alignment import difference
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.tape import Step, Value, steps_leading_to
from yobx.parity.comparison import Allowed, Tolerance
from yobx.parity.trial import Trial

_ROUNDINGS = ("Ceil", "Floor", "Round", "QuantizeLinear")
#: At most this share of a tensor's values lie on a tie by chance.
_BY_CHANCE = 1e-3


def first_tie_of_runtime(
    stepper: Stepper, values: Mapping[GraphPosition, Value], trial: Trial, allowed: Mapping[int, Allowed]
) -> Step | None:
    """Returns the first node with a tie, if ties are all that sets the trial's results apart from the stepper's.

    `values` are those of an earlier run of the stepper.
    """
    decisions = _rounded_values(values, trial, allowed)
    if not decisions:
        return None
    rounded: set[Value] = set()
    ties: list[Step] = []

    def decide(position: GraphPosition, value: Value) -> None:
        if (theirs := decisions.get(position)) is None or value.step is None or not value.is_array:
            return
        if not np.array_equal(theirs, value.data) and _is_tie(value, theirs, rounded, trial.tolerance):
            value.data = theirs
            ties.append(value.step)
        rounded.add(value)

    outputs = stepper.run(decide).outputs
    return ties[0] if ties and _are_trial_results([y.data for y in outputs], trial, allowed) else None


def _rounded_values(
    values: Mapping[GraphPosition, Value], trial: Trial, allowed: Mapping[int, Allowed]
) -> dict[GraphPosition, np.ndarray]:
    """Returns what each rounding node gives in the runtime. Empty if asking for that changes the runtime's answer."""
    in_main_graph = {name for node in trial.file.proto.graph.node for name in node.output}
    wanted = {
        node.results[0]: position
        for position, value in values.items()
        if (node := position.node) and node.proto.op_type in _ROUNDINGS and value.varies
        if node.results[0] in in_main_graph
    }
    if not wanted:
        return {}

    def add_outputs(model: onnx.ModelProto) -> None:
        for name, position in wanted.items():
            if name not in trial.file.output_names:
                dtype = element_type(values[position].data.dtype)
                model.graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, None))

    with ExitStack() as files:
        file = trial.file.rewritten(add_outputs, {}, files)
        results = file.run(trial.pairing.feed(trial.sample), trial.seconds)
    if not _are_trial_results(trial.pairing.in_source_order(results), trial, allowed):
        return {}
    return {wanted[name]: y for name, y in zip(file.output_names, results, strict=True) if name in wanted}


def _is_tie(value: Value, theirs: np.ndarray, earlier: set[Value], tolerance: Tolerance) -> bool:
    """Whether a rounding node can give `theirs` in place of `value`. `earlier` has the results of those before it."""
    assert value.step is not None
    x, *parameters = (operand.data for operand in value.step.inputs)
    margin = tolerance.allowed(x)
    low, high = (value.step.compute([np.asarray(x + move, x.dtype), *parameters])[0] for move in (-margin, margin))
    if theirs.shape != x.shape or ((theirs < low) | (theirs > high)).any():
        return False
    if value.step.origin.op_type == "QuantizeLinear":  # An integer kernel scales in another order.
        return True
    # The last bits of a sum are the runtime's to choose. Those of a quotient, as in Floor(x / 3), are not.
    return any(map(_is_sum, steps_leading_to([value], earlier))) or np.mean(theirs != value.data) <= _BY_CHANCE


def _is_sum(node: Step) -> bool:
    adds_tensors = node.origin.op_type in ("Add", "Sub") and all(x.varies for x in node.inputs)
    return adds_tensors or bool(node.behavior & (Behavior.SUMS | Behavior.INTERPOLATES))


def _are_trial_results(outputs: list[np.ndarray | None], trial: Trial, allowed: Mapping[int, Allowed]) -> bool:
    results = trial.results or []
    return all(
        results[index].shape == trial.sample.expected[index].shape
        and difference(outputs[index], results[index], limit).problem is None
        for index, limit in allowed.items()
    )
