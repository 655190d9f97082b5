"""Holds each op of a quantised source to one step of its reference kernel.

The file itself runs node by node. Where it dequantises a tensor, the scale and the size say which of the source's that
is. The two are compared, and the run goes on with the source's, so that each op's error is its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis.alignment import View, difference
from yobx.diagnosis.harmless_differences import explain_if_harmless
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.runtime_ties import first_tie_of_runtime
from yobx.diagnosis.stepper import GraphPosition, Stepper
from yobx.diagnosis.value_index import possible_views
from yobx.frontend.capabilities import KernelVariants, record
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import Sample, SourceError
from yobx.frontend.tape import Tape, Value, steps_leading_to
from yobx.parity.comparison import Allowed, compare
from yobx.parity.divergence import Divergence
from yobx.parity.engines.engine import RunError
from yobx.parity.kernel_spread import MAGNIFIED_STEPS
from yobx.parity.report import Report
from yobx.parity.trial import Trial

#: Runs are compared op by op until they have had this many elements. Each op and each node counts for more.
_MAX_WORK, _OP_WORK, _NODE_WORK = 2_000_000, 3_000, 500
#: How many tensors of the same scale and size are tried, before and after the one that matched last.
_NEIGHBOURS = 6
#: An op is biased if a tensor of at least `_MANY` elements is off by more than this many steps on average.
_MAX_MEAN_ERROR, _MANY = 0.75, 32


class _Miss(NamedTuple):
    """A value of the graph that should have been one of the source's, and is more than a step from it."""

    in_graph: Value
    got: np.ndarray
    want: np.ndarray


