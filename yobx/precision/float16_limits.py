"""Finds the values that float16 cannot hold, on the inputs that were tried or on others that the signature allows.

Such a value is called *wide*. A node that reads or computes one stays float32.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from onnx import NodeProto

from yobx.builder.dtypes import FLOAT32, is_float, is_integer
from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.precision.activations import Activations
from yobx.precision.graph_index import GraphIndex, attribute, kind_of
from yobx.precision.weights import PRODUCTS

_LARGEST, _SMALLEST_NORMAL = 65504.0, 2.0**-14
#: Other inputs may give values this many times as large as those that were observed.
_HEADROOM = 8
#: A sum of more terms than this may overflow, or lose its small terms.
_LONGEST_SUM = 1024

NORMALIZATIONS = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "LRN", "RMSNormalization"}
)
#: The results of these operators span more orders of magnitude than their operands.
_GROWING = frozenset({"Cosh", "CumSum", "Exp", "Pow", "Range", "ReduceL2", "ReduceProd", "ReduceSumSquare", "Sinh"})
_SUMS = frozenset({"GlobalAveragePool", "ReduceL1", "ReduceMean", "ReduceSum"})
#: The results of these operators are moderate, whatever their operands are.
_BOUNDED = NORMALIZATIONS | {
    "Cos",
    "Erf",
    "HardSigmoid",
    "Log",
    "Sigmoid",
    "Sign",
    "Sin",
    "Softmax",
    "Softsign",
    "Tanh",
}
#: For the operators that magnify the rounding of an operand, the positions of those operands.
_MAGNIFYING = {
    **dict.fromkeys(
        ("Acos", "Asin", "Atanh", "Ceil", "Cos", "Floor", "Log", "Reciprocal", "Round", "Sin", "Tan"), (0,)
    ),
    **dict.fromkeys(("Div", "GridSample", "RoiAlign"), (1,)),
    **dict.fromkeys(("Mod", "NonMaxSuppression"), (0, 1)),
    "Resize": (1, 2),
}


def holds(magnitude: float, headroom: float = 1) -> bool:
    """Whether a tensor with this largest magnitude keeps its range and its digits in float16."""
    return magnitude == 0 or _SMALLEST_NORMAL <= magnitude <= _LARGEST / headroom


def wide_values(index: GraphIndex, activations: Activations, weights: Collection[str]) -> set[str]:
    """`weights` names the layers' weights, whose range the caller has checked."""
    constants = {name for name in index.constants if name not in weights and not _constant_fits(index, name)}
    wide = _spread(index, {*constants, *_growing_results(index)}, weights)
    observed = (name for name in activations.extremes if not holds(activations.magnitude(name), _HEADROOM))
    # Some runtimes square a normalisation's operand in float16.
    operands = (node.input[0] for node in index.nodes if kind_of(node) in NORMALIZATIONS)
    squared = (name for name in operands if (2 * activations.magnitude(name)) ** 2 > _LARGEST)
    return {*wide, *observed, *squared, *_magnified_operands(index, wide)}


def input_preparation(index: GraphIndex, weights: Collection[str]) -> set[str]:
    """Returns the values between the inputs and the first layers. An input may have any range, or a large offset."""
    forward, backward = defaultdict(list), defaultdict(list)
    direct = ((x, y) for node in index.nodes if not bodies_of(node) for x in node.input for y in node.output)
    for source, target in (*direct, *_border_crossings(index)):
        if _holds_floats(index, source) and _holds_floats(index, target):
            forward[source].append(target)
            backward[target].append(source)
    products = [node for node in index.nodes if kind_of(node) in PRODUCTS]
    behind = _reachable([*weights, *(y for node in products for y in node.output)], forward)
    return _reachable((x for node in products for x in node.input if x not in behind), backward)


def _holds_floats(index: GraphIndex, name: str) -> bool:
    return (dtype := index.dtypes[name]) is not None and is_float(dtype)


