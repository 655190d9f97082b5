"""The `upsampling` pass replaces repeats along several axes with one Resize, which copies the image only once.

    repeat(repeat(x, 2, height), 3, width)    becomes   Resize(x, scales=[1, 2, 3, 1], mode="nearest")

A repeat is Reshape(Tile(Unsqueeze(x))), or the same with an Expand, and x must be float32 or float16. A repeat along a
single axis stays as it is. That axis may be so long that Resize, which computes positions in float32, would pick wrong
elements.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, constant_axes, single_use_producer
from yobx.passes.fusion.floats import has_fused_dtype


def fuse_upsampling(g: GraphBuilder) -> None:
    #: The input and the scales of each Resize that this pass added, so that a third repeat can merge with it.
    written: dict[str, tuple[str, np.ndarray]] = {}

    def rule(g: GraphBuilder, node: Node) -> str | None:
        with suppress(NoMatch):
            middle, second = _match_repeat(g, node)
            x, first = written.get(middle) or _match_repeat(g, single_use_producer(g, middle, "Reshape"))
            scales = first * second
            if scales[0] == 1 and np.count_nonzero(scales > 1) > 1:
                settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                y = g.op.Resize(x, None, scales, mode="nearest", **settings)
                written[y] = x, scales
                return y
        return None

    editor.sweep(g, rule)


def _match_repeat(g: GraphBuilder, join: Node | None) -> tuple[str, np.ndarray]:
    """Matches the repeat that ends in the Reshape `join`, and returns its input and its scale along each axis."""
    tile = single_use_producer(g, join.operands[0], "Tile", "Expand") if join and join.kind == "Reshape" else None
    unsqueeze = single_use_producer(g, tile.operands[0], "Unsqueeze") if tile else None
    if join is None or tile is None or unsqueeze is None:
        raise NoMatch
    x = editor.fact(g, unsqueeze.operands[0])
    counts = _copy_counts(g, tile)
    new_axis, *other_axes = constant_axes(g, unsqueeze)
    if not has_fused_dtype(g, x.name) or x.shape is None or counts is None:
        raise NoMatch
    if other_axes or new_axis == 0 or counts[new_axis] < 1:
        raise NoMatch
    scales = np.ones(len(x.shape), FLOAT32)
    scales[new_axis - 1] = counts[new_axis]
    wanted = tuple(editor.symbols(g).product([size, int(n)]) for size, n in zip(x.shape, scales, strict=True))
    if (np.delete(counts, new_axis) != 1).any() or g.get_shape(join.results[0]) != wanted:
        raise NoMatch
    return x.name, scales


def _copy_counts(g: GraphBuilder, node: Node) -> np.ndarray | None:
    """Returns how many copies a Tile or an Expand makes along each axis, if those numbers are constant."""
    if node.kind == "Tile":
        return g.get_constant(node.operands[1])
    before, after = g.get_shape(node.operands[0]), g.get_shape(node.results[0])
    if before is None or after is None or len(before) != len(after):
        return None
    counts = [1 if old == new else new for old, new in zip(before, after, strict=True)]
    is_unsure = any(old not in (1, new) for old, new in zip(before, after, strict=True))
    return None if is_unsure or not all(isinstance(n, int) for n in counts) else np.array(counts)
