"""The `upsampling` pass.

    repeat(repeat(x, 2, height), 3, width)    becomes   Resize(x, scales=[1, 2, 3, 1], mode="nearest")

for float32, where a repeat is Reshape(Tile(Unsqueeze(x))). One axis alone stays: it may be so long that Resize, which
computes places in float32, would miss some.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, constant_axes, private_producer


def fuse_upsampling(g: GraphBuilder) -> None:
    #: For each Resize that was written, its input and its scales, which a third repeat adds to.
    written: dict[str, tuple[str, np.ndarray]] = {}

    def rule(g: GraphBuilder, node: Node) -> str | None:
        with suppress(NoMatch):
            middle, second = _repeat(g, node)
            x, first = written.get(middle) or _repeat(g, private_producer(g, middle, "Reshape"))
            if (scales := first * second)[0] == 1 and np.count_nonzero(scales > 1) > 1:
                settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                y = g.op.Resize(x, None, scales, mode="nearest", **settings)
                written[y] = x, scales
                return y
        return None

    editor.sweep(g, rule)


def _repeat(g: GraphBuilder, join: Node | None) -> tuple[str, np.ndarray]:
    """What is repeated, and how often along each axis."""
    tile = private_producer(g, join.operands[0], "Tile") if join and join.kind == "Reshape" else None
    spread = private_producer(g, tile.operands[0], "Unsqueeze") if tile else None
    if join is None or tile is None or spread is None:
        raise NoMatch
    x, counts, (new, *others) = (
        editor.fact(g, spread.operands[0]),
        g.get_constant(tile.operands[1]),
        constant_axes(g, spread),
    )
    if x.dtype != FLOAT32 or x.shape is None or counts is None or others or not new or counts[new] < 1:
        raise NoMatch
    scales = np.ones(len(x.shape), FLOAT32)
    scales[new - 1] = counts[new]
    wanted = tuple(editor.symbols(g).product([size, int(n)]) for size, n in zip(x.shape, scales, strict=True))
    if (np.delete(counts, new) != 1).any() or g.get_shape(join.results[0]) != wanted:
        raise NoMatch
    return x.name, scales
