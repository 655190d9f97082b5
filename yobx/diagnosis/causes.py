"""The causes that a report can name, each with its explanation. A function that may return None also tests for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.provenance import ProbePoint
from yobx.diagnosis.error_kinds import is_discontinuous
from yobx.diagnosis.error_propagation import AccumulatedErrors
from yobx.diagnosis.mismatches import Mismatch
from yobx.diagnosis.node_runner import Failed, NodeCompute, NodeRunner
from yobx.diagnosis.report_entries import Cause, suspect_ops
from yobx.diagnosis.value_index import possible_views
from yobx.frontend.tape import Tape, Value, operands_of
from yobx.parity.comparison import relative_error
from yobx.parity.divergence import Divergence
from yobx.parity.engines.onnxruntime_sessions import OPTIMIZATION_LEVELS
from yobx.parity.trial import Trial

EXACT_TIE = Cause(
    "tie", "a tie, and no fault: the source and the file choose otherwise among equal values, or at a jump"
)


def wrong_kernel(mismatch: Mismatch, trial: Trial) -> Cause | None:
    """Runs the mismatch's nodes in the other engine.

    If that engine gets the source's result, the cause is the kernel of the first node on which the engines differ.
    """
    pair, engine = mismatch.pair, trial.file.engine.for_single_nodes
    other = NodeRunner(engine.other)
    data: dict[Value, Any] = {}
    op_type = None
    for step in mismatch.alignment.nodes_of(pair):
        operands = [data.get(value, value.data) for value in step.inputs]
        if not isinstance(step.compute, NodeCompute):
            data.update(zip(step.outputs, step.compute(operands), strict=True))
            continue
        results = other.run(step.compute.node, operands)
        if any(isinstance(result, Failed) for result in results):
            return None
        data.update(zip(step.outputs, results, strict=True))
        if op_type is None:
            of_both_engines = zip(step.compute(operands), results, strict=True)
            if not all(_agree(got, want, mismatch) for got, want in of_both_engines):
                op_type = step.origin.op_type
    if op_type is None or not _agree(data.get(pair.in_graph), pair.want, mismatch):
        return None
    evidence = f"on the same nodes, {other.engine} agrees with the source"
    return Cause("kernel", f"the {op_type} kernel of {engine}: {evidence}")


def _agree(got: Any, want: Any, mismatch: Mismatch) -> bool:
    """Whether two results agree. If the mismatch is itself within the tolerance, they must be ten times closer."""
    if not hasattr(want, "dtype"):
        return True
    error, agrees = relative_error(got, want, mismatch.alignment.tolerance)
    return agrees and (not mismatch.pair.agrees or error < mismatch.pair.error / 10)


def users_converter(mismatch: Mismatch, probes: Sequence[ProbePoint]) -> Callable[..., Any] | None:
    """Returns the user's converter for the faulty op. None if it is built in, or if several ops may be at fault."""
    paths = {op.origin.path for op in suspect_ops(mismatch)}
    return next((probe.converter for probe in probes if {probe.path} == paths and probe.converter), None)


def wrong_converter(mismatch: Mismatch, converter: Callable[..., Any] | None) -> Cause:
    """Names the user's `converter` for the faulty op, or yobx's own if that is None."""
    op_type = suspect_ops(mismatch)[0].origin.op_type
    if converter is None:
        return Cause("converter", f"yobx's converter for {op_type}. Please report it; one of your own can replace it")
    code, name = getattr(converter, "__code__", None), getattr(converter, "__name__", type(converter).__name__)
    where = f" ({Path(code.co_filename).name}:{code.co_firstlineno})" if code else ""
    return Cause("converter", f"your own converter for {op_type}, {name}{where}")


def wrong_required_pass(name: str) -> Cause:
    switch = (
        f"opset={CONVERTER_OPSET} or --opset {CONVERTER_OPSET} leaves it out" if name == "opset" else "it has no switch"
    )
    return Cause("pass", f"yobx's pass {name!r}; {switch}")


def wrong_optional_passes(names: Sequence[str]) -> Cause:
    quoted = ", ".join(f'"{name}"' for name in names)
    flags = " ".join(f"--skip-pass {name}" for name in names)
    which = f"{'passes' if len(names) > 1 else 'pass'} {' and '.join(map(repr, names))}"
    return Cause("pass", f"yobx's {which}; the result is right with skip_passes=[{quoted}] or {flags}")


