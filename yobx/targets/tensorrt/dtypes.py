"""Runs a node in another dtype if TensorRT lacks its own, and the other gives the same result.

    Transpose(uint8)    becomes   Transpose(float32), between Casts that only an input or an output keeps
    Add(uint8, uint8)   becomes   Add(int32, int32) modulo 256
    Pad(bool)           becomes   Cast(bool) of Pad(Cast(int32))

TensorRT has no integers of 8 or 16 bits inside a graph. It only casts a uint8 input to a float, and a float to a uint8
output. So a float32 stands in for each small integer.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, FLOAT32, INT32, INT64, DType, dtype_name, is_float, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.lowering.terms import Term
from yobx.targets.tensorrt.operators import OPERATORS, data_of

#: These operators only move or compare elements.
_SELECTING = REARRANGING | frozenset(
    """ArgMax ArgMin Clip Concat DepthToSpace Equal GatherElements GatherND Greater GreaterOrEqual Identity Less
    LessOrEqual Max MaxPool Min NonZero Pad ReduceMax ReduceMin Relu ReverseSequence Shape Sign Size SpaceToDepth TopK
    Trilu Where""".split()  # noqa: SIM905
)
#: In int32, these give the low bits of the result on small integers.
_ARITHMETIC = frozenset({"Abs", "Add", "CumSum", "Div", "Mod", "Mul", "Neg", "ReduceProd", "ReduceSum", "Sub"})


def is_small_integer(dtype: DType | None) -> bool:
    return dtype is not None and is_integer(dtype) and dtype.itemsize <= 2


def bridge_dtypes(g: GraphBuilder) -> None:
    editor.sweep(g, _StandIns().rule)
    editor.sweep(g, _bridge_node)
    editor.sweep(g, _widen_weight)


def cast_output_from_stand_in(g: GraphBuilder, cast: Node) -> str | None:
    """Undoes the `guards` pass's way to uint8 through int64. A stand-in is a whole number, so it needs no guard."""
    detour = editor.producer(g, cast.operands[0], "Cast")
    path = [*detour.operands, *cast.operands, *cast.results] if detour else []
    is_guarded = [g.get_type(name) for name in path] == [FLOAT32, INT64, np.uint8]
    return g.op.Cast(path[0], to=np.uint8) if is_guarded else None


def _widen_weight(g: GraphBuilder, node: Node) -> str | None:
    """Stores a weight in its final dtype. To stay small, the file would hold it in a small integer and cast it."""
    if node.kind != "Cast" or not is_small_integer(g.get_type(node.operands[0])):
        return None
    weight = g.get_constant(node.results[0])
    return None if weight is None else g.make_initializer(g.unique_name(node.operands[0]), weight)


class _StandIns:
    """Replaces small integers. Each is left as a Cast of its stand-in, which goes unless something still needs it."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}

    def rule(self, g: GraphBuilder, node: Node) -> list[str] | None:
        small = {name for name in (*node.operands, *node.results) if name and is_small_integer(g.get_type(name))}
        if not small or editor.fact(g, node.results[0]).is_constant:
            return None
        if node.kind == "Cast":
            return [self._cast(g, node)]
        if not _only_selects(node) and node.kind not in _ARITHMETIC:
            return None
        wide = INT32 if node.kind in _ARITHMETIC else FLOAT32
        operands = [g.op.Cast(self._read(g, x), to=wide) if x in small else x for x in node.operands]
        results = editor.repeat_node(g, node, operands)
        if node.kind in _ARITHMETIC:
            results = [_wrapped(Term(g, results[0]), g.get_type(node.results[0]))]
        pairs = zip(results, node.results, strict=True)
        return [self._write(g, new, g.get_type(old)) if old in small else new for new, old in pairs]

    def _cast(self, g: GraphBuilder, cast: Node) -> str:
        source, dtype = g.get_type(cast.operands[0]), g.get_type(cast.results[0])
        x = Term(g, self._read(g, cast.operands[0]) if is_small_integer(source) else cast.operands[0])
        if not is_small_integer(dtype):
            return x.cast(dtype).name
        if source == BOOL or np.can_cast(source, dtype):
            return self._write(g, x.float32().name, dtype)
        return self._write(g, _wrapped(x.cast(INT32) if is_float(x.dtype) else x, dtype), dtype)

    def _read(self, g: GraphBuilder, name: str) -> str:
        return self._stand_ins.get(name) or g.op.Cast(name, to=FLOAT32)

    def _write(self, g: GraphBuilder, stand_in: str, dtype: DType) -> str:
        name = g.op.Cast(stand_in, to=dtype)
        self._stand_ins[name] = stand_in
        return name


def _wrapped(x: Term, dtype: DType) -> str:
    """Returns, as a float32, the value that the integer `x` wraps around to in `dtype`."""
    bounds = np.iinfo(dtype)
    return ((x - bounds.min) % 2**bounds.bits + bounds.min).float32().name


def _only_selects(node: Node) -> bool:
    if node.kind in ("ScatterElements", "ScatterND"):
        return node.settings.get("reduction", "none") in ("none", "max", "min")
    return node.settings.get("mode", "nearest") == "nearest" if node.kind == "Resize" else node.kind in _SELECTING


def _bridge_node(g: GraphBuilder, node: Node) -> list[str] | None:
    if node.kind not in OPERATORS or node.bodies or data_of(node) not in node.operands:
        return None
    dtype, allowed = g.get_type(data_of(node)), OPERATORS[node.kind]
    if dtype_name(dtype) in allowed:
        return None
    if dtype == BOOL and _only_selects(node):
        wide = INT32 if "int32" in allowed else FLOAT32
    elif (is_float(dtype) and dtype.itemsize == 2) or (is_integer(dtype) and node.kind == "NonZero"):
        wide = FLOAT32
    else:
        return None
    operands = [g.op.Cast(x, to=wide) if x and g.get_type(x) == dtype else x for x in node.operands]
    pairs = zip(editor.repeat_node(g, node, operands), node.results, strict=True)
    return [g.op.Cast(new, to=g.get_type(old)) for new, old in pairs]
