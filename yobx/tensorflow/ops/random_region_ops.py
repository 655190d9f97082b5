"""Ops that choose regions of an image at random: distorted crops, and the windows of fractional pooling."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.builder.lowering import seeded
from yobx.builder.lowering.checks import require
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.philox import Philox, to_words
from yobx.builder.lowering.segments import splits_of
from yobx.builder.lowering.terms import Term, arange, call, concat, maximum, minimum, stack, vector, where
from yobx.tensorflow.ops.common import Op, formula
from yobx.tensorflow.ops.random_ops import draws_for
from yobx.tensorflow.ops.stateless_random_ops import seeded_formula
from yobx.tensorflow.registry import RANDOM

_CROPS = ("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2")
_POOLS = ("FractionalAvgPool", "FractionalMaxPool")
RANDOM.update(_CROPS, _POOLS)
#: A draw below a bound skips the words that would bias it. That is one in a million for the sizes of images.
_MOST_SKIPPED_WORDS = 16


def _new_stream(op: Op, like: Term) -> Philox:
    """A stream that differs in each run."""
    words = to_words(draws_for(op, like).bits(like.constant([3], np.int64)))
    return Philox(words[:2], words[2:])


@formula(*_CROPS)
def convert_random_crop(op: Op, size: Term, boxes: Term, covered: Term | None = None) -> list[Term]:
    covered = boxes.constant(op.get_attr("min_object_covered")) if covered is None else covered
    return _distorted_crop(op, _new_stream(op, size), size, boxes, covered)


@seeded_formula("StatelessSampleDistortedBoundingBox")
def _distorted_crop(op: Op, stream: Philox, size: Term, boxes: Term, covered: Term) -> list[Term]:
    """The first attempt that covers enough of one box counts. If none does, the crop is the whole image."""
    extent, attempts = size[:2].int64(), op.get_attr("max_attempts")
    objects = (_boxes_or_image(op, boxes) * extent.float32()).int64()
    areas = (objects[:, 1] - objects[:, 0]).prod(1).float32()
    words = stream.words(extent.constant(4 * attempts + 2 * _MOST_SKIPPED_WORDS)).int64()

    def attempt(i: Term, is_found: Term, position: Term, start: Term, sides: Term) -> list[Term]:
        sides, fits, position = _crop_sides(op, words, position, extent)
        top, position = _draw_below(words, position, extent[0] - sides[0], fits & (sides[0] < extent[0]))
        left, position = _draw_below(words, position, extent[1] - sides[1], fits & (sides[1] < extent[1]))
        start = stack([top, left])
        shared = maximum(minimum(start + sides, objects[:, 1]) - maximum(start, objects[:, 0]), 0).prod(1)
        return [fits & ((areas >= 1) & (shared.float32() / areas >= covered)).any(), position, start, sides]

    first = [extent.constant(False, np.bool_), extent.constant(0), extent.zeros(2), extent]
    is_found, _, start, sides = loop(attempts, first, attempt, as_long_as=lambda is_found, *rest: ~is_found)
    start, sides = where(is_found, start, 0), where(is_found, sides, extent)
    corners = stack([start, start + sides]).float32() / extent.float32()
    return [vector(start, 0), vector(sides, -1), corners.reshape(1, 1, 4)]


def _boxes_or_image(op: Op, boxes: Term) -> Term:
    """The two corners of each box, as shares of the image's sides."""
    count = boxes.count / 4
    corners = boxes.reshape(count, 2, 2)
    if op.get_attr("use_image_if_no_bounding_boxes"):
        return concat([corners, [[[0.0, 0.0], [1.0, 1.0]]]])[: maximum(count, 1)]
    return call(require, corners, count > 0, "without use_image_if_no_bounding_boxes there must be a bounding box")


def _crop_sides(op: Op, words: Term, position: Term, extent: Term) -> tuple[Term, Term, Term]:
    """Draws a height and a width. Also gives whether they meet the limits, and the position of the next word.

    Each step rounds as TensorFlow's kernel does, mostly to float32, since a last bit can decide a pixel.
    """
    height, width = extent[0].float32(), extent[1].float32()
    narrowest, widest = np.array(op.get_attr("aspect_ratio_range"), np.float32)
    least, most = (width * share * height for share in op.get_attr("area_range"))
    ratio = seeded.as_uniform(words.take(position), FLOAT32) * (widest - narrowest) + narrowest

    def width_for(tall: Term) -> Term:
        return (tall * ratio).round()

    widest_fit = ((width.float64() + 0.5 - float(np.float32(1e-7))) / ratio.float64()).floor().float32()
    widest_fit = where(width_for(widest_fit) > width, widest_fit - 1, widest_fit)
    tallest = (most / ratio).sqrt().round()
    tallest = minimum(where(width_for(tallest) > width, widest_fit, tallest), height)
    tall = minimum((least / ratio).sqrt().round(), tallest)
    is_possible = (least <= most) & (height > 0) & (width > 0)
    extra, position = _draw_below(words, position + 1, (tallest - tall).int64() + 1, is_possible & (tall < tallest))
    tall = tall + extra.float32()
    tall = where(tall * width_for(tall) < least, tall + 1, tall)
    tall = where(tall * width_for(tall) > most, tall - 1, tall)
    sides, area = stack([tall, width_for(tall)]).int64(), tall * width_for(tall)
    return sides, (area >= least) & (area <= most) & ~((sides > extent) | (sides < 1)).any(), position


def _draw_below(words: Term, position: Term, bound: Term, is_wanted: Term) -> tuple[Term, Term]:
    """An integer from 0 and below `bound`, or 0 unless it is wanted. Also gives the position of the next word."""
    bound = where(is_wanted, bound, 1)
    ahead = words[position : position + _MOST_SKIPPED_WORDS]
    skipped = (ahead >= bound.constant(2**32) % bound).cast(np.int32).argmax(0)
    return ahead.take(skipped) % bound, where(is_wanted, position + skipped + 1, position)


@formula(*_POOLS)
def convert_fractional_pool(op: Op, x: Term) -> list[Term]:
    sequences, is_max, stream = [], op.type == "FractionalMaxPool", _pooling_stream(op, x)
    x = x if is_max else x.float64()
    for axis in (1, 2):
        size = x.size(axis)
        count = (size.float32() / op.get_attr("pooling_ratio")[axis]).floor().int64()
        edges, stream = _fractional_edges(op, stream, size, count)
        last = minimum(edges[1:] - int(not op.get_attr("overlapping")), size - 1)[:, None]
        places = edges[:-1, None] + arange(size / count + 2)
        values = x.take(minimum(places, last), axis)
        is_inside = (places <= last).cast(x.dtype)[(..., *[None] * (3 - axis))]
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
    """Where the `count` windows along one axis begin and the last one ends, and the rest of the stream."""
    if not op.get_attr("pseudo_random"):
        is_wider = seeded.permutation(stream, count) < size % count
        return splits_of(size / count + is_wider.int64()), stream.skipped((count + 3) / 4)
    alpha, whole, one = size.float64() / count.float64(), (size / count).float64(), size.constant(1)
    most = minimum((whole + 2) / alpha - 1, (size.float64() + 1 - whole) / alpha - (count - 1).float64())
    inner = (alpha * (arange(count)[1:].float64() + most * seeded.uniform(stream, one, FLOAT64))).ceil() - 1
    return vector(0, inner, size), stream.skipped(one)