def wrong_optimizer(level: str) -> Cause:
    """Names onnxruntime's graph optimiser. `level` is the lowest at which the result is wrong."""
    lower = OPTIMIZATION_LEVELS[OPTIMIZATION_LEVELS.index(level) - 1]
    advice = f"the result is right with the session's graph_optimization_level at ORT_{lower}"
    return Cause("optimizer", f"onnxruntime's graph optimiser, from the level ORT_{level} on; {advice}")


def wrong_file(trial: Trial) -> Cause:
    producer = f" ({trial.file.proto.producer_name})" if trial.file.proto.producer_name else ""
    causes = f"the converter that wrote it{producer}, an edit, or weights that have changed since"
    return Cause("file", f"the file's own nodes or weights: {causes}")


def misplaced_output(mismatch: Mismatch, trial: Trial) -> Cause | None:
    """Tests whether the file returns the expected values as another output, or in another dtype or layout."""
    pair, tolerance = mismatch.pair, mismatch.alignment.tolerance
    if not pair.is_output:
        return None
    for other in mismatch.alignment.pairs:
        if other.is_output and other is not pair and relative_error(other.in_graph.data, pair.want, tolerance).agrees:
            name = trial.file.output_names[trial.pairing.outputs[other.position.output_index] or 0]
            return Cause("file", f"the file's outputs are in another order: it returns this value as {name!r}")
    if pair.in_graph.is_array:
        arranged = (view(pair.want) for view in possible_views(pair.want, pair.in_graph.data))
        if any(relative_error(pair.in_graph.data, array, tolerance).agrees for array in arranged):
            return Cause("file", "the file's output has the right values, in another dtype, shape or order of axes")
    return None


def hidden(cause: Cause) -> Cause:
    """Adds to the explanation that the outputs do not show the error."""
    return replace(cause, explanation=f"{cause.explanation}. On these inputs the error does not reach the outputs")


def magnified(cause: Cause) -> Cause:
    """Adds to the explanation that the error only becomes large in later ops."""
    return replace(cause, explanation=f"{cause.explanation}. The error is small here, and later ops magnify it")


def accumulated_rounding(mismatch: Mismatch, accumulated: AccumulatedErrors) -> Cause:
    """Explains outputs that differ although every op is right: rounding has tipped a tie, or has grown op by op."""
    alignment = mismatch.alignment
    if is_discontinuous(alignment, mismatch.pair):
        operands = set(operands_of(alignment.ops_of(mismatch.pair)))
        margin = max((pair.error for pair in accumulated.values() if pair.in_source in operands), default=0.0)
        near = f", of {margin:.1g} of their size," if margin else ""
        return Cause("tie", f"a tie, and no fault: rounding in its inputs{near} tips the result to the other side")
    of_ops = (pair for pair in alignment.pairs if pair.in_source.step)
    worst = max(of_ops, key=lambda pair: pair.error if pair.agrees else 0)
    assert worst.in_source.step is not None
    largest = f"the largest error of one is {worst.error:.1g} of its values, at {worst.in_source.step.origin.path}"
    text = "rounding that grows from op to op, and no fault: each op is right on the source's own inputs"
    return Cause("rounding", f"{text}, and {largest}" if worst.error else text)


def divergence_without_op(trial: Trial, source: Tape) -> Divergence:
    """Explains outputs that differ although the graph, run node by node, agrees with the source, run op by op."""
    results = ((source.outputs[index].data, trial.sample.expected[index]) for index in trial.failing)
    if not all(relative_error(stepwise, whole, trial.tolerance).agrees for stepwise, whole in results):
        text = "the source gives another result than its own graph does op by op, and the file follows that graph"
        return Divergence("source", text, trial.input_shapes)
    if any(trial.pairing.outputs[index] is None for index in trial.failing):
        return Divergence("file", "the file holds as a constant a variable that the source changes", trial.input_shapes)
    text = f"{trial.file.engine}: the nodes are right one by one, and not together"
    return Divergence("engine", text, trial.input_shapes)
