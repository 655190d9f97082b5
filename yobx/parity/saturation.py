"""Watches for outputs that show little, being constant or saturated, and looks behind a Softmax, Sigmoid or Tanh."""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper

from yobx._errors import ConversionError
from yobx.builder.dtypes import element_type, is_float
from yobx.builder.schemas import REARRANGING
from yobx.frontend.capabilities import record
from yobx.frontend.runs import Sample, SourceError
from yobx.frontend.tape import Step, replay
from yobx.parity.comparison import Difference, compare
from yobx.parity.engines.engine import RunError
from yobx.parity.output_paths import saturating_steps
from yobx.parity.report import Report
from yobx.parity.trial import Trial

#: An element is saturated within this distance of -1, 0 or 1.
_NEAR = 1e-4
#: A larger logit is a mask.
_MAX_LOGIT = 1e8
#: The tolerance is for one output, and a logit's error is relative to the largest logit.
_LOGIT_SLACK = 10
_SCALE = "yobx.logit_scale"
#: The chains of nodes that saturate, from the output back. The last is a sigmoid as the `sigmoids` pass writes it.
_SATURATING = (["Softmax"], ["Sigmoid"], ["Tanh"], ["Reciprocal", "Add", "Exp"])


class OutputWatch:
    """Follows the source's outputs over all runs, to find those that stay constant, empty, NaN or saturated."""

    def __init__(self) -> None:
        #: Up to a few distinct values of each output.
        self._values: dict[int, set[Any]] = defaultdict(set)
        #: For each output, whether each position of its last axis has been saturated in every run.
        self._saturated: dict[int, np.ndarray] = {}
        #: Whether each feed so far had an input that is empty or holds a NaN.
        self._all_feeds_are_special = True

    def add(self, sample: Sample) -> None:
        if self._all_feeds_are_special:
            self._all_feeds_are_special = any(not x.size or (x != x).any() for x in sample.feed)
        for index, y in enumerate(sample.expected):
            if len(self._values[index]) < 2:
                numbers = y[y == y]
                self._values[index].update(numbers[:1].tolist(), numbers[numbers != numbers[:1]][:1].tolist())
            known = self._saturated.get(index)
            if y.size and is_float(y.dtype) and not sample.is_extreme and (known is None or known.any()):
                sizes = np.abs(y.astype(np.float32)).reshape(-1, y.shape[-1] if y.ndim > 1 else 1)
                now = (np.minimum(sizes, np.abs(sizes - 1)) < _NEAR).all(0) & (sizes <= 1).all()
                if known is not None:
                    now = now & known if known.shape == now.shape else np.array([now.all() & known.all()])
                self._saturated[index] = now

    def note_outputs_that_show_little(self, report: Report, allows_special_feeds: bool) -> None:
        """If no output ever held a value, that is a problem, unless empty or NaN feeds are allowed and explain it."""
        counts = [len(self._values[index]) for index in range(len(report.outputs))]
        if not any(counts) and not (allows_special_feeds and self._all_feeds_are_special):
            step = "give feeds on which it computes numbers"
            report.problems.append(f"the source's outputs were all empty or NaN, so nothing was compared: {step}")
        elif max(counts) == 1 and report.runs > 1:
            report.notes.append(
                "the source's outputs were empty, constant or not finite, so this shows little; give feeds"
            )
        else:
            for count, state in enumerate(("empty or NaN", "constant") if report.runs > 1 else ("empty or NaN",)):
                if names := [output.name for output, own in zip(report.outputs, counts, strict=True) if own == count]:
                    report.notes.append(f"the source gave {state} values in every run for {', '.join(names)}")

    def saturated_share(self, index: int) -> float:
        """Returns the share of the output's columns that were always near -1, 0 or 1."""
        return float(np.mean(self._saturated.get(index, False)))


def look_behind_saturated_outputs(trial: Trial, watch: OutputWatch, report: Report, files: ExitStack) -> None:
    """Adds to the report a note on each saturated output, and a problem if its logits differ on the trial's inputs."""
    saturated = [index for index, output in enumerate(report.outputs) if output.ok and watch.saturated_share(index)]
    try:
        results = record(trial.source, trial.sample).outputs if saturated else []
    except (ConversionError, SourceError):
        return
    for index in saturated:
        if results[index].is_random or not (steps := saturating_steps(results[index])):
            continue
        difference, op_type, output = None, steps[0].origin.op_type, report.outputs[index]
        if trial.tolerance.is_default:
            with suppress(RunError):
                difference = _compare_behind(trial, index, steps, files)
        if difference and difference.problem:
            how = f"with the logits of its {op_type} scaled down"
            output.problems.append(f"on {trial.input_shapes}, {how}: {difference.problem}")
        part = "" if watch.saturated_share(index) == 1 else "part of "
        outcome = "so its logits were compared too" if difference else "so it shows little; give typical feeds"
        report.notes.append(f"{op_type} saturated {part}{output.name} in every run, {outcome}")


def _compare_behind(trial: Trial, index: int, steps: list[Step], files: ExitStack) -> Difference | None:
    """Scales the logits of an output down on both sides, until it is not saturated, and compares it again.

    `steps` are the source's `saturating_steps`. Returns None if the file does not end in such an op too.
    """
    logits, position = steps[0].inputs[0], trial.pairing.outputs[index]
    if position is None or _saturating_node(trial.file.proto, position) is None:
        return None
    sizes = np.abs(logits.data.astype(np.float64))
    scale = np.array(1 / sizes.max(initial=1, where=sizes < _MAX_LOGIT), logits.data.dtype)

    def scale_logits(model: onnx.ModelProto) -> None:
        number = _saturating_node(model, position) or 0
        operands = model.graph.node[number].input
        casts = [node for node in model.graph.node if node.op_type == "Cast" and node.output[0] == operands[0]]
        dtype = helper.get_node_attr_value(casts[0], "to") if casts else element_type(scale.dtype)
        factor = helper.make_node("Cast", [_SCALE], [f"{_SCALE}.factor"], to=dtype)
        product = helper.make_node("Mul", [operands[0], factor.output[0]], [f"{_SCALE}.product"])
        operands[0] = product.output[0]
        model.graph.node.insert(number, product)
        model.graph.node.insert(number, factor)

    file = trial.file.rewritten(scale_logits, {_SCALE: scale}, files)
    got = file.run(trial.pairing.feed(trial.sample), trial.seconds)[position]
    results = replay(steps, {logits: np.asarray(logits.data * scale)})
    want = next(results[y] for y in steps[-1].outputs)
    return compare(got, want, _LOGIT_SLACK * trial.tolerance.allowed_overall(want))


def _saturating_node(model: onnx.ModelProto, position: int) -> int | None:
    """Returns the number of the node that takes the logits of an output, which may be rearranged afterwards."""
    producers = {name: (number, node) for number, node in enumerate(model.graph.node) for name in node.output}
    name = model.graph.output[position].name
    op_types: list[str] = []
    while name in producers and producers[name][1].input and len(op_types) < max(map(len, _SATURATING)):
        number, node = producers[name]
        if op_types or node.op_type not in (*REARRANGING, "Identity", "Cast"):
            op_types.append(node.op_type)
        if op_types in _SATURATING:
            return number
        name = node.input[0]
    return None
