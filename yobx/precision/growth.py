"""Finds the values that grow with the size of the inputs, or from step to step. No observed range holds for them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from onnx import NodeProto

from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.precision.graph_index import GraphIndex, attribute, kind_of, reachable

NORMALIZATIONS = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "LRN", "RMSNormalization"}
)
#: The results of these operators are moderate, whatever their operands are.
BOUNDED = NORMALIZATIONS.union("Cos Erf GRU HardSigmoid Log LSTM Sigmoid Sign Sin Softmax Softsign Tanh".split())  # noqa: SIM905
_TOTALS = frozenset({"CumSum", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"})
#: The later operands of these operators say only where to read.
_SAMPLING = frozenset({"GridSample", "Resize", "RoiAlign"})
_LINEAR = REARRANGING | {"Add", "Cast", "Concat", "Div", "Identity", "Mul", "Neg", "Sub", "Sum", "Where"}
#: How often the graph is scanned if it has loops. Each scan carries what is known once more around them.
_PASSES = 3


def growing_values(index: GraphIndex, state: Collection[tuple[str, str]]) -> set[str]:
    """Follows sums over dynamic axes, sizes and running totals, until a division or a bounded operator cancels them.

    `state` has each input of the model that one of its outputs feeds.
    """
    growing = {y for y in accumulated_values(index, state, _LINEAR - {"Div", "Mul"}) if index.holds_floats(y)}
    # These are weights that sum to one, and other quotients by a growing value. A product with one cancels the growth.
    shrinking: set[str] = set()
    crossings, sizes = list(index.border_crossings()), _computed_from_sizes(index)
    for _ in range(_PASSES if crossings else 1):
        for node in index.nodes:
            kind, results = kind_of(node), [y for y in node.output if index.holds_floats(y)]
            operands = node.input[:1] if kind in _SAMPLING else node.input
            grows, shrinks = not growing.isdisjoint(operands), not shrinking.isdisjoint(operands)
            is_quotient = kind in ("Div", "Reciprocal") and node.input[-1] in growing
            if kind == "Softmax" or (is_quotient and growing.isdisjoint(node.input[:-1])):
                shrinking.update(results)
            elif is_quotient or kind in BOUNDED or bodies_of(node) or (kind == "Sub" and len(set(operands)) == 1):
                continue
            elif grows or _sums_dynamic_axis(index, node) or (kind == "Cast" and node.input[0] in sizes):
                growing.update(() if shrinks and kind not in ("Add", "Concat", "Sub", "Sum") else results)
            elif shrinks and kind in ELEMENTWISE | REARRANGING:
                shrinking.update(results)
        growing.update([target for source, target in crossings if source in growing])
    return growing


def accumulated_values(
    index: GraphIndex, state: Collection[tuple[str, str]], kinds: Collection[str] = _LINEAR
) -> set[str]:
    """Returns the steps that lead from a carried value to its successor through nothing but `kinds` of operators."""
    forward: dict[str, list[str]] = defaultdict(list)
    backward: dict[str, list[str]] = defaultdict(list)
    for node in index.nodes:
        for x in node.input if kind_of(node) in kinds else ():
            forward[x] += node.output
            for y in node.output:
                backward[y].append(x)
    carried = [*state, *_carried_values(index)]
    return {y for before, after in carried for y in reachable(forward[before], forward) & reachable([after], backward)}


def summed_terms(index: GraphIndex, node: NodeProto) -> float:
    """Returns how many elements a reduction takes together. It is infinite if that is known only at run time."""
    if (shape := index.shapes[node.input[0]]) is None:
        return math.inf
    axes = attribute(node, "axes", range(2 if node.op_type == "GlobalAveragePool" else 0, len(shape)))
    if len(node.input) > 1 and node.input[1] in index.constants:
        axes = index.constants[node.input[1]].read().reshape(-1)
    return math.prod(size if isinstance(size := shape[axis], int) else math.inf for axis in axes)


def _sums_dynamic_axis(index: GraphIndex, node: NodeProto) -> bool:
    kind = kind_of(node)
    if kind in _TOTALS:
        return summed_terms(index, node) == math.inf
    if kind in ("ScatterElements", "ScatterND"):
        return attribute(node, "reduction", b"none") == b"add" and not _is_static(index, node.input[2])
    if kind not in ("Einsum", "Gemm", "MatMul") or any(x in index.constants for x in node.input[:2]):
        return False
    left, right = index.shapes[node.input[0]], index.shapes[node.input[-1 if kind == "Einsum" else 1]]
    if kind == "Einsum":
        return not all(isinstance(size, int) for size in _contracted_sizes(index, node))
    on_left = left[-1 - attribute(node, "transA", 0)] if left else None
    on_right = right[-min(2 - attribute(node, "transB", 0), len(right))] if right else None
    return not isinstance(on_left, int) and not isinstance(on_right, int)


def _contracted_sizes(index: GraphIndex, einsum: NodeProto) -> Iterable[object]:
    terms, _, result = attribute(einsum, "equation", b"").decode().replace(" ", "").partition("->")
    sizes: dict[str, object] = {label: None for label in terms if label.isalpha() and label not in result}
    for term, x in zip(terms.split(","), einsum.input, strict=True):
        (head, _, tail), shape = term.partition("..."), index.shapes[x] or []
        labelled = *zip(head, shape, strict=False), *zip(reversed(tail), reversed(shape), strict=False)
        sizes |= {label: size for label, size in labelled if label in sizes and isinstance(size, int)}
    return sizes.values()


def _is_static(index: GraphIndex, name: str) -> bool:
    return (shape := index.shapes[name]) is not None and all(isinstance(size, int) for size in shape)


def _carried_values(index: GraphIndex) -> Iterator[tuple[str, str]]:
    for node in index.nodes:
        for body in bodies_of(node) if kind_of(node) in ("Loop", "Scan") else ():
            count = len(body.input) - attribute(node, "num_scan_inputs", 0)
            inputs, outputs = (
                (body.input[2:], body.output[1:]) if node.op_type == "Loop" else (body.input[:count], body.output)
            )
            yield from ((before.name, after.name) for before, after in zip(inputs, outputs, strict=False))


def _computed_from_sizes(index: GraphIndex) -> set[str]:
    """Returns the integers that are sizes, positions or counts."""
    found = {body.input[0].name for node in index.nodes if kind_of(node) == "Loop" for body in bodies_of(node)}
    for node in index.nodes:
        kind = kind_of(node)
        operands = node.input[:1] if kind in REARRANGING else node.input
        is_derived = kind in _LINEAR | {"Max", "Range", "ReduceProd"} and not found.isdisjoint(operands)
        if is_derived or kind in ("Shape", "Size") or (kind in _TOTALS and summed_terms(index, node) == math.inf):
            found.update(y for y in node.output if index.holds_integers(y))
    return found
