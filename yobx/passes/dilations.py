"""The `dilations` pass.

    Slice(batch_to_space(Conv(space_to_batch(Pad(x)))))    becomes   Conv(Pad(x), dilations=blocks)

Each of the two moves is a Reshape, a Transpose and a Reshape. The Slice goes where it only crops what the Pad added to
make a size divisible.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes
from yobx.passes.axis_maps import AxisMap
from yobx.passes.matching import NoMatch, Plan, private_producer, sole_reader, sweep_ahead


def dilate_convolutions(g: GraphBuilder) -> None:
    sweep_ahead(g, _plan)


class _Move(NamedTuple):
    """A Transpose, with the values before the Reshape that feeds it and after the one that reads it."""

    source: str
    before: Sizes
    split: Sizes
    perm: tuple[int, ...]
    after: Sizes


def _move_behind(g: GraphBuilder, join: Node | None) -> _Move:
    transpose = private_producer(g, join.operands[0], "Transpose") if join else None
    split = private_producer(g, transpose.operands[0], "Reshape") if transpose else None
    if join is None or transpose is None or split is None:
        raise NoMatch
    before, middle, after = (editor.fact(g, x).shape for x in (split.operands[0], *split.results, *join.results))
    if before is None or middle is None or after is None:
        raise NoMatch
    return _Move(split.operands[0], before, middle, transpose.settings.get("perm", ()), after)


def _plan(g: GraphBuilder, join: Node) -> Plan | None:
    if join.kind != "Reshape":
        return None
    outward = _move_behind(g, join)
    conv = private_producer(g, (way_out := AxisMap(g, outward.source)).source, "Conv")
    if conv is None or not _is_plain(conv):
        return None
    inward = _move_behind(g, private_producer(g, (way_in := AxisMap(g, conv.operands[0])).source, "Reshape"))
    blocks = _blocks(g, inward, outward)
    dilations = [1 if axis is None else blocks[axis] for axis in way_in.axes]
    is_restored = [None if axis is None else way_in.axes[axis] for axis in way_out.axes] == list(range(len(blocks)))
    if not is_restored or way_in.axes[0] != 0 or dilations[1] != 1:
        return None

    def write(x: str) -> str:
        operands = [way_in.replay(x), *conv.operands[1:]]
        return way_out.replay(editor.repeat_node(g, conv, operands, dilations=dilations[2:])[0])

    if (crop := sole_reader(join, "Slice")) is not None:
        with suppress(NoMatch):
            x, pads = _without_cropped_padding(g, inward.source, crop, [b > 1 for b in blocks])
            return crop, lambda: write(g.op.Pad(x, pads))
        if not all(editor.fact(g, name).is_constant for name in crop.operands[1:]):
            return None  # Its bounds would keep the old convolution alive, for its sizes.
    return join, lambda: write(inward.source)


def _is_plain(conv: Node) -> bool:
    steps = {*conv.settings.get("strides", ()), *conv.settings.get("dilations", ())}
    return steps <= {1} and not any(conv.settings.get("pads", ())) and "auto_pad" not in conv.settings


def _blocks(g: GraphBuilder, inward: _Move, outward: _Move) -> list[int]:
    """The block size along each axis, if the first move is space to batch and the second undoes it."""
    symbols, rank = editor.symbols(g), len(inward.before)
    count = len(inward.split) - rank
    blocks = [size for size in inward.split[2 : 2 * count + 1 : 2] if isinstance(size, int) and size]
    if not 0 < count == len(blocks) < rank or len(outward.before) != rank:
        raise NoMatch
    batch, *sizes = inward.before
    outer = [symbols.floor_quotient(size, block) for size, block in zip(sizes, blocks, strict=False)]
    split = (batch, *(n for pair in zip(outer, blocks, strict=True) for n in pair), *sizes[count:])
    rest, results = range(2 * count + 1, rank + count), outward.before[1:]
    gathered = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *rest)
    woven = (count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *rest)
    joined = (batch, *(symbols.product(pair) for pair in zip(results, blocks, strict=False)), *results[count:])
    if inward[2:] != (split, gathered, (symbols.product([batch, *blocks]), *outer, *sizes[count:])):
        raise NoMatch
    if outward[2:] != ((*blocks, batch, *results), woven, joined):
        raise NoMatch
    return [1, *blocks, *[1] * (rank - count - 1)]


def _without_cropped_padding(g: GraphBuilder, padded: str, crop: Node, is_dilated: list[bool]) -> tuple[str, list[int]]:
    """Cropping the result is cropping the input, so what is left of the padding may be fixed."""
    symbols, pad, rank = editor.symbols(g), editor.producer(g, padded, "Pad"), len(is_dilated)
    if pad is None or len(pad.operands) > 2 or pad.settings or len(crop.operands) != 4:
        raise NoMatch
    pads, starts, ends, axes = (editor.fact(g, name).elements() for name in (pad.operands[1], *crop.operands[1:]))
    if pads is None or starts is None or ends is None or axes is None:
        raise NoMatch
    left, sizes = list(pads), editor.fact(g, crop.operands[0]).shape or ()
    for axis, start, end in zip(map(int, axes), starts, ends, strict=True):
        cropped = symbols.difference(sizes[axis], end)
        if not (symbols.is_size(start) and symbols.is_size(cropped)) or ((start or cropped) and not is_dilated[axis]):
            raise NoMatch
        for place, amount in ((axis % rank, start), (axis % rank + rank, cropped)):
            left[place] = symbols.difference(left[place], amount)
    fixed = [amount for amount in left if isinstance(amount, int) and amount >= 0]
    if len(fixed) < len(left):
        raise NoMatch
    return pad.operands[0], fixed
