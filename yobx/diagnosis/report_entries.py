"""Builds the report's `Divergence` from a mismatch, and its `LayerError`s from an alignment."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from yobx.builder.dtypes import is_float
from yobx.diagnosis.alignment import Alignment, difference
from yobx.diagnosis.content_alignment import is_named_after, skip_identities, steps_shown_right
from yobx.diagnosis.error_propagation import AccumulatedErrors, persistent_errors
from yobx.diagnosis.mismatches import Mismatch
from yobx.diagnosis.node_runner import Failed, NodeCompute
from yobx.diagnosis.reproducer import extract_case
from yobx.frontend.tape import Step, operands_of, steps_leading_to
from yobx.parity.divergence import Divergence, LayerError
from yobx.parity.trial import Trial

#: Ops that a file rarely has a value for, and that are rarely at fault.
_PLUMBING = re.compile(
    r"Identity.*|StopGradient|Reshape|ExpandDims|Squeeze|Transpose|Cast|TensorList.*|(Stateless)?(While|If|Case)"
    r"|aten\.(view|reshape|permute|transpose|t|unsqueeze|squeeze|expand|contiguous|clone|to|dropout)\..*"
)
#: A relative error above this that does not persist comes from terms that cancel. Listing it would only distract.
_CANCELLATION_ERROR = 1e-2


@dataclass(frozen=True)
class Cause:
    """The `cause` and the `explanation` of a `Divergence`."""

    kind: str
    explanation: str


def as_divergence(mismatch: Mismatch, cause: Cause, trial: Trial) -> Divergence:
    alignment, pair = mismatch.alignment, mismatch.pair
    if pair.in_source.step is None:  # The source returns an input or a constant unchanged.
        return Divergence(cause.kind, cause.explanation, trial.input_shapes)
    if isinstance(pair.got, Failed) and pair.in_graph.step is None:  # The run was cut off, so no op can be named.
        return Divergence(cause.kind, cause.explanation, trial.input_shapes, problem=pair.got.reason)
    first, *others = suspect_ops(mismatch)
    if mismatch.accumulated is not None:
        found = difference(mismatch.accumulated.got, pair.want, trial.tolerance.allowed(pair.want))
    else:  # An error within the tolerance is reported only if later ops magnify it, and then all of it counts.
        found = difference(pair.got, pair.want, 0.0 if pair.agrees else alignment.tolerance.allowed(pair.want))
    nodes = alignment.nodes_of(pair)
    return Divergence(
        cause.kind,
        cause.explanation,
        trial.input_shapes,
        op_type=first.origin.op_type,
        path=first.origin.path,
        line=first.origin.line(),
        iterations=first.iterations,
        fused_with=[*dict.fromkeys(f"{op.origin.op_type} at {op.origin.path}" for op in others)],
        nodes=_node_names(nodes),
        error=found.error,
        scale=found.scale,
        problem=found.problem,
        case=extract_case(alignment, pair, nodes),
    )


def with_nodes_of_file(divergence: Divergence, mismatch: Mismatch, of_file: Alignment) -> Divergence:
    """Replaces the nodes of a mismatch in onnxruntime's optimised graph by the file's nodes that they came from.

    The saved case then goes through that optimiser again, and so shows the error.
    """
    operands = set(operands_of(mismatch.alignment.ops_of(mismatch.pair)))
    last = next((pair for pair in of_file.pairs if pair.in_source is mismatch.pair.in_source), None)
    if last is None:
        return divergence
    nodes = steps_leading_to([last.in_graph], {pair.in_graph for pair in of_file.pairs if pair.in_source in operands})
    # The optimiser treats a node that reads a graph input differently, so the case begins one node earlier.
    earlier = {x.step for x in operands_of(nodes) if x.step is not None}
    case = extract_case(of_file, last, sorted({*earlier, *nodes}, key=lambda step: step.number))
    return replace(divergence, nodes=_node_names(nodes), case=case)


def suspect_ops(mismatch: Mismatch) -> list[Step]:
    """Returns the source ops that may be at fault. There are several if the graph has no value between them."""
    alignment, pair = mismatch.alignment, mismatch.pair
    ops = alignment.ops_of(pair)
    if alignment.has_probes and not pair.is_output:
        return ops[-1:]
    agreeing = [other.in_source for other in alignment.pairs if other.agrees and other is not pair]
    original = skip_identities(pair.in_source)
    if original.step is not None and original in agreeing:
        # The graph has the right value, and extra nodes then change it. Unless their name shows that they belong to
        # the value's op, they may also be the first part of an op that reads the value.
        if pair.in_graph.step is not None and is_named_after(pair.in_graph.step, original.step):
            return [original.step]
        readers = (op for op in alignment.source.steps if original in map(skip_identities, op.inputs))
        return [original.step, *(op for op in readers if op.origin.op_type != "Identity")]
    right = steps_shown_right(agreeing, alignment.paired_in_source)

    def gives_same_kind_of_values(op: Step) -> bool:
        return any(y.is_array and is_float(y.data.dtype) == is_float(pair.want.dtype) for y in op.outputs)

    ops = _preferring(ops, lambda op: op not in right)
    ops = _preferring(ops, lambda op: any(value.varies for value in op.outputs))
    ops = _preferring(ops, lambda op: not _PLUMBING.fullmatch(op.origin.op_type))
    return _preferring(ops, gives_same_kind_of_values)


def _preferring(steps: list[Step], condition: Callable[[Step], bool]) -> list[Step]:
    """Returns the steps that meet the condition, or all steps if none does."""
    return [*filter(condition, steps)] or steps


def _node_names(steps: Sequence[Step]) -> list[str]:
    nodes = [step for step in steps if isinstance(step.compute, NodeCompute)]
    nodes = _preferring(nodes, lambda step: step.outputs[0].varies)
    return [*dict.fromkeys(f"{step.origin.op_type} {step.origin.path!r}" for step in nodes)]


def layer_errors(alignment: Alignment, accumulated: AccumulatedErrors, trial: Trial) -> list[LayerError]:
    """Returns an entry for each op that the graph has a value for, with its largest error over all iterations."""
    layers: dict[str, LayerError] = {}
    persistent = set(persistent_errors(alignment, accumulated, trial.failing))
    for pair, total in accumulated.items():
        if (op := pair.in_source.step) is None:
            continue
        is_repeat = pair.is_output and pair.in_graph in alignment.paired_in_graph
        is_cancellation = total.error > _CANCELLATION_ERROR and pair not in persistent
        is_clutter = is_repeat or is_cancellation or not pair.in_source.varies or op.origin.op_type == "Identity"
        if not (pair.agrees and is_clutter):
            layer = layers.setdefault(op.origin.path, LayerError(op.origin.op_type, op.origin.path))
            layer.own_error = max(layer.own_error, pair.error)
            layer.error = max(layer.error, total.error)
    return list(layers.values())
