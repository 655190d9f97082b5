"""Ops that choose regions of an image at random: distorted crops, and the windows of fractional pooling."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.lowering import seeded_draws
from yobx.lowering.checks import require
from yobx.lowering.iteration import loop
from yobx.lowering.philox import Philox, to_words
from yobx.lowering.segments import splits_of
from yobx.lowering.terms import Term, arange, call, concat, maximum, minimum, stack, vector, where
from yobx.tensorflow.ops.common import Op, formula
from yobx.tensorflow.ops.random_ops import draws_for
from yobx.tensorflow.ops.stateless_random_ops import seeded_formula
from yobx.tensorflow.registry import RANDOM

_CROPS = ("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2")
_POOLS = ("FractionalAvgPool", "FractionalMaxPool")
RANDOM.update(_CROPS, _POOLS)
#: Drawing an integer below a bound skips the random words that would bias it. For a bound of the size of an image,
#: about one word in a million is skipped.
_MOST_SKIPPED_WORDS = 16


def _new_stream(op: Op, like: Term) -> Philox:
    """Returns a Philox stream whose key and counter are drawn anew in each run."""
    words = to_words(draws_for(op, like).bits(like.constant([3], np.int64)))
    return Philox(words[:2], words[2:])


@formula(*_CROPS)
def convert_random_crop(op: Op, size: Term, boxes: Term, min_covered: Term | None = None) -> list[Term]:
    min_covered = boxes.constant(op.get_attr("min_object_covered")) if min_covered is None else min_covered
    return _distorted_crop(op, _new_stream(op, size), size, boxes, min_covered)


@seeded_formula("StatelessSampleDistortedBoundingBox")
def _distorted_crop(op: Op, stream: Philox, size: Term, boxes: Term, min_covered: Term) -> list[Term]:
    """Draws crops until one covers enough of a box. If no attempt does, the crop is the whole image."""
    extent, attempts = size[:2].int64(), op.get_attr("max_attempts")
    objects = (_boxes_or_image(op, boxes) * extent.float32()).int64()
    areas = (objects[:, 1] - objects[:, 0]).prod(1).float32()
    words = stream.words(extent.constant(4 * attempts + 2 * _MOST_SKIPPED_WORDS)).int64()

    def attempt(i: Term, is_found: Term, position: Term, start: Term, sides: Term) -> list[Term]:
        sides, fits, position = _crop_sides(op, words, position, extent)
        top, position = _draw_below(words, position, extent[0] - sides[0], fits & (sides[0] < extent[0]))
        left, position = _draw_below(words, position, extent[1] - sides[1], fits & (sides[1] < extent[1]))
        start = stack([top, left])
        overlaps = maximum(minimum(start + sides, objects[:, 1]) - maximum(start, objects[:, 0]), 0).prod(1)
        return [fits & ((areas >= 1) & (overlaps.float32() / areas >= min_covered)).any(), position, start, sides]

    initial = [extent.constant(False, np.bool_), extent.constant(0), extent.zeros(2), extent]
    is_found, _, start, sides = loop(attempts, initial, attempt, as_long_as=lambda is_found, *rest: ~is_found)
    start, sides = where(is_found, start, 0), where(is_found, sides, extent)
    corners = stack([start, start + sides]).float32() / extent.float32()
    return [vector(start, 0), vector(sides, -1), corners.reshape(1, 1, 4)]


def _boxes_or_image(op: Op, boxes: Term) -> Term:
    """Returns the two corners of each box, as fractions of the image's sides.

    If there are no boxes and the op allows that, the whole image is the only box.
    """
    count = boxes.count / 4
    corners = boxes.reshape(count, 2, 2)
    if op.get_attr("use_image_if_no_bounding_boxes"):
        return concat([corners, [[[0.0, 0.0], [1.0, 1.0]]]])[: maximum(count, 1)]
    return call(require, corners, count > 0, "without use_image_if_no_bounding_boxes there must be a bounding box")


def _crop_sides(op: Op, words: Term, position: Term, extent: Term) -> tuple[Term, Term, Term]:
    """Draws a crop's height and width. Returns them, whether they meet the limits, and the position of the next word.

    Each step rounds as TensorFlow's kernel does, mostly to float32, since a last bit can decide a pixel.
    """
    height, width = extent[0].float32(), extent[1].float32()
    min_ratio, max_ratio = np.array(op.get_attr("aspect_ratio_range"), np.float32)
    min_area, max_area = (width * share * height for share in op.get_attr("area_range"))
    ratio = seeded_draws.as_uniform(words.take(position), FLOAT32) * (max_ratio - min_ratio) + min_ratio

    def width_for(crop_height: Term) -> Term:
        return (crop_height * ratio).round()

    height_at_full_width = ((width.float64() + 0.5 - float(np.float32(1e-7))) / ratio.float64()).floor().float32()
    height_at_full_width = where(
        width_for(height_at_full_width) > width, height_at_full_width - 1, height_at_full_width
    )
    max_height = (max_area / ratio).sqrt().round()
    max_height = minimum(where(width_for(max_height) > width, height_at_full_width, max_height), height)
    crop_height = minimum((min_area / ratio).sqrt().round(), max_height)
    is_possible = (min_area <= max_area) & (height > 0) & (width > 0)
    position = position + 1
    choices = (max_height - crop_height).int64() + 1
    extra, position = _draw_below(words, position, choices, is_possible & (crop_height < max_height))
    crop_height = crop_height + extra.float32()
    crop_height = where(crop_height * width_for(crop_height) < min_area, crop_height + 1, crop_height)
    crop_height = where(crop_height * width_for(crop_height) > max_area, crop_height - 1, crop_height)
    sides = stack([crop_height, width_for(crop_height)]).int64()
    area = crop_height * width_for(crop_height)
    return sides, (area >= min_area) & (area <= max_area) & ~((sides > extent) | (sides < 1)).any(), position


def _draw_below(words: Term, position: Term, bound: Term, is_wanted: Term) -> tuple[Term, Term]:
    """Draws an integer in [0, `bound`) from the words at `position`. Returns it and the position of the next word.

    If `is_wanted` is false, the integer is 0 and no word is used up.
    """
    bound = where(is_wanted, bound, 1)
    ahead = words[position : position + _MOST_SKIPPED_WORDS]
    skipped = (ahead >= bound.constant(2**32) % bound).cast(np.int32).argmax(0)
    return ahead.take(skipped) % bound, where(is_wanted, position + skipped + 1, position)


@formula(*_POOLS)
def convert_fractional_pool(op: Op, x: Term) -> list[Term]:
    sequences = []
    is_max = op.type == "FractionalMaxPool"
    stream = _pooling_stream(op, x)
    x = x if is_max else x.float64()
    for axis in (1, 2):
        size = x.size(axis)
        count = (size.float32() / op.get_attr("pooling_ratio")[axis]).floor().int64()
        edges, stream = _fractional_edges(op, stream, size, count)
        last = minimum(edges[1:] - int(not op.get_attr("overlapping")), size - 1)[:, None]
        indices = edges[:-1, None] + arange(size / count + 2)
        values = x.take(minimum(indices, last), axis)
        is_inside = (indices <= last).cast(x.dtype).with_trailing_axes(3 - axis)
        x = values.max(axis + 1) if is_max else (values * is_inside).sum(axis + 1) / is_inside.sum(1)
        sequences.append(edges)
    return [x, *sequences]


def _pooling_stream(op: Op, x: Term) -> Philox:
    if not op.get_attr("deterministic"):
        return _new_stream(op, x)
    key, high_counter = op.get_attr("seed"), op.get_attr("seed2")
    if not key and not high_counter:
        raise ConversionError("with deterministic=True it needs a seed, or TensorFlow picks another in each process")
    return Philox(to_words(x.constant([key], np.int64)), to_words(x.constant([0, high_counter], np.int64)))


def _fractional_edges(op: Op, stream: Philox, size: Term, count: Term) -> tuple[Term, Philox]:
    """Returns the `count` + 1 boundaries of the pooling windows along one axis, and the rest of the stream."""
    if not op.get_attr("pseudo_random"):
        is_wider = seeded_draws.permutation(stream, count) < size % count
        return splits_of(size / count + is_wider.int64()), stream.skipped((count + 3) / 4)
    alpha = size.float64() / count.float64()
    whole = (size / count).float64()
    one = size.constant(1)
    max_shift = minimum((whole + 2) / alpha - 1, (size.float64() + 1 - whole) / alpha - (count - 1).float64())
    inner = (alpha * (arange(count)[1:].float64() + max_shift * seeded_draws.uniform(stream, one, FLOAT64))).ceil() - 1
    return vector(0, inner, size), stream.skipped(one)