class _Run:
    """One run of the file's nodes, beside the source's tape."""

    def __init__(self, source: Tape, stepper: Stepper, trial: Trial) -> None:
        self.source, self.stepper, self._tolerance = source, stepper, trial.tolerance
        self._by_key: dict[tuple[float, int], list[Value]] = defaultdict(list)
        for value in (*source.inputs, *(y for step in source.steps for y in step.outputs)):
            if value.grid is not None and value.varies and value.data.size:
                self._by_key[value.grid.step, value.data.size].append(value)
        self._last_match: dict[tuple[float, int], int] = {}
        self.paired: set[Value] = set(source.inputs)
        #: The graph's values that hold the source's data, and that data by the levels that were dequantised.
        self.replaced: set[Value] = set()
        self._replacements: dict[tuple[Value, float], np.ndarray] = {}
        self._matched_as_levels: dict[tuple[Value, float], Value] = {}
        self._misses: dict[Value, _Miss] = {}
        self.values: dict[GraphPosition, Value] = {}
        self.right_outputs: set[int] = set()
        self.is_biased = False
        stepper.run(self._observe)

    @property
    def first_miss(self) -> tuple[Value, _Miss] | None:
        """The first source value that the graph missed, and that no later value of the graph matched either."""
        return next(((value, miss) for value, miss in self._misses.items() if value not in self.paired), None)

    def _observe(self, position: GraphPosition, value: Value) -> None:
        if position.is_output:
            self._compare_output(position.output_index, value)
        elif value.is_array:
            self.values[position] = value
            if value.varies and value.step is not None and value.step.origin.op_type == "QuantizeLinear":
                self._match_levels(value, *(x.data for x in value.step.inputs[1:]))
            if (found := _levels_and_step(value)) is not None and (found[1], value.data.size) in self._by_key:
                self._unpair_if_misread(found, value.data)
                if found not in self._replacements and (real := self._match(value.data, found[1], value)) is not None:
                    self._replacements[found] = real
                if found in self._replacements:
                    value.data = self._replacements[found]
                    self.replaced.add(value)

    def _unpair_if_misread(self, key: tuple[Value, float], real: np.ndarray) -> None:
        """Undoes the pair of some levels if the graph then dequantises them with another zero point."""
        if key in self._matched_as_levels and np.abs(real - self._replacements[key]).max() > key[1] / 2:
            self.paired.discard(self._matched_as_levels.pop(key))
            del self._replacements[key]

    def _compare_output(self, index: int, in_graph: Value) -> None:
        in_source = self.source.outputs[index]
        allowed = self._tolerance.allowed(in_source.data) if in_source.grid is None else 1
        if difference(in_graph.data, in_source.data, allowed).problem is None:
            self.right_outputs.add(index)
            if in_source.grid is not None:
                self._pair(in_source, np.abs(in_graph.data.astype(FLOAT32) - in_source.data))
        elif (
            in_source.grid is not None
            and np.shape(in_graph.data) == in_source.data.shape
            and self._should_agree(in_source)
        ):
            self._misses[in_source] = _Miss(in_graph, in_graph.data, in_source.data)

    def _match_levels(self, levels: Value, scale: np.ndarray, zero_point: np.ndarray | int = 0) -> None:
        """Pairs the result of a QuantizeLinear, for the ops that read levels and never dequantise them.

        It notes no miss, since a Clip may follow and bring the levels into agreement.
        """
        if scale.size == 1 and (key := (step := float(scale.item()), levels.data.size)) in self._by_key:
            offset = np.asarray(zero_point, FLOAT32).reshape(())
            if (real := self._match((levels.data - offset) * np.float32(step), step, None)) is not None:
                self._replacements[levels, step] = real
                self._matched_as_levels[levels, step] = self._by_key[key][self._last_match[key]]
                levels.data = np.asarray(np.rint(real / np.float32(step)) + offset).astype(levels.data.dtype)
                self.replaced.add(levels)

    def _match(self, real: np.ndarray, step: float, in_graph: Value | None) -> np.ndarray | None:
        """Returns the real numbers of the source's tensor that is within one step of these, if one is.

        Otherwise it notes a miss of `in_graph`, if that is given.
        """
        got, key = real / np.float32(step), (step, real.size)
        if not np.allclose(got, whole := np.rint(got), rtol=1e-6, atol=0):
            return None
        start = max(self._last_match.get(key, 0) - _NEIGHBOURS, 0)
        candidates = self._by_key[key][start : start + 2 * _NEIGHBOURS]
        tried = [(x, *_nearest_view(_steps_from_zero(x), whole)) for x in candidates]
        near = [(errors.sum(), x in self.paired, i) for i, (x, _, errors) in enumerate(tried) if errors.max() <= 1]
        if not near:
            if in_graph is not None:
                self._note_miss(in_graph, whole, [entry for entry in tried if entry[0] not in self.paired])
            return None
        in_source, view, errors = tried[(number := min(near)[2])]
        self._last_match[key] = start + number
        self._pair(in_source, errors)
        return np.asarray(view(_steps_from_zero(in_source)) * np.float32(step), order="C")

    def _pair(self, in_source: Value, errors: np.ndarray) -> None:
        self.paired.add(in_source)
        self.is_biased |= bool(errors.size >= _MANY and errors.mean() > _MAX_MEAN_ERROR)

    def _note_miss(self, in_graph: Value, got: np.ndarray, tried: list[tuple[Value, View, np.ndarray]]) -> None:
        for in_source, view, errors in sorted(tried, key=lambda entry: entry[2].sum()):
            want = view(_steps_from_zero(in_source))
            if errors.mean() > 1 and np.abs(np.sort(got, None) - np.sort(want, None)).max() <= 1:
                return  # These may be the right values, in a layout that is no mere transposition of the source's.
            if in_source.grid is not None and self._should_agree(in_source):
                zero_point = in_source.grid.zero_point
                self._misses.setdefault(in_source, _Miss(in_graph, got + zero_point, want + zero_point))
                return

    def _should_agree(self, in_source: Value) -> bool:
        """Whether only the value's own op has rounded since the source's values were last put in."""
        earlier = (step for step in steps_leading_to([in_source], self.paired) if step is not in_source.step)
        return not any(
            y.varies and (y.grid is not None or Behavior.JUMPS in step.behavior)
            for step in earlier
            for y in step.outputs
        )


def _levels_and_step(value: Value) -> tuple[Value, float] | None:
    """Returns the operands of a DequantizeLinear with one scale, or of a Mul that may stand for one."""
    node = value.step
    if node is None or node.origin.op_type not in ("DequantizeLinear", "Mul") or not value.varies:
        return None
    levels, step = node.inputs[:2]
    is_scaled = value.data.dtype == FLOAT32 and not step.varies and step.data.size == 1
    return (levels, float(step.data.item())) if is_scaled else None


def _steps_from_zero(value: Value) -> np.ndarray:
    assert value.grid is not None
    return np.asarray(value.data.astype(FLOAT32) - value.grid.zero_point)


def _nearest_view(want: np.ndarray, got: np.ndarray) -> tuple[View, np.ndarray]:
    """Returns the layout in which `want` is nearest to `got`, and the errors in it."""
    return min(((view, np.abs(view(want) - got)) for view in possible_views(want, got)), key=lambda pair: pair[1].sum())


