"""Runs in float16 what a source or a converter has widened to float32, wherever that gives the same result.

    float16(Softmax(float32(x)))                          becomes   Softmax(x)
    float16(MatMul(Transpose(float32(x)), float32(y)))    becomes   MatMul(Transpose(x), y)

An island is a connected group of float32 nodes that is entered and left only through Casts. A float16 node rounds its
result once, as the Cast does. So an island is narrowed if each path through it rounds once, or if the values on the way
are known to be harmless to round. Any other island was widened for a reason, and stays as a whole.

The fusions shorten islands, so the passes `casts`, `normalizations` and `weights` each call `narrow_islands`.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.builder.schemas import REARRANGING
from yobx.passes.analysis.patterns import number
from yobx.passes.cleanup import rounding

#: These only move, pick or negate elements, so it does not matter whether rounding comes before or after them.
_PICKING = REARRANGING | {"Abs", "Concat", "DepthToSpace", "Neg", "Pad", "Relu", "SpaceToDepth", "Where"}
_NORMS = frozenset({"InstanceNormalization", "LayerNormalization", "RMSNormalization"})
_POOLS = frozenset({"AveragePool", "GlobalAveragePool"})
_GATES = frozenset({"Sigmoid", "Softplus", "Tanh"})
#: These round once. Reductions are not among them, since a runtime may keep their running sum in float16.
_ROUNDING = frozenset(
    """Add Celu Clip Conv ConvTranspose Div Elu Gelu Gemm HardSigmoid HardSwish LeakyRelu LogSoftmax MatMul MaxPool Mul
    PRelu Reciprocal Resize Selu Softmax Softsign Sqrt Sub""".split()  # noqa: SIM905
).union(_NORMS, _POOLS, _GATES)
#: The number of leading operands that have the node's dtype, where later ones are float32 in any case.
_DATA_OPERANDS = {"Resize": 1}


class _Value(Enum):
    """What a float32 value in an island is, which decides the nodes that may read it once it is rounded."""

    EXACT = auto()  # float16 holds it.
    POOLED = auto()
    GATE = auto()
    ROOT = auto()
    SHRUNK = auto()  # An exact value times a number below 1.
    NORMALISED = auto()
    ROUNDED = auto()


#: An inverse square root, and the scaled scores of an attention.
_HARMLESS_READS = {(_Value.ROOT, "Reciprocal"), (_Value.SHRUNK, "Softmax")}


def narrow_islands(g: GraphBuilder, rounds_batch_norms: bool = False) -> None:
    """`rounds_batch_norms` includes a scale and a shift for each channel. Until it is set, `weights` may fold them."""
    if not any(is_cast(g, node, FLOAT32, FLOAT16) for _, node in editor.walk(g)):
        return
    editor.remove_dead_nodes(g)
    chosen = _narrowable_nodes(g, _Classifier(g, rounds_batch_norms))
    #: The float16 form of each result of a chosen node.
    narrowed: dict[str, str] = {}

    def in_float16(g: GraphBuilder, name: str) -> str:
        if not name or editor.fact(g, name).dtype != FLOAT32:
            return name
        return narrowed.get(name) or widened_from(g, name) or g.op.Cast(name, to=FLOAT16)

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        if node in chosen:
            data = _data_operands(node)
            operands = [*(in_float16(g, name) for name in data), *node.operands[len(data) :]]
            results = editor.repeat_node(g, node, operands)
            if node.kind in rounding.COMPARISONS:
                return results
            for old, new in zip(node.results, results, strict=True):
                g.annotate(new, shape=g.get_shape(old))
                narrowed[old] = new
        elif node.kind in ("Cast", "Shape") and (operand := narrowed.get(node.operands[0])):
            return editor.repeat_node(g, node, [operand])
        return None

    editor.sweep(g, rule)
    editor.remove_dead_nodes(g)


def is_cast(g: GraphBuilder, node: Node | None, source: np.dtype, target: np.dtype) -> bool:
    if node is None or node.kind != "Cast":
        return False
    return editor.fact(g, node.operands[0]).dtype == source and editor.fact(g, node.results[0]).dtype == target


def widened_from(g: GraphBuilder, name: str) -> str | None:
    """Returns the float16 value that a Cast has turned into the float32 value `name`, if there is one."""
    cast = editor.producer(g, name, "Cast")
    return cast.operands[0] if cast and is_cast(g, cast, FLOAT16, FLOAT32) else None


def _data_operands(node: Node) -> list[str]:
    return node.operands[: _DATA_OPERANDS.get(node.kind)]


def _narrowable_nodes(g: GraphBuilder, classifier: _Classifier) -> set[Node]:
    """Returns the nodes of all islands that may run in float16."""
    nodes = [node for _, node in editor.walk(g)]
    chosen = {node for node in nodes if classifier.accepts(node)}

    def readers(node: Node) -> list[Node]:
        found = (r for y in node.results if editor.fact(g, y).dtype == FLOAT32 for r in editor.consumers(g, y))
        return [r for r in found if r.kind != "Shape" and not is_cast(g, r, FLOAT32, FLOAT16)]

    # A node whose result is needed in float32 stays, and so does the rest of its island.
    staying = [node for node in chosen if not chosen.issuperset(readers(node))]
    while staying:
        if (node := staying.pop()) in chosen:
            chosen.remove(node)
            writers = (editor.producer(g, x) for x in node.operands if x and editor.fact(g, x).dtype == FLOAT32)
            staying += [*readers(node), *filter(None, writers)]
    return chosen


class _Classifier:
    """Decides for each node, in the graph's order, whether it could run in float16 if all nodes before it did."""

    def __init__(self, g: GraphBuilder, rounds_batch_norms: bool) -> None:
        self._g = g
        self._rounds_batch_norms = rounds_batch_norms
        self._values: dict[str, _Value] = {}
        self._before_jumps = rounding.values_leading_to(g, rounding.operands_of_jump)

    def accepts(self, node: Node) -> bool:
        g = self._g
        if node.kind not in _PICKING and node.kind not in _ROUNDING and node.kind not in rounding.COMPARISONS:
            return False
        floats = {i: x for i, x in enumerate(_data_operands(node)) if x and editor.fact(g, x).dtype == FLOAT32}
        # A large float16 weight has a Cast of its own, and so counts as a value.
        constants = [i for i, x in floats.items() if editor.fact(g, x).is_constant and self._value(x) is None]
        values = [self._value(x) for i, x in floats.items() if i not in constants]
        if not values and (not constants or editor.fact(g, node.results[0]).is_constant):
            return False
        result = None if None in values else self._result(node, values)
        if result is None or not all(self._takes_constant(node, i) for i in constants):
            return False
        if result is _Value.EXACT and not all(
            rounding.is_exact(editor.fact(g, floats[i]).reader()()) for i in constants
        ):
            result = _Value.ROUNDED
        self._values.update(dict.fromkeys(node.results, result))
        return True

    def _value(self, name: str) -> _Value | None:
        return _Value.EXACT if widened_from(self._g, name) else self._values.get(name)

    def _result(self, node: Node, values: list[_Value | None]) -> _Value | None:
        """Returns what the node gives for these operands, or None if one of them must not be rounded."""
        inexact = [value for value in values if value is not _Value.EXACT]
        if node.kind in _PICKING:
            return _Value.ROUNDED if len(set(inexact)) > 1 else next(iter(inexact), _Value.EXACT)
        if inexact and (len(inexact) > 1 or node.results[0] in self._before_jumps):
            return None
        operand = inexact[0] if inexact else _Value.EXACT
        if node.kind in _POOLS and operand in (_Value.EXACT, _Value.POOLED):
            return _Value.POOLED
        if node.kind in _GATES and operand in (_Value.EXACT, _Value.GATE):
            return _Value.GATE
        if operand is _Value.NORMALISED and node.kind in ("Add", "Mul") and len(values) == 1:
            return _Value.NORMALISED
        if operand is not _Value.EXACT:
            is_gated = operand is _Value.GATE and node.kind == "Mul" and len(values) == 2
            return _Value.ROUNDED if is_gated or (operand, node.kind) in _HARMLESS_READS else None
        if node.kind == "Sqrt":
            return _Value.ROOT
        if node.kind in _NORMS:
            return _Value.NORMALISED if len(node.outputs) == 1 else None  # The statistics have the `stash_type`.
        if self._rounds_batch_norms and node.kind == "Mul" and any(map(self._is_constant_vector, node.operands)):
            return _Value.NORMALISED
        return _Value.SHRUNK if self._shrinks(node) else _Value.ROUNDED

    def _is_constant_vector(self, name: str) -> bool:
        fact = editor.fact(self._g, name)
        return fact.is_constant and (fact.size or 0) > 1

    def _shrinks(self, node: Node) -> bool:
        factor = number(self._g, node.operands[1]) if node.kind in ("Mul", "Div") else None
        return factor is not None and (abs(factor) <= 1) == (node.kind == "Mul")

    def _takes_constant(self, node: Node, position: int) -> bool:
        """Whether the float32 constant at this position among the node's operands may be rounded."""
        fact = editor.fact(self._g, node.operands[position])
        if (fact.size or 0) > SMALL_CONSTANT_SIZE and len(fact.value.uses()) > 1:
            return False  # The file might hold it twice.
        array = fact.reader()()
        if rounding.is_exact(array):
            return True
        if node.kind in _PICKING:
            return rounding.is_exact(array[np.abs(array) > rounding.LARGEST])
        if node.results[0] in self._before_jumps:
            return False
        if node.kind in ("Mul", "Div") or (node.kind in _NORMS and position == 1):
            return rounding.fits_as_scale(array)
        # Only an offset after a normalisation is added to values of a known size.
        is_normalised = node.kind in _NORMS or _Value.NORMALISED in map(self._values.get, node.operands)
        return is_normalised and rounding.fits_as_offset(array)