def _reachable(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    found = set(pending := list(starts))
    while pending:
        new = [name for name in edges.get(pending.pop(), ()) if name not in found]
        found.update(new)
        pending += new
    return found


def _constant_fits(index: GraphIndex, name: str) -> bool:
    if index.dtypes[name] != FLOAT32:
        return True
    sizes = np.abs(index.constants[name].read())
    return holds(float(sizes.max(initial=0, where=np.isfinite(sizes))))


def _growing_results(index: GraphIndex) -> Iterator[str]:
    """Yields powers, long sums, a loop's accumulators, and floats that were sizes, positions or ids."""
    for node in index.nodes:
        kind, dtype = kind_of(node), index.dtypes[node.input[0]] if node.input else None
        is_square = kind == "Mul" and node.input[0] == node.input[1]
        was_integer = kind == "Cast" and dtype is not None and is_integer(dtype) and dtype.itemsize > 1
        if kind in _GROWING or is_square or was_integer or (kind in _SUMS and _is_long_sum(index, node)):
            yield node.output[0]
        if kind == "DequantizeLinear":  # A Cast behind it would keep a runtime from its integer kernels.
            yield node.output[0]
        if kind == "Loop":
            (body,) = bodies_of(node)
            for before, after in zip(body.input[2:], body.output[1:], strict=False):
                step = index.producers.get(after.name)
                if step is not None and kind_of(step) in ("Add", "Mul", "Sub") and before.name in step.input:
                    yield after.name


def _is_long_sum(index: GraphIndex, node: NodeProto) -> bool:
    if (shape := index.shapes[node.input[0]]) is None:
        return True
    axes = attribute(node, "axes", range(2 if node.op_type == "GlobalAveragePool" else 0, len(shape)))
    if len(node.input) > 1 and node.input[1] in index.constants:
        axes = index.constants[node.input[1]].read()
    return math.prod([size if isinstance(size := shape[axis], int) else np.inf for axis in axes]) > _LONGEST_SUM


def _border_crossings(index: GraphIndex) -> Iterator[tuple[str, str]]:
    """Yields each value that enters or leaves a subgraph, with its name on the other side."""
    for node in index.nodes:
        for body in bodies_of(node):
            inputs, outputs = [x.name for x in body.input], [y.name for y in body.output]
            yield from zip(reversed(node.input), reversed(inputs), strict=False)
            yield from zip(reversed(outputs), reversed(node.output), strict=False)
            if kind_of(node) == "Loop":
                yield from zip(outputs[1:], inputs[2:], strict=False)


def _spread(index: GraphIndex, starts: set[str], weights: Collection[str]) -> set[str]:
    """Follows wide values forward, up to the nodes that bring them back to a moderate range."""
    edges = defaultdict(list)
    for source, target in _border_crossings(index):
        edges[source].append(target)
    for node in index.nodes:
        kind = kind_of(node)
        if kind in _BOUNDED or bodies_of(node) or any(name in weights for name in node.input):
            continue
        varying = {name for name in node.input if name not in index.constants}
        # In `x * mask` and `x / norm` the wide operand only scales the other. In `sum / count` the two cancel.
        is_scaling = len(varying) == 2 and kind in ("Div", "Mul")
        for name in () if is_scaling else node.input:
            if _holds_floats(index, name):
                edges[name] += (y for y in node.output if _holds_floats(index, y))
    return _reachable((name for name in starts if _holds_floats(index, name)), edges)


def _magnified_operands(index: GraphIndex, wide: set[str]) -> set[str]:
    """Returns what is rounded to an integer, divided by or the like, and the elementwise steps that lead to that."""
    starts: list[str] = []
    edges: dict[str, list[str]] = {}
    for node in index.nodes:
        kind = kind_of(node)
        is_truncation = kind == "Cast" and (dtype := index.dtypes[node.output[0]]) is not None and is_integer(dtype)
        positions = (0,) if is_truncation else _MAGNIFYING.get(kind, ())
        starts += (name for position, name in enumerate(node.input) if position in positions)
        if kind in ELEMENTWISE | REARRANGING | {"Concat"} and node.output[0] not in wide:
            edges |= {y: [x for x in node.input if _holds_floats(index, x)] for y in node.output}
    found = _reachable((name for name in starts if _holds_floats(index, name)), edges)
    products = {y for node in index.nodes if kind_of(node) in PRODUCTS for y in node.output}
    return found - products - index.constants.keys()
