"""Finds the values that float16 cannot hold, on the inputs that were tried or on others that the signature allows.

Such a value is called *wide*. A node that reads or computes one stays float32.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from yobx.builder.dtypes import FLOAT32, is_integer
from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.precision.activations import Activations
from yobx.precision.graph_index import GraphIndex, kind_of, reachable
from yobx.precision.growth import BOUNDED, NORMALIZATIONS, summed_terms
from yobx.precision.weights import PRODUCTS

_LARGEST, _SMALLEST_NORMAL = 65504.0, 2.0**-14
#: Other inputs may give values this many times as large as those that were observed.
_HEADROOM = 8
#: A sum of more terms than this may overflow, or lose its small terms.
_LONGEST_SUM = 1024

#: The results of these operators span more orders of magnitude than their operands.
_SPREADING = frozenset({"Cosh", "CumSum", "Exp", "Pow", "Range", "ReduceL2", "ReduceProd", "ReduceSumSquare", "Sinh"})
_SUMS = frozenset({"GlobalAveragePool", "ReduceL1", "ReduceMean", "ReduceSum"})
#: For the operators that magnify the rounding of an operand, the positions of those operands.
_MAGNIFYING = {
    **dict.fromkeys(
        ("Acos", "Asin", "Atanh", "Ceil", "Cos", "Floor", "Log", "Reciprocal", "Round", "Sin", "Tan"), (0,)
    ),
    **dict.fromkeys(("Div", "GridSample", "RoiAlign"), (1,)),
    **dict.fromkeys(("Mod", "NonMaxSuppression"), (0, 1)),
    "Resize": (1, 2),
}


def fits_float16(magnitude: float, headroom: float = 1) -> bool:
    """Whether a tensor with this largest magnitude keeps its range and its digits in float16."""
    return magnitude == 0 or _SMALLEST_NORMAL <= magnitude <= _LARGEST / headroom


def wide_values(index: GraphIndex, activations: Activations, weights: Collection[str]) -> set[str]:
    """Returns the values that must stay float32. `weights` names the layers' weights, which the caller checks."""
    constants = {name for name in index.constants if name not in weights and not _constant_fits(index, name)}
    wide = _spread(index, {*constants, *_wide_results(index)}, weights)
    observed = (name for name in activations.extremes if not fits_float16(activations.magnitude(name), _HEADROOM))
    # Some runtimes square a normalisation's operand in float16.
    operands = (node.input[0] for node in index.nodes if kind_of(node) in NORMALIZATIONS)
    squared = (name for name in operands if (2 * activations.magnitude(name)) ** 2 > _LARGEST)
    # Nothing is known of the nodes in a branch that no run took.
    unseen = (y for node in index.nodes for y in node.output if y not in activations.seen)
    return {*wide, *unseen, *observed, *squared, *_magnified_operands(index, wide)}


def input_preparation(index: GraphIndex, weights: Collection[str]) -> set[str]:
    """Returns the values between the inputs and the first layers. An input may have any range, or a large offset."""
    forward, backward = defaultdict(list), defaultdict(list)
    direct = ((x, y) for node in index.nodes if not bodies_of(node) for x in node.input for y in node.output)
    for source, target in (*direct, *index.border_crossings()):
        if index.holds_floats(source) and index.holds_floats(target):
            forward[source].append(target)
            backward[target].append(source)
    products = [node for node in index.nodes if kind_of(node) in PRODUCTS]
    behind = reachable([*weights, *(y for node in products for y in node.output)], forward)
    return reachable((x for node in products for x in node.input if x not in behind), backward)


def _constant_fits(index: GraphIndex, name: str) -> bool:
    if index.dtypes[name] != FLOAT32:
        return True
    sizes = np.abs(index.constants[name].read())
    return fits_float16(float(sizes.max(initial=0, where=np.isfinite(sizes))))


def _wide_results(index: GraphIndex) -> Iterator[str]:
    """Yields powers, long sums, and floats that were sizes, positions or ids."""
    for node in index.nodes:
        kind, dtype = kind_of(node), index.dtypes[node.input[0]] if node.input else None
        is_square = kind == "Mul" and node.input[0] == node.input[1]
        was_integer = kind == "Cast" and dtype is not None and is_integer(dtype) and dtype.itemsize > 1
        if (
            kind in _SPREADING
            or is_square
            or was_integer
            or (kind in _SUMS and summed_terms(index, node) > _LONGEST_SUM)
        ):
            yield node.output[0]
        if kind == "DequantizeLinear":  # A Cast behind it would keep a runtime from its integer kernels.
            yield node.output[0]


def _spread(index: GraphIndex, starts: set[str], weights: Collection[str]) -> set[str]:
    """Follows wide values forward, up to the nodes that bring them back to a moderate range."""
    edges = defaultdict(list)
    for source, target in index.border_crossings():
        edges[source].append(target)
    for node in index.nodes:
        kind = kind_of(node)
        if kind in BOUNDED or bodies_of(node) or any(name in weights for name in node.input):
            continue
        varying = {name for name in node.input if name not in index.constants}
        # In `x * mask` and `x / norm` the wide operand only scales the other. In `sum / count` the two cancel.
        is_scaling = len(varying) == 2 and kind in ("Div", "Mul")
        for name in () if is_scaling else node.input:
            if index.holds_floats(name):
                edges[name] += (y for y in node.output if index.holds_floats(y))
    return reachable((name for name in starts if index.holds_floats(name)), edges)


def _magnified_operands(index: GraphIndex, wide: set[str]) -> set[str]:
    """Returns what is rounded to an integer, divided by or the like, and the elementwise steps that lead to that."""
    starts: list[str] = []
    edges: dict[str, list[str]] = {}
    for node in index.nodes:
        kind = kind_of(node)
        is_truncation = kind == "Cast" and index.holds_integers(node.output[0])
        positions = (0,) if is_truncation else _MAGNIFYING.get(kind, ())
        starts += (name for position, name in enumerate(node.input) if position in positions)
        if kind in ELEMENTWISE | REARRANGING | {"Concat"} and node.output[0] not in wide:
            edges |= {y: [x for x in node.input if index.holds_floats(x)] for y in node.output}
    found = reachable((name for name in starts if index.holds_floats(name)), edges)
    products = {y for node in index.nodes if kind_of(node) in PRODUCTS for y in node.output}
    return found - products - index.constants.keys()
