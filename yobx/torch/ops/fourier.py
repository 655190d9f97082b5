"""Fourier transforms. PyTorch's decompositions of them ask whether to cut or to pad, and so hold only at some sizes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from yobx.builder import shape_ops
from yobx.builder.lowering import fourier
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.segments import reduce_segments
from yobx.builder.lowering.terms import Term, arange, call, maximum, product, where
from yobx.torch.ops.common import Number, along, aten, axes_of
from yobx.torch.ops.complex_values import complex_op
from yobx.torch.ops.shapes import pad
from yobx.torch.scope import Site
from yobx.torch.tensors import is_complex


def _pairs(x: Term | Complex) -> Term:
    return (x.pairs() if isinstance(x, Complex) else x[..., None]).float64()


def _conjugate(pairs: Term) -> Term:
    return pairs * [1.0, -1.0] if pairs.static_size(-1) == 2 else pairs


def _transformed(pairs: Term, dims: Sequence[int], inverse: bool) -> Term:
    for dim in dims:
        pairs = fourier.transform(pairs, dim, inverse)
    return pairs


def _rescaled(y: Term, sizes: Sequence[Term], normalisation: int, inverse: bool) -> Term:
    """The op divides by the count to the power of `normalisation / 2`. An inverse DFT has divided by it already."""
    exponent = inverse - normalisation / 2
    return y * product(sizes).float64() ** exponent if exponent and sizes else y


def _to_spectrum(pairs: Term, dims: Sequence[int], normalisation: int, inverse: bool, is_onesided: bool) -> Term:
    y = _transformed(pairs, dims[-1:], inverse)
    y = y.cut(dims[-1], 0, pairs.size(dims[-1]) / 2 + 1) if is_onesided else y
    y = _rescaled(_transformed(y, dims[:-1], inverse), [*map(pairs.size, dims)], normalisation, inverse)
    if pairs.static_size(-1) == 2 or not dims:
        return y
    # Of a real signal these bins are real. Rounding would give them an angle of pi or of -pi at random.
    is_real = [along((2 * arange(y.size(dim)) % maximum(pairs.size(dim), 1)).equals(0), dim, y.rank) for dim in dims]
    return where(reduce(operator.and_, is_real) & [False, True], 0, y)


def _to_real(pairs: Term, dims: Sequence[int], normalisation: int, length: Term) -> Term:
    rows = _transformed(pairs, dims[:-1], True).move(dims[-1], -2)
    y = fourier.from_half_spectrum(rows.pad(-1, 0, 2 - rows.size(-1)), length).move(-1, dims[-1])
    return _rescaled(y, [*map(pairs.size, dims[:-1]), length], normalisation, True)


@complex_op("_fft_r2c")
def from_real(at: Site, x: Term, dims: list[int], normalisation: int, is_onesided: bool) -> Complex:
    return Complex.from_pairs(
        _to_spectrum(_pairs(x), [dim % x.rank for dim in dims], normalisation, False, is_onesided)
    )


@complex_op("_fft_c2c")
def from_complex(at: Site, x: Complex, dims: list[int], normalisation: int, is_forward: bool) -> Complex:
    return Complex.from_pairs(
        _to_spectrum(x.pairs(), [dim % x.real.rank for dim in dims], normalisation, not is_forward, False)
    )


@complex_op("_fft_c2r")
def to_real(at: Site, x: Complex, dims: list[int], normalisation: int, length: Number) -> Term:
    return _to_real(x.pairs(), [dim % x.real.rank for dim in dims], normalisation, at.size(length))


def transform(kind: str, at: Site, x: Term | Complex, sizes: Any, dims: Any, norm: str | None) -> Term | Complex:
    pairs, inverse = _pairs(x), kind.startswith("i")
    rank, sizes = pairs.rank - 1, [sizes] if isinstance(dims, int) else sizes
    dims = [dims] if isinstance(dims, int) else range(-len(sizes) if sizes else -rank, 0) if dims is None else dims
    dims, normalisation = [dim % rank for dim in dims], 1 if norm == "ortho" else 2 * ((norm == "forward") != inverse)
    lengths = [
        pairs.size(dim) if isinstance(n, int) and n < 0 else n
        for dim, n in zip(dims, sizes or [None] * len(dims), strict=True)
    ]
    is_to_real = kind in ("irfft", "hfft")
    for dim, length in zip(dims[: len(dims) - is_to_real], lengths, strict=False):
        pairs = pairs if length is None else fourier.resized(pairs, dim, at.size(length))
    if is_to_real:
        is_given = sizes and sizes[-1] is not None and not (isinstance(sizes[-1], int) and sizes[-1] < 0)
        length = at.size(sizes[-1]) if is_given else 2 * (pairs.size(dims[-1]) - 1)
        return _to_real(pairs if inverse else _conjugate(pairs), dims, normalisation, length)
    y = _to_spectrum(pairs, dims, normalisation, inverse, kind in ("rfft", "ihfft"))
    return Complex.from_pairs(y.pad(-1, 0, 2 - y.size(-1)))


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _register in (aten, complex_op):
        _register(f"fft_{_kind} fft_{_kind}2 fft_{_kind}n")(partial(transform, _kind))


def _shifted(direction: int, at: Site, x: Term, dims: Any) -> Term:
    for axis in axes_of(x, dims):
        x = call(shape_ops.roll, x, direction * (x.size(axis) / 2), axis).reshape(*x.sizes)
    return x


for _name, _direction in (("fft_fftshift", 1), ("fft_ifftshift", -1)):
    aten(_name)(partial(_shifted, _direction))
    complex_op(_name)(lambda at, x, dims, direction=_direction: x.map(lambda part: _shifted(direction, at, part, dims)))

aten("fft_rfftfreq")(lambda at, count, step: arange(at.size(count // 2 + 1)).float64() * (1 / (count * step)))


@aten("fft_fftfreq")
def frequencies(at: Site, count: int, step: float) -> Term:
    return ((arange(at.size(count)) + count // 2) % max(count, 1) - count // 2).float64() * (1 / (max(count, 1) * step))


def _centred_window(at: Site, window: Any, length: int | None, size: int) -> Any:
    length = size if length is None else length
    window = at.term(1).expand(length) if window is None else window

    def centred(part: Term) -> Term:
        return part.pad(0, (size - length) // 2, size - length - (size - length) // 2)

    return window.map(centred) if isinstance(window, Complex) else centred(window)


def _windowed(frames: Term | Complex, window: Term | Complex) -> Term | Complex:
    if isinstance(frames, Complex):
        return (
            frames.times(window)
            if isinstance(window, Complex)
            else frames.map(lambda part: part * window.cast(part.dtype))
        )
    return window.map(lambda part: part * frames) if isinstance(window, Complex) else frames * window.cast(frames.dtype)


@aten("stft")
@complex_op("stft")
def short_time_transform(
    at: Site,
    x: Any,
    size: int,
    hop: int | None,
    length: int | None,
    window: Any,
    is_normalised: bool,
    is_onesided: bool | None,
    as_complex: Any,
    aligns_to_window: bool | None,
) -> Term | Complex:
    def framed(part: Term) -> Term:
        margin = (size - length) // 2 if aligns_to_window and length else 0
        return call(
            shape_ops.unfold, pad(at, part, [margin, margin], "constant"), -1, size, size // 4 if hop is None else hop
        )

    frames = _windowed(
        x.map(framed) if isinstance(x, Complex) else framed(x), _centred_window(at, window, length, size)
    )
    pairs, is_onesided = _pairs(frames), isinstance(frames, Term) if is_onesided is None else is_onesided
    y = _to_spectrum(pairs, [pairs.rank - 2], is_normalised, False, is_onesided).move(-2, -3)
    return Complex.from_pairs(y) if is_complex(at.result) else y


@complex_op("istft")
def inverse_short_time_transform(
    at: Site,
    x: Complex,
    size: int,
    hop: int | None,
    length: int | None,
    window: Any,
    is_centred: bool,
    is_normalised: bool,
    is_onesided: bool | None,
    count: Number,
    as_complex: bool,
) -> Term | Complex:
    pairs, window = x.pairs().move(-2, -3), _centred_window(at, window, length, size)
    dims, normalisation = [pairs.rank - 2], 1 if is_normalised else 2
    frames: Any = (
        Complex.from_pairs(_to_spectrum(pairs, dims, normalisation, True, False))
        if as_complex
        else _to_real(pairs, dims, normalisation, at.size(size))
    )
    hop, margin = size // 4 if hop is None else hop, size // 2 * is_centred
    places, whole = (arange(x.real.size(-1)) * hop)[:, None] + arange(at.size(size)), size + hop * (x.real.size(-1) - 1)
    weights = reduce_segments((window * window).float64().expand(places.shape), places, whole)

    def overlapped(part: Term) -> Term:
        y = reduce_segments(part.move(-1, 0).move(-1, 0), places, whole).move(0, -1) / weights
        return (
            y[..., margin : whole - margin] if count is None else fourier.resized(y[..., margin:], -1, at.size(count))
        )

    frames = _windowed(frames, window)
    return frames.map(overlapped) if as_complex else overlapped(frames)
