"""The `casts` pass removes Casts that change no value, such as those around TensorFlow's int32 arithmetic on sizes.

x -> Cast(wider) -> Cast(T)                     becomes   x -> Cast(T)
Shape -> Cast(int32) -> Gather -> Cast(int64)   becomes   Shape -> Gather
flags -> Cast(float) -> Equal(0) -> Not         becomes   flags

It also removes the Casts around a float16 node that was widened needlessly, as `narrowing` describes.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, FLOAT16, FLOAT32, INT64, DType, is_float, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import number, uniform_value
from yobx.passes.cleanup.narrowing import is_cast, narrow_islands


def cancel_casts(g: GraphBuilder) -> None:
    #: Maps each narrower integer value that was computed from sizes to the same value computed in int64.
    widened: dict[str, str] = {}

    def in_int64(g: GraphBuilder, name: str) -> str | None:
        """Returns `name` as int64, or None if that would take a Cast at run time."""
        fact = editor.fact(g, name)
        if fact.dtype == INT64:
            return name
        return g.op.Cast(name, to=INT64) if fact.array is not None else widened.get(name)

    def rule(g: GraphBuilder, node: Node) -> str | None:
        result = editor.fact(g, node.results[0])
        if result.symbolic is not None:
            operands = [in_int64(g, name) if name else "" for name in node.operands]
            if node.kind == "Cast" and operands[0] is not None:
                if result.dtype == INT64:
                    return operands[0]
                widened[result.name] = operands[0]
            elif result.dtype != INT64 and None not in operands:
                (widened[result.name],) = editor.repeat_node(g, node, operands)
        if node.kind in ("Equal", "Not"):
            return _flag_behind(g, node)
        return (skip_exact_cast(g, node) or _widen_fill(g, node)) if node.kind == "Cast" else None

    editor.sweep(g, rule)
    narrow_islands(g)


def skip_exact_cast(g: GraphBuilder, node: Node) -> str | None:
    """Rewrites the Cast `node` to bypass a lossless Cast before it. Returns None if it cannot."""
    first = editor.producer(g, node.operands[0], "Cast")
    if first is None:
        return None
    source, middle, target = (editor.fact(g, n).dtype for n in (first.operands[0], *first.results, *node.results))
    if source is None or middle is None or target is None or not _holds_every_value(middle, source):
        return None
    # Out of the target's range, a float and an integer cast to different integers. As strings, 1 and 1.0 differ too.
    if target != source and (target.kind == "O" or is_float(middle) != is_float(source)):
        return None
    return g.op.Cast(first.operands[0], to=target)


def _flag_behind(g: GraphBuilder, node: Node) -> str | None:
    """Flax keeps a mask as floats, and compares it with 0 to get the booleans back."""
    if node.kind == "Not":
        earlier = editor.producer(g, node.operands[0], "Not")
        return None if earlier is None else earlier.operands[0]
    cast, zero = editor.producer(g, node.operands[0], "Cast"), node.operands[1]
    if cast is None or editor.fact(g, cast.operands[0]).dtype != BOOL or g.get_rank(zero) != 0:
        return None
    return g.op.Not(cast.operands[0]) if number(g, zero) == 0 else None


def _widen_fill(g: GraphBuilder, cast: Node) -> str | None:
    """Casts the scalar of a filled float16 tensor in place of the tensor, so that later passes still see the fill."""
    fill = uniform_value(g, cast.operands[0]) if is_cast(g, cast, FLOAT16, FLOAT32) else None
    last = editor.producer(g, cast.operands[0])
    if fill is None or last is None:
        return None
    wide = g.op.Cast(fill, to=FLOAT32)
    for node in filter(None, (editor.producer(g, last.operands[0], "Expand"), last)):
        (wide,) = editor.repeat_node(g, node, [wide, *node.operands[1:]])
    return wide


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if narrow == BOOL:
        return is_float(wide) or is_integer(wide)
    if is_float(narrow):
        return is_float(wide) and wide.itemsize >= max(narrow.itemsize, FLOAT32.itemsize)
    if is_integer(narrow) and is_float(wide):
        return wide.kind == "f" and wide.itemsize > narrow.itemsize
    return is_integer(narrow) and is_integer(wide) and bool(np.can_cast(narrow, wide))
