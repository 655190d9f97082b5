"""Whose fault a finding is, in words."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from yobx._runtime import LEVELS
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.provenance import Mark
from yobx.locating.cases import case_of
from yobx.locating.describing import Blame, node_names, suspects
from yobx.locating.faults import jumps
from yobx.locating.findings import Finding
from yobx.locating.kernels import Failed, Kernels, NodeRun
from yobx.locating.recognising import views
from yobx.locating.survey import Link, Survey
from yobx.parity.comparison import deviation
from yobx.parity.divergence import Divergence
from yobx.parity.tape import Tape, Value, operands_of, steps_behind
from yobx.parity.trial import Trial

EXACT_TIE = Blame("tie", "a tie, and no fault: the source and the file choose among equal values in another order")


def kernel(finding: Finding, trial: Trial) -> Blame | None:
    """The first node on which the engines differ, if the second engine gets the source's result."""
    link, engine, second = finding.link, trial.file.engine, Kernels(trial.file.engine.second)
    data: dict[Value, Any] = {}
    first = None
    for step in finding.survey.nodes_of(link):
        operands = [data.get(value, value.data) for value in step.inputs]
        if not isinstance(step.compute, NodeRun):
            data.update(zip(step.outputs, step.compute(operands), strict=True))
            continue
        results = second.run(step.compute.node, operands)
        if any(isinstance(result, Failed) for result in results):
            return None
        data.update(zip(step.outputs, results, strict=True))
        for ours, theirs in zip(step.compute(operands), results, strict=True) if first is None else ():
            if not _agree(ours, theirs, finding):
                first = step.origin.op_type
    if first is None or not _agree(data.get(link.ours), link.want, finding):
        return None
    return Blame("kernel", f"the {first} kernel of {engine}: on the same nodes, {second.engine} agrees with the source")


def _agree(got: Any, want: Any, finding: Finding) -> bool:
    """For an error within the tolerance, to far less than that error."""
    if not hasattr(want, "dtype"):
        return True
    error, agrees = deviation(got, want, finding.survey.tolerance)
    return agrees and (not finding.link.agrees or error < finding.link.error / 10)


def users_converter(finding: Finding, marks: Sequence[Mark]) -> Callable[..., Any] | None:
    """That of the finding's op, if it is one op."""
    paths = {op.origin.path for op in suspects(finding)}
    return next((mark.converter for mark in marks if {mark.path} == paths and mark.converter), None)


def converter(finding: Finding, users: Callable[..., Any] | None) -> Blame:
    op_type = suspects(finding)[0].origin.op_type
    if users is None:
        return Blame("converter", f"yobx's converter for {op_type}. Please report it; one of your own can replace it")
    code, name = getattr(users, "__code__", None), getattr(users, "__name__", type(users).__name__)
    where = f" ({Path(code.co_filename).name}:{code.co_firstlineno})" if code else ""
    return Blame("converter", f"your own converter for {op_type}, {name}{where}")


def needed_pass(name: str) -> Blame:
    switch = (
        f"opset={CONVERTER_OPSET} or --opset {CONVERTER_OPSET} leaves it out" if name == "opset" else "it has no switch"
    )
    return Blame("pass", f"yobx's pass {name!r}; {switch}")


def optional_passes(names: Sequence[str]) -> Blame:
    quoted, flags = ", ".join(f'"{name}"' for name in names), " ".join(f"--skip-pass {name}" for name in names)
    which = f"pass{'es' * (len(names) > 1)} {' and '.join(map(repr, names))}"
    return Blame("pass", f"yobx's {which}; the result is right with skip_passes=[{quoted}] or {flags}")


def optimiser(level: str) -> Blame:
    lower = LEVELS[LEVELS.index(level) - 1]
    advice = f"the result is right with the session's graph_optimization_level at ORT_{lower}"
    return Blame("optimizer", f"onnxruntime's graph optimiser, from the level ORT_{level} on; {advice}")


def file(trial: Trial) -> Blame:
    producer = f" ({trial.file.proto.producer_name})" if trial.file.proto.producer_name else ""
    causes = f"the converter that wrote it{producer}, an edit, or weights that have changed since"
    return Blame("file", f"the file's own nodes or weights: {causes}")


def misplaced_output(finding: Finding, trial: Trial) -> Blame | None:
    survey, link = finding.survey, finding.link
    outputs = [other for other in survey.links if other.site.node is None and other is not link]
    for other in outputs if link.site.node is None else ():
        if deviation(other.ours.data, link.want, survey.tolerance)[1]:
            name = trial.file.output_names[trial.pairing.outputs[other.site.position] or 0]
            return Blame("file", f"the file's outputs are in another order: it returns this value as {name!r}")
    if link.site.node is None and link.ours.is_array:
        arranged = (view(link.want) for view in views(link.want, link.ours.data))
        if any(deviation(link.ours.data, array, survey.tolerance)[1] for array in arranged):
            return Blame("file", "the file's output has the right values, in another dtype, shape or order of axes")
    return None


def hidden(blame: Blame) -> Blame:
    return replace(blame, text=f"{blame.text}. On these inputs the error does not reach the outputs")


def magnified(blame: Blame) -> Blame:
    return replace(blame, text=f"{blame.text}. The error is small here, and later ops magnify it")


def drift(finding: Finding, free: Mapping[Link, Link]) -> Blame:
    survey = finding.survey
    if jumps(survey, finding.link):
        operands = set(operands_of(survey.ops_of(finding.link)))
        margin = max((after.error for link, after in free.items() if link.theirs in operands), default=0.0)
        near = f", of {margin:.1g} of their size," if margin else ""
        return Blame("tie", f"a tie, and no fault: rounding in its inputs{near} tips the result to the other side")
    worst = max((link for link in survey.links if link.theirs.step), key=lambda link: link.error if link.agrees else 0)
    assert worst.theirs.step is not None
    largest = f"the largest error of one is {worst.error:.1g} of its values, at {worst.theirs.step.origin.path}"
    text = "rounding that grows from op to op, and no fault: each op is right on the source's own inputs"
    return Blame("rounding", f"{text}, and {largest}" if worst.error else text)


def unplaced(trial: Trial, source: Tape) -> Divergence:
    """Where the graph, run node by node, agrees with the source, run op by op."""
    pairs = ((source.outputs[position].data, trial.sample.expected[position]) for position in trial.failing)
    if not all(deviation(stepwise, whole, trial.tolerance)[1] for stepwise, whole in pairs):
        text = "the source gives another result than its own graph does op by op, and the file follows that graph"
        return Divergence("source", text, trial.where)
    if any(trial.pairing.outputs[position] is None for position in trial.failing):
        return Divergence("file", "the file holds as a constant a variable that the source changes", trial.where)
    return Divergence("engine", f"{trial.file.engine}: the nodes are right one by one, and not together", trial.where)


def with_the_files_nodes(found: Divergence, finding: Finding, of_file: Survey) -> Divergence:
    """In place of those that onnxruntime's optimiser made of them, so that a case goes through that optimiser."""
    ops = finding.survey.ops_of(finding.link)
    operands = set(operands_of(ops))
    last = next((link for link in of_file.links if link.theirs is finding.link.theirs), None)
    if last is None:
        return found
    nodes = steps_behind([last.ours], {link.ours for link in of_file.links if link.theirs in operands})
    # The optimiser treats a node on a graph's input otherwise, so the case begins a node earlier.
    earlier = {x.step for x in operands_of(nodes) if x.step is not None}
    case = case_of(of_file, last, sorted({*earlier, *nodes}, key=lambda step: step.number))
    return replace(found, nodes=node_names(nodes), case=case)
