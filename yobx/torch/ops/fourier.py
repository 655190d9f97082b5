"""Fourier transforms, and the short-time transform with its inverse.

PyTorch's own decompositions of these ops branch on whether to cut or to pad the input, so they hold only at some sizes.

In this module, `pairs` is a tensor whose last axis holds the real and the imaginary part. For real values that axis has
size 1. `normalisation` is ATen's code: 0 for none, 1 to divide by sqrt(n) and 2 to divide by n, for n elements.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from yobx.builder import shape_ops
from yobx.lowering import fourier
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.segments import reduce_segments
from yobx.lowering.terms import Term, arange, call, maximum, product, where
from yobx.torch.analysis.tensors import is_complex
from yobx.torch.ops.common import Number, along, aten, axes_of
from yobx.torch.ops.complex_values import complex_op
from yobx.torch.ops.shapes import pad
from yobx.torch.translation.scope import OpContext


def _pairs(x: Term | Complex) -> Term:
    return (x.pairs() if isinstance(x, Complex) else x[..., None]).float64()


def _conjugate(pairs: Term) -> Term:
    return pairs * [1.0, -1.0] if pairs.static_size(-1) == 2 else pairs


def _transformed(pairs: Term, dims: Sequence[int], inverse: bool) -> Term:
    pairs = pairs.float64()
    for dim in dims:
        pairs = fourier.transform(pairs, dim, inverse)
    return pairs


def _rescaled(y: Term, sizes: Sequence[Term], normalisation: int, inverse: bool) -> Term:
    """Applies the normalisation for axes of these sizes, given that ONNX's inverse DFT has divided by n already."""
    exponent = (1 if inverse else 0) - normalisation / 2
    return y * product(sizes).float64() ** exponent if exponent and sizes else y


def _to_spectrum(pairs: Term, dims: Sequence[int], normalisation: int, inverse: bool, is_onesided: bool) -> Term:
    """Transforms along `dims`, and returns pairs. A one-sided result keeps the first half of the last of `dims`."""
    y = _transformed(pairs, dims[-1:], inverse)
    y = y.cut(dims[-1], 0, pairs.size(dims[-1]) / 2 + 1) if is_onesided else y
    y = _rescaled(_transformed(y, dims[:-1], inverse), [*map(pairs.size, dims)], normalisation, inverse)
    if pairs.static_size(-1) == 2 or not dims:
        return y
    # A real signal has real bins at frequency 0 and at the Nyquist frequency. Rounding errors in their imaginary
    # parts would give them an angle of pi or of -pi at random, so those parts are set to zero.
    is_real = [along((2 * arange(y.size(dim)) % maximum(pairs.size(dim), 1)).equals(0), dim, y.rank) for dim in dims]
    return where(reduce(operator.and_, is_real) & [False, True], 0, y)


def _to_real(pairs: Term, dims: Sequence[int], normalisation: int, length: Term) -> Term:
    """Returns the real signal of a one-sided spectrum. The last of `dims` gets the size `length`."""
    rows = _transformed(pairs, dims[:-1], True).move(dims[-1], -2)
    y = fourier.from_half_spectrum(rows.pad(-1, 0, 2 - rows.size(-1)), length).move(-1, dims[-1])
    return _rescaled(y, [*map(pairs.size, dims[:-1]), length], normalisation, True)


@complex_op("_fft_r2c")
def from_real(at: OpContext, x: Term, dims: list[int], normalisation: int, is_onesided: bool) -> Complex:
    dims = [dim % x.rank for dim in dims]
    return Complex.from_pairs(_to_spectrum(_pairs(x), dims, normalisation, inverse=False, is_onesided=is_onesided))


@complex_op("_fft_c2c")
def from_complex(at: OpContext, x: Complex, dims: list[int], normalisation: int, is_forward: bool) -> Complex:
    dims = [dim % x.real.rank for dim in dims]
    return Complex.from_pairs(_to_spectrum(x.pairs(), dims, normalisation, inverse=not is_forward, is_onesided=False))


@complex_op("_fft_c2r")
def to_real(at: OpContext, x: Complex, dims: list[int], normalisation: int, length: Number) -> Term:
    return _to_real(x.pairs(), [dim % x.real.rank for dim in dims], normalisation, at.size(length))


def _normalisation(norm: str | None, inverse: bool) -> int:
    """Returns ATen's code for `norm`, which is "ortho" or names the direction that divides by n."""
    if norm == "ortho":
        return 1
    divides = not inverse if norm == "forward" else inverse
    return 2 if divides else 0


def _keeps_size(size: Any) -> bool:
    """Whether a requested size is negative, which stands for the size that the input implies."""
    return isinstance(size, int) and size < 0


def transform(kind: str, at: OpContext, x: Term | Complex, sizes: Any, dims: Any, norm: str | None) -> Term | Complex:
    """Converts a function of `torch.fft`. `kind` is the name of its one-dimensional form, such as "irfft"."""
    pairs = _pairs(x)
    rank = pairs.rank - 1
    if isinstance(dims, int):
        sizes, dims = [sizes], [dims]
    elif dims is None:
        dims = range(-len(sizes) if sizes else -rank, 0)
    dims = [dim % rank for dim in dims]
    sizes = sizes or [None] * len(dims)
    inverse = kind.startswith("i")
    normalisation = _normalisation(norm, inverse)
    has_real_result = kind in ("irfft", "hfft")
    lengths = [pairs.size(dim) if _keeps_size(size) else size for dim, size in zip(dims, sizes, strict=True)]
    resized_dims = dims[:-1] if has_real_result else dims  # `_to_real` resizes the last axis itself.
    for dim, length in zip(resized_dims, lengths, strict=False):
        if length is not None:
            pairs = fourier.resized(pairs, dim, at.size(length))
    if has_real_result:
        is_implied = sizes[-1] is None or _keeps_size(sizes[-1])
        length = 2 * (pairs.size(dims[-1]) - 1) if is_implied else at.size(sizes[-1])
        return _to_real(pairs if inverse else _conjugate(pairs), dims, normalisation, length)
    y = _to_spectrum(pairs, dims, normalisation, inverse, is_onesided=kind in ("rfft", "ihfft"))
    return Complex.from_pairs(y.pad(-1, 0, 2 - y.size(-1)))


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _register in (aten, complex_op):
        _register(f"fft_{_kind} fft_{_kind}2 fft_{_kind}n")(partial(transform, _kind))


