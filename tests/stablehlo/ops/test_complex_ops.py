"""Complex numbers and Fourier transforms."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.stablehlo.support import check
from tests.support import floats, op_counts

slow = pytest.mark.slow


def numbers(*shape):
    return np.ascontiguousarray(floats(*shape, 2)).view(np.complex64)[..., 0]


def test_arithmetic():
    def function(z, x):
        w = lax.complex(x, 2 * x)
        moved = z[jnp.array([2, 0])], z.T, z.sum(0), z.prod(1), z @ w.T, z @ x.T
        return z * w, z / w, z.conj() - x, abs(z), z == w, z.astype(bool), jnp.exp(z), moved

    check(function, (numbers(3, 4), floats(3, 4)), (numbers(5, 4), floats(5, 4)), atol=1e-5)


@slow
@pytest.mark.parametrize(
    "name",
    [
        "log",
        "log1p",
        "expm1",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "tanh",
        "sinh",
        "cosh",
        "sign",
        "angle",
        "square",
        "reciprocal",
        "cumsum",
    ],
)
def test_functions(name):
    converted = check(getattr(jnp, name), numbers(7), numbers(30), atol=1e-5)
    assert converted.verify(locate=True).ok


@slow
def test_powers_and_convolutions():
    check(lambda z, w: (z**w, z**3, lax.rsqrt(z), jnp.convolve(z, w[:3])), (numbers(8), numbers(8)[::-1]), atol=1e-5)


@slow
def test_zeros_and_infinities():
    z = np.complex64([0, 1 + 2j, -4, complex(np.inf, 1), -3j, 1e30 + 1e30j, 1e-30j])
    check(lambda z: (abs(z), (1 + 2j) / z, jnp.sqrt(z), jnp.log(z), jnp.isfinite(z)), z)


@pytest.mark.parametrize("axes", [(-1,), pytest.param((0, 2), marks=slow), pytest.param((1, 2, 3), marks=slow)])
def test_fourier_transforms(axes):
    def function(z):
        spectra = [transform(z, axes=axes) for transform in (jnp.fft.fftn, jnp.fft.ifftn, jnp.fft.irfftn)]
        return spectra, jnp.fft.rfftn(z.real, axes=axes), jnp.fft.irfftn(z, [7] * len(axes), axes)

    other = [size if axis in axes or axis == 3 else 1 for axis, size in enumerate((2, 3, 4, 5))]
    check(function, numbers(2, 3, 4, 5), numbers(*other), atol=5e-5)


def test_a_spectrogram():
    def function(audio):
        frames = audio[:, jnp.arange((audio.shape[1] - 400) // 160 + 1)[:, None] * 160 + jnp.arange(400)]
        return abs(jnp.fft.rfft(frames * jnp.hanning(400), 512))

    converted = check(function, floats(2, 1000), floats(1, 1700), atol=2e-5)
    assert op_counts(converted.proto)["DFT"] == 1
