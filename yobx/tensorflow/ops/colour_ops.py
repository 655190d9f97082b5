"""Colour spaces and adjustments."""

from __future__ import annotations

from yobx.lowering.terms import Term, concat, where
from yobx.tensorflow.ops.common import Op, formula


def _to_hsv(x: Term) -> tuple[Term, Term, Term]:
    red, green, blue = (x[..., channel : channel + 1] for channel in range(3))
    value = x.max(-1, keepdims=True)
    span = value - x.min(-1, keepdims=True)
    step = 1 / span * (1 / 6)
    candidates = step * (green - blue), step * (blue - red) + 2 / 6, step * (red - green) + 4 / 6
    hue = where(~(span > 0), 0, red.equals(value), candidates[0], green.equals(value), *candidates[1:])
    return where(hue < 0, hue + 1, hue), where(value > 0, span / value, 0), value


def _pure_colour(hue: Term) -> Term:
    """Returns the brightest and most saturated colour of a hue, in RGB."""
    return (abs(hue * 6 - [3.0, 2.0, 4.0]) * [1.0, -1.0, -1.0] + [-1.0, 2.0, 2.0]).clip(0, 1)


def _to_rgb(hue: Term, saturation: Term, value: Term) -> Term:
    return (1 - saturation + saturation * _pure_colour(hue)) * value


@formula("RGBToHSV")
def convert_rgb_to_hsv(op: Op, x: Term) -> Term:
    return concat(_to_hsv(x), -1)


@formula("HSVToRGB")
def convert_hsv_to_rgb(op: Op, x: Term) -> Term:
    return _to_rgb(*(x[..., channel : channel + 1] for channel in range(3)))


@formula("AdjustHue")
def convert_adjust_hue(op: Op, x: Term, delta: Term) -> Term:
    hue, low = _to_hsv(x)[0] + delta, x.min(-1, keepdims=True)
    return low + (x.max(-1, keepdims=True) - low) * _pure_colour(hue - hue.floor())


@formula("AdjustSaturation")
def convert_adjust_saturation(op: Op, x: Term, factor: Term) -> Term:
    hue, saturation, value = _to_hsv(x)
    return _to_rgb(hue, (saturation * factor).clip(0, 1), value)


@formula("AdjustContrastv2")
def convert_adjust_contrast(op: Op, x: Term, factor: Term) -> Term:
    mean = x.sum(-3, -2, keepdims=True) / (x.size(-3) * x.size(-2)).cast(x.dtype)
    return (x - mean) * factor + mean
