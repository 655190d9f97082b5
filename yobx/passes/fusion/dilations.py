"""The `dilations` pass restores a dilated convolution that TensorFlow wrote as a plain one, to save moving the data.

    Slice(batch_to_space(Conv(space_to_batch(Pad(x)))))    becomes   Conv(Pad(x), dilations=blocks)

Both space_to_batch and batch_to_space are a Reshape, a Transpose and a Reshape. The Slice is removed if it only crops
what the Pad added to make a size divisible by its block.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes
from yobx.passes.analysis.axis_maps import AxisMap
from yobx.passes.analysis.patterns import NoMatch, Plan, single_use_producer, sole_data_consumer, sweep_ahead


def dilate_convolutions(g: GraphBuilder) -> None:
    sweep_ahead(g, _plan)


class _Shuffle(NamedTuple):
    """A Reshape, a Transpose and a Reshape, which together may be a space_to_batch or a batch_to_space."""

    source: str
    #: The shape of `source`.
    before: Sizes
    #: The shape after the first Reshape.
    split: Sizes
    perm: tuple[int, ...]
    #: The shape after the second Reshape.
    after: Sizes


def _match_shuffle(g: GraphBuilder, join: Node | None) -> _Shuffle:
    """Matches the shuffle whose second Reshape is `join`."""
    transpose = single_use_producer(g, join.operands[0], "Transpose") if join else None
    split = single_use_producer(g, transpose.operands[0], "Reshape") if transpose else None
    if join is None or transpose is None or split is None:
        raise NoMatch
    before, middle, after = (editor.fact(g, x).shape for x in (split.operands[0], *split.results, *join.results))
    if before is None or middle is None or after is None:
        raise NoMatch
    return _Shuffle(split.operands[0], before, middle, transpose.settings.get("perm", ()), after)


def _plan(g: GraphBuilder, join: Node) -> Plan | None:
    """Matches the pattern backwards from `join`, the last Reshape of batch_to_space."""
    if join.kind != "Reshape":
        return None
    to_space = _match_shuffle(g, join)
    after_conv = AxisMap(g, to_space.source, through_quantization=True)
    conv = single_use_producer(g, after_conv.source, "Conv")
    if conv is None or not _is_plain(conv):
        return None
    before_conv = AxisMap(g, conv.operands[0], through_quantization=True)
    to_batch = _match_shuffle(g, single_use_producer(g, before_conv.source, "Reshape"))
    blocks = _block_sizes(g, to_batch, to_space)
    dilations = [1 if axis is None else blocks[axis] for axis in before_conv.axes]
    round_trip = [None if axis is None else before_conv.axes[axis] for axis in after_conv.axes]
    if round_trip != list(range(len(blocks))) or before_conv.axes[0] != 0 or dilations[1] != 1:
        return None

    def write(x: str) -> str:
        operands = [before_conv.replay(x), *conv.operands[1:]]
        return after_conv.replay(editor.repeat_node(g, conv, operands, dilations=dilations[2:])[0])

    if (crop := sole_data_consumer(join, "Slice")) is not None:
        with suppress(NoMatch):
            x, pads = _without_cropped_padding(g, to_batch.source, crop, [block > 1 for block in blocks])
            return crop, lambda: write(g.op.Pad(x, pads))
        if not all(editor.fact(g, name).is_constant for name in crop.operands[1:]):
            return None  # The Slice's bounds read the old convolution's sizes, which would keep that convolution alive.
    return join, lambda: write(to_batch.source)


def _is_plain(conv: Node) -> bool:
    """Whether the Conv has no strides, dilations or padding."""
    steps = {*conv.settings.get("strides", ()), *conv.settings.get("dilations", ())}
    return steps <= {1} and not any(conv.settings.get("pads", ())) and "auto_pad" not in conv.settings


def _block_sizes(g: GraphBuilder, to_batch: _Shuffle, to_space: _Shuffle) -> list[int]:
    """Returns the block size along each axis, if the shuffles are a space_to_batch and its batch_to_space.

    With one spatial axis and a block size of b, the shapes must be:

        to_batch   (n, h, c)       ->  (n, h / b, b, c)  ->  (b, n, h / b, c)  ->  (b * n, h / b, c)
        to_space   (b * n, k, d)   ->  (b, n, k, d)      ->  (n, k, b, d)      ->  (n, k * b, d)
    """
    symbols, rank = editor.symbols(g), len(to_batch.before)
    count = len(to_batch.split) - rank  # The number of spatial axes that are split into blocks.
    blocks = [size for size in to_batch.split[2 : 2 * count + 1 : 2] if isinstance(size, int) and size]
    if not 0 < count == len(blocks) < rank or len(to_space.before) != rank:
        raise NoMatch
    batch, *sizes = to_batch.before
    other_axes = range(2 * count + 1, rank + count)

    quotients = [symbols.floor_quotient(size, block) for size, block in zip(sizes, blocks, strict=False)]
    split = (batch, *(n for pair in zip(quotients, blocks, strict=True) for n in pair), *sizes[count:])
    perm = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *other_axes)
    after = (symbols.product([batch, *blocks]), *quotients, *sizes[count:])
    if (to_batch.split, to_batch.perm, to_batch.after) != (split, perm, after):
        raise NoMatch

    convolved = to_space.before[1:]
    split = (*blocks, batch, *convolved)
    perm = (count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *other_axes)
    after = (batch, *(symbols.product(pair) for pair in zip(convolved, blocks, strict=False)), *convolved[count:])
    if (to_space.split, to_space.perm, to_space.after) != (split, perm, after):
        raise NoMatch
    return [1, *blocks] + [1] * (rank - count - 1)


def _without_cropped_padding(g: GraphBuilder, padded: str, crop: Node, is_dilated: list[bool]) -> tuple[str, list[int]]:
    """Returns the operand of the Pad behind `padded`, and that Pad's amounts less what the Slice `crop` removes.

    Cropping a convolution's result is the same as cropping its input. The amounts that remain must be constants, which
    they can be even if the padding and the cropping are both dynamic.
    """
    symbols, rank = editor.symbols(g), len(is_dilated)
    pad = editor.producer(g, padded, "Pad")
    if pad is None or len(pad.operands) > 2 or pad.settings or len(crop.operands) != 4:
        raise NoMatch
    pads, starts, ends, axes = (editor.fact(g, name).elements() for name in (pad.operands[1], *crop.operands[1:]))
    if pads is None or starts is None or ends is None or axes is None:
        raise NoMatch
    remaining = list(pads)
    sizes = editor.fact(g, crop.operands[0]).shape or ()
    for axis, start, end in zip(map(int, axes), starts, ends, strict=True):
        cropped = symbols.difference(sizes[axis], end)
        if not (symbols.is_size(start) and symbols.is_size(cropped)) or ((start or cropped) and not is_dilated[axis]):
            raise NoMatch
        for index, amount in ((axis % rank, start), (axis % rank + rank, cropped)):
            remaining[index] = symbols.difference(remaining[index], amount)
    constants = [amount for amount in remaining if isinstance(amount, int) and amount >= 0]
    if len(constants) < len(remaining):
        raise NoMatch
    return pad.operands[0], constants
