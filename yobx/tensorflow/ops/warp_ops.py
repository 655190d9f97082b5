"""Ops that sample images at computed positions."""

from __future__ import annotations

from collections.abc import Callable

from yobx._errors import ConversionError
from yobx.lowering.arithmetic import round_half_away, truncate
from yobx.lowering.terms import Term, arange, call, where
from yobx.tensorflow.ops.common import Op, attribute, formula
from yobx.tensorflow.ops.random_ops import draws_for


def _pixel_reader(images: Term, image_indices: Term, fill: Term | None = None) -> Callable[[Term, Term], Term]:
    """Returns a function that reads pixels from the n images at `image_indices`.

    The function takes `y` and `x`: whole numbers as floats, which broadcast to (n, height, width). Outside an image it
    gives `fill`, or an arbitrary pixel if there is no `fill`.
    """
    count, height, width, channels = images.sizes
    pixels, starts = images.reshape(count * height * width, channels), image_indices.int64()[:, None, None] * height

    def read(y: Term, x: Term) -> Term:
        is_inside = (y >= 0) & (y < height.float32()) & (x >= 0) & (x < width.float32())
        found = pixels.take(where(is_inside, (starts + y.int64()) * width + x.int64(), 0))
        return found if fill is None else where(is_inside[..., None], found, fill)

    return read


@formula("CropAndResize")
def convert_crop_and_resize(op: Op, images: Term, boxes: Term, image_indices: Term, size: Term) -> Term:
    def positions(axis: int) -> tuple[Term, Term]:
        """Returns the source coordinates along one axis, and whether each is outside the image."""
        first, last, count = boxes[:, axis, None], boxes[:, axis + 2, None], size[axis].float32()
        end = (images.size(axis + 1) - 1).float32()
        spread = first * end + arange(size[axis]).float32() * ((last - first) * end / (count - 1))
        coordinates = where(count > 1, spread, 0.5 * (first + last) * end)
        coordinates = coordinates[:, :, None] if axis == 0 else coordinates[:, None, :]
        return coordinates, (coordinates < 0) | (coordinates > end)

    y, is_y_outside = positions(0)
    x, is_x_outside = positions(1)
    read = _pixel_reader(images.float32(), image_indices)
    if attribute(op, "method") == "nearest":
        result = read(call(round_half_away, y), call(round_half_away, x))
    else:
        across, down = (x - x.floor())[..., None], (y - y.floor())[..., None]
        corners = [(read(row, x.floor()), read(row, x.ceil())) for row in (y.floor(), y.ceil())]
        top, bottom = (left + (right - left) * across for left, right in corners)
        result = top + (bottom - top) * down
    return where((is_y_outside | is_x_outside)[..., None], op.get_attr("extrapolation_value"), result)


def _apply_fill_mode(x: Term, size: Term, mode: str) -> Term:
    """Maps coordinates outside [0, `size`) into that range, as the fill mode says. CONSTANT leaves them outside."""

    def truncated(ratio: Term) -> Term:
        return call(truncate, ratio)

    if mode == "REFLECT":
        before, after = 2 * size * truncated(-x / (2 * size)) + x, x - 2 * size * truncated(x / (2 * size))
        before = where(before < -size, before + 2 * size, -before - 1)
        x = where(x < 0, before, after >= size, 2 * size - after - 1, after)
    elif mode == "WRAP":
        before, after = x + size * (truncated(-x / (size - 1)) + 1), x - size * truncated(x / (size - 1))
        x = where(size <= 1, 0, x < 0, before, x > size - 1, after, x)
    return x if mode == "CONSTANT" else x.clip(0, size - 1)


@formula("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def convert_projective_transform(op: Op, images: Term, transforms: Term, size: Term, fill: Term | None = None) -> Term:
    t = [transforms[:, index, None, None] for index in range(8)]
    row, column = arange(size[0]).float32()[:, None], arange(size[1]).float32()
    projection, mode = t[6] * column + t[7] * row + 1, attribute(op, "fill_mode")
    x = _apply_fill_mode((t[0] * column + t[1] * row + t[2]) / projection, images.size(2).float32(), mode)
    y = _apply_fill_mode((t[3] * column + t[4] * row + t[5]) / projection, images.size(1).float32(), mode)
    fill = images.constant(0) if fill is None else fill.cast(images.dtype)
    read = _pixel_reader(images, arange(images.size(0)), fill)
    if attribute(op, "interpolation") == "NEAREST":
        result = read(call(round_half_away, y), call(round_half_away, x))
    else:

        def blend(at: Term, values: Callable[[Term], Term]) -> Term:
            """Interpolates linearly between the values at the two whole coordinates around `at`."""
            low, high = at.floor(), at.floor() + 1
            return (high - at)[..., None] * values(low).float32() + (at - low)[..., None] * values(high).float32()

        result = blend(y, lambda row: blend(x, lambda column: read(row, column))).cast(images.dtype)
    return where(projection.equals(0)[..., None], fill, result)


@formula("ExtractGlimpse", "ExtractGlimpseV2")
def convert_glimpse(op: Op, images: Term, size: Term, offsets: Term) -> Term:
    extent, is_v1 = images.shape[1:3].float32(), op.type == "ExtractGlimpse"
    is_normalized, is_centred = op.get_attr("normalized"), op.get_attr("centered")
    offsets = offsets * extent if is_normalized else offsets
    if is_centred:
        offsets = (offsets / 2 if is_normalized or is_v1 else offsets) + extent / 2
    if is_v1 or (is_normalized and is_centred):
        offsets = offsets - size.float32() / 2
    y, x = (call(truncate, offsets)[:, axis, None] + arange(size[axis]).float32() for axis in (0, 1))
    noise = "uniform" if op.get_attr("uniform_noise") else attribute(op, "noise")
    fill = images.constant(0)
    if noise == "uniform":
        low, high = images.min(1, 2, 3, keepdims=True), images.max(1, 2, 3, keepdims=True)
        shape = images.zeros(images.size(0), size[0], size[1], images.size(3)).shape
        fill = low + (high - low) * draws_for(op, images).uniform(shape).float32()
    elif noise != "zero":
        raise ConversionError('its noise must be "zero" or "uniform"')
    return _pixel_reader(images, arange(images.size(0)), fill)(y[:, :, None], x[:, None, :])