def _gives_results(run: _Run, trial: Trial, allowed: Mapping[int, Allowed]) -> bool:
    """Whether the nodes that were compared give the file's results on their own values, apart from ties."""
    with suppress(RunError):
        free, results = run.stepper.run().outputs, trial.results or []
        if not any(difference(free[i].data, results[i], trial.tolerance.allowed(results[i])).problem for i in allowed):
            return True
        return first_tie_of_runtime(run.stepper, run.values, trial, allowed) is not None
    return False


class QuantizedOps:
    """The comparison of one file's ops, over the runs of a verification."""

    def __init__(self, variants: KernelVariants, report: Report) -> None:
        self._variants, self._report = variants, report
        self._stepper: Stepper | None = None
        self._last: tuple[Sample, _Run | None] | None = None
        self._work = 0
        #: The paths of the source's quantised ops, and of those that have been compared.
        self._paths: set[str] = set()
        self._compared: set[str] = set()

    def check(self, trial: Trial) -> None:
        """Adds to the report the first op that is more than one step off. It skips runs once it has seen enough."""
        if self._work < _MAX_WORK:
            self._run(trial)

    def explain(self, trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
        """Returns a note if the outputs differ only since right ops have rounded to neighbouring levels."""
        run = self._run(trial)
        if run is not None and (run.first_miss or run.is_biased):
            return None
        if run is not None and run.right_outputs.issuperset(allowed) and _gives_results(run, trial, allowed):
            return MAGNIFIED_STEPS
        return explain_if_harmless(trial, allowed)

    @property
    def note(self) -> str | None:
        if not self._paths or self._report.divergence is not None:
            return None
        count, kernel = len(self._compared), f"within one step of {self._variants.framework}'s reference kernel"
        if count == len(self._paths):
            return f"each quantised op ({count}) is {kernel}"
        return f"{count} of {len(self._paths)} quantised ops are {kernel}; the file does not show the others' results"

    def _run(self, trial: Trial) -> _Run | None:
        if self._last is not None and self._last[0] is trial.sample:
            return self._last[1]
        self._last = trial.sample, None
        try:
            source = record(self._variants.reference, trial.sample)
            results = [y for step in source.steps for y in step.outputs if y.varies and y.is_array]
            self._work += sum(y.data.size + _OP_WORK for y in results) or _MAX_WORK
            if not (quantized := [y for y in results if y.grid is not None and y.data.size]):
                self._work = _MAX_WORK
                return None
            run = _Run(source, self._stepper_for(trial), trial)
        except (ConversionError, RunError, SourceError) as error:
            self._work = _MAX_WORK
            self._report.notes.append(f"could not compare the quantised ops one by one: {error}")
            return None
        self._work += _NODE_WORK * len(run.values)
        self._paths |= {y.step.origin.path for y in quantized if y.step}
        self._compared |= {y.step.origin.path for y in quantized if y.step and y in run.paired}
        if (miss := run.first_miss) is not None and self._report.divergence is None:
            self._add_fault(run, trial, *miss)
        self._last = trial.sample, run
        return run

    def _stepper_for(self, trial: Trial) -> Stepper:
        feed, file = trial.pairing.feed(trial.sample), trial.file
        if self._stepper is None:
            outputs = trial.pairing.in_source_order(file.output_names)
            self._stepper = Stepper(read_model(file.path), feed, outputs, NodeRunner(file.engine))
        return self._stepper.given(feed)

    def _add_fault(self, run: _Run, trial: Trial, in_source: Value, miss: _Miss) -> None:
        assert in_source.step is not None
        origin, kernel = in_source.step.origin, f"{self._variants.framework}'s reference kernel"
        found = compare(miss.got.astype(np.int64), miss.want.astype(np.int64), 1)
        self._report.problems.append(
            f"{origin.op_type} at {origin.path} is up to {found.error:.0f} steps from {kernel}"
        )
        self._report.divergence = Divergence(
            "file",
            f"on the source's own inputs, these nodes are more than one step from {kernel}",
            trial.input_shapes,
            origin.op_type,
            origin.path,
            iterations=in_source.step.iterations,
            nodes=[
                f"{x.origin.op_type} {x.origin.path!r}"
                for x in steps_leading_to([miss.in_graph], run.replaced)
                if x.outputs[0].varies
            ],
            error=found.error,
            scale=found.scale,
            problem=found.problem,
        )
