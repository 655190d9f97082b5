"""Turns a finding into what the report shows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from yobx.builder.dtypes import is_float
from yobx.locating.cases import case_of
from yobx.locating.drift import lasting
from yobx.locating.findings import Finding
from yobx.locating.kernels import Failed, NodeRun
from yobx.locating.matching import before_identities, cleared_by, is_named_after
from yobx.locating.survey import Link, Survey, difference
from yobx.parity.divergence import Divergence, LayerError
from yobx.parity.tape import Step
from yobx.parity.trial import Trial

#: Ops that a file rarely has a value for, and that are rarely at fault.
_PLUMBING = re.compile(
    r"Identity.*|StopGradient|Reshape|ExpandDims|Squeeze|Transpose|Cast|TensorList.*|(Stateless)?(While|If|Case)"
    r"|aten\.(view|reshape|permute|transpose|t|unsqueeze|squeeze|expand|contiguous|clone|to|dropout)\..*"
)
#: An error this large that does not last is that of a result which is nothing but rounding. It would only distract.
_CANCELLED = 1e-2


@dataclass(frozen=True)
class Blame:
    cause: str
    text: str


def describe(finding: Finding, blame: Blame, trial: Trial) -> Divergence:
    survey, link = finding.survey, finding.link
    if link.theirs.step is None:  # The source returns an input or a constant as it is.
        return Divergence(blame.cause, blame.text, trial.where)
    if isinstance(link.got, Failed) and link.ours.step is None:  # The run was cut off, so no value tells of an op.
        return Divergence(blame.cause, blame.text, trial.where, problem=link.got.reason)
    first, *others = suspects(finding)
    tolerance, got = (trial.tolerance, finding.drifted.got) if finding.drifted else (survey.tolerance, link.got)
    found = difference(got, link.want, 0.0 if link.agrees and not finding.drifted else tolerance.allowed(link.want))
    nodes = survey.nodes_of(link)
    return Divergence(
        blame.cause,
        blame.text,
        trial.where,
        op_type=first.origin.op_type,
        path=first.origin.path,
        line=first.origin.line(),
        iterations=first.iterations,
        fused_with=[*dict.fromkeys(f"{op.origin.op_type} at {op.origin.path}" for op in others)],
        nodes=node_names(nodes),
        error=found.error,
        scale=found.scale,
        problem=found.problem,
        case=case_of(survey, link, nodes),
    )


def suspects(finding: Finding) -> list[Step]:
    """The source ops that the link stands for. The graph has no value between them."""
    survey, link = finding.survey, finding.link
    ops = survey.ops_of(link)
    if survey.is_exact and link.site.node is not None:
        return ops[-1:]
    original = before_identities(link.theirs)
    if original.step is not None and any(x.theirs is original and x.agrees and x is not link for x in survey.links):
        # The graph has this result, and then changes it. That may also be the first part of an op that reads it.
        is_its_own = link.ours.step is not None and is_named_after(link.ours.step, original.step)
        readers = (op for op in survey.source.steps if original in map(before_identities, op.inputs))
        return [original.step, *(op for op in readers if not is_its_own and op.origin.op_type != "Identity")]
    cleared = cleared_by([x.theirs for x in survey.links if x.agrees and x is not link], survey.known)
    for is_likely in (
        lambda op: op not in cleared,
        lambda op: any(value.varies for value in op.outputs),
        lambda op: not _PLUMBING.fullmatch(op.origin.op_type),
        lambda op: any(y.is_array and is_float(y.data.dtype) == is_float(link.want.dtype) for y in op.outputs),
    ):
        ops = [*filter(is_likely, ops)] or ops
    return ops


def node_names(steps: Sequence[Step]) -> list[str]:
    nodes = [step for step in steps if isinstance(step.compute, NodeRun)]
    nodes = [step for step in nodes if step.outputs[0].varies] or nodes
    return [*dict.fromkeys(f"{step.origin.op_type} {step.origin.path!r}" for step in nodes)]


def layer_errors(survey: Survey, free: Mapping[Link, Link], trial: Trial) -> list[LayerError]:
    """One entry for each op that the graph has a value for. In a loop it has the largest of all iterations."""
    layers, serious = dict[str, LayerError](), set(lasting(survey, free, trial.failing))
    for link, after in free.items():
        is_repeat = link.site.node is None and link.ours in survey.anchors
        is_dull = is_repeat or not link.theirs.varies or (after.error > _CANCELLED and link not in serious)
        op = link.theirs.step
        if op is not None and not (link.agrees and (is_dull or op.origin.op_type == "Identity")):
            layer = layers.setdefault(op.origin.path, LayerError(op.origin.op_type, op.origin.path))
            layer.own_error, layer.error = max(layer.own_error, link.error), max(layer.error, after.error)
    return list(layers.values())