def _shifted(direction: int, at: OpContext, x: Term, dims: Any) -> Term:
    """Rolls each of `dims` by half its size, forwards if `direction` is 1 and backwards if it is -1."""
    for axis in axes_of(x, dims):
        x = call(shape_ops.roll, x, direction * (x.size(axis) / 2), axis).reshape(*x.sizes)
    return x


def _shifted_complex(direction: int, at: OpContext, x: Complex, dims: Any) -> Complex:
    return x.map(lambda part: _shifted(direction, at, part, dims))


for _name, _direction in (("fft_fftshift", 1), ("fft_ifftshift", -1)):
    aten(_name)(partial(_shifted, _direction))
    complex_op(_name)(partial(_shifted_complex, _direction))


@aten("fft_rfftfreq")
def onesided_frequencies(at: OpContext, count: int, step: float) -> Term:
    return arange(at.size(count // 2 + 1)).float64() * (1 / (count * step))


@aten("fft_fftfreq")
def frequencies(at: OpContext, count: int, step: float) -> Term:
    bins = (arange(at.size(count)) + count // 2) % max(count, 1) - count // 2
    return bins.float64() * (1 / (max(count, 1) * step))


def _centred_window(at: OpContext, window: Any, window_length: int | None, n_fft: int) -> Any:
    """Pads the window with zeros on both sides to `n_fft` elements. The default window is all ones."""
    length = n_fft if window_length is None else window_length
    window = at.term(1).expand(length) if window is None else window
    before = (n_fft - length) // 2

    def centred(part: Term) -> Term:
        return part.pad(0, before, n_fft - length - before)

    return window.map(centred) if isinstance(window, Complex) else centred(window)


def _windowed(frames: Term | Complex, window: Term | Complex) -> Term | Complex:
    """Multiplies the frames by the window. Either may be real or complex."""
    if isinstance(frames, Complex):
        if isinstance(window, Complex):
            return frames.times(window)
        return frames.map(lambda part: part * window.cast(part.dtype))
    if isinstance(window, Complex):
        return window.map(lambda part: part * frames)
    return frames * window.cast(frames.dtype)


@aten("stft")
@complex_op("stft")
def short_time_transform(
    at: OpContext,
    x: Any,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Any,
    is_normalised: bool,
    is_onesided: bool | None,
    returns_complex: Any,
    aligns_to_window: bool | None,
) -> Term | Complex:
    hop = n_fft // 4 if hop is None else hop
    margin = (n_fft - window_length) // 2 if aligns_to_window and window_length else 0

    def framed(part: Term) -> Term:
        return call(shape_ops.unfold, pad(at, part, [margin, margin], "constant"), -1, n_fft, hop)

    frames = x.map(framed) if isinstance(x, Complex) else framed(x)
    frames = _windowed(frames, _centred_window(at, window, window_length, n_fft))
    if is_onesided is None:
        is_onesided = isinstance(frames, Term)
    pairs = _pairs(frames)
    normalisation = 1 if is_normalised else 0
    y = _to_spectrum(pairs, [pairs.rank - 2], normalisation, inverse=False, is_onesided=is_onesided).move(-2, -3)
    return Complex.from_pairs(y) if is_complex(at.result) else y


@complex_op("istft")
def inverse_short_time_transform(
    at: OpContext,
    x: Complex,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Any,
    is_centred: bool,
    is_normalised: bool,
    is_onesided: bool | None,
    signal_length: Number,
    returns_complex: bool,
) -> Term | Complex:
    """Transforms each frame back, adds up the overlapping frames, and divides by the sum of the squared windows."""
    pairs = x.pairs().move(-2, -3)
    window = _centred_window(at, window, window_length, n_fft)
    dims = [pairs.rank - 2]
    normalisation = 1 if is_normalised else 2
    frames: Any
    if returns_complex:
        frames = Complex.from_pairs(_to_spectrum(pairs, dims, normalisation, inverse=True, is_onesided=False))
    else:
        frames = _to_real(pairs, dims, normalisation, at.size(n_fft))
    hop = n_fft // 4 if hop is None else hop
    margin = n_fft // 2 if is_centred else 0
    places = (arange(x.real.size(-1)) * hop)[:, None] + arange(at.size(n_fft))
    padded_length = n_fft + hop * (x.real.size(-1) - 1)
    envelope = reduce_segments((window * window).float64().expand(places.shape), places, padded_length)

    def overlap_add(part: Term) -> Term:
        y = reduce_segments(part.move(-1, 0).move(-1, 0), places, padded_length).move(0, -1) / envelope
        if signal_length is None:
            return y[..., margin : padded_length - margin]
        return fourier.resized(y[..., margin:], -1, at.size(signal_length))

    frames = _windowed(frames, window)
    return frames.map(overlap_add) if returns_complex else overlap_add(frames)
