import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.oracle import Case, every_way, unary

S = tf.signal


def complexes(*shape, dtype=np.complex64, seed=0):
    return (floats(*shape, seed=seed) + 1j * floats(*shape, seed=seed + 7)).astype(dtype)


def arithmetic(a, b):
    return (
        a + b,
        a - b,
        a * b,
        a / b,
        -a,
        a**b,
        a == b,
        a != a,
        tf.math.divide_no_nan(a, b * 0),
        tf.math.squared_difference(a, b),
    )


def functions(z):
    unary_ones = (
        tf.abs,
        tf.math.angle,
        tf.math.real,
        tf.math.imag,
        tf.math.conj,
        tf.exp,
        tf.math.log,
        tf.sqrt,
        tf.sign,
    )
    more = (tf.square, tf.math.reciprocal, tf.math.rsqrt, tf.sin, tf.cos, tf.tanh, tf.ones_like, tf.zeros_like)
    return [function(z) for function in (*unary_ones, *more)]


def moves(z):
    return (
        z[..., ::-1, None],
        tf.reshape(z, [-1]),
        tf.transpose(z, conjugate=True),
        tf.concat([z, z * 2], -1),
        tf.stack([z, z], -1),
        tf.pad(z, [[1, 0], [0, 2]]),
        tf.gather(z, [1, 0], axis=-1),
        tf.reduce_sum(z, -1),
        tf.reduce_mean(z),
        tf.cumsum(z, -1),
        tf.where(tf.abs(z) > 1, z, 3j),
        tf.shape(z),
        tf.size(z),
        tf.rank(z),
        tf.split(z, 2, -1),
        tf.tile(z, [1, 2]),
        tf.fill([2, 3], z[0, 0]),
        S.fftshift(z),
        tf.constant(1j, z.dtype, [3, 2]),
    )


def in_control_flow(z):
    grown = tf.while_loop(lambda i, y: i < tf.shape(z)[0], lambda i, y: (i + 1, y * z), (0, z))[1]
    return tf.cond(tf.shape(z)[0] > 2, lambda: grown * 1j, lambda: grown + z)


WEIGHTS = tf.Variable(complexes(4, 3))
MATRICES = [complexes(2, 4), complexes(3, 4)]


def signal(function, *shapes, **options):
    return unary(function, *(floats(*shape) for shape in shapes), atol=3e-5, **options)


test_complex = every_way(
    {
        "arithmetic": Case(arithmetic, [[complexes(n, 3), complexes(3, seed=1)] for n in (2, 0)], atol=1e-5),
        "functions": unary(functions, complexes(9), np.complex64([-4, 3j, 1e-3 - 2j]), atol=3e-6),
        "complex128": unary(functions, complexes(9, dtype=np.complex128), rtol=1e-12, atol=1e-14),
        "extreme_sizes": unary(
            lambda z: (tf.abs(z), tf.math.angle(z), tf.sign(z)),
            np.complex64([0, 1e30 + 1e30j, 1e-30j]),
            needs_new_tensorflow=True,
            overflows=True,
        ),
        "moves": unary(moves, *MATRICES),
        "casts": Case(
            lambda x, z: (
                tf.cast(x, tf.complex128),
                tf.cast(z, tf.complex128),
                tf.cast(z, tf.float32),
                tf.complex(x, 1.0),
            ),
            [[floats(n), complexes(2)] for n in (1, 3)],
        ),
        "products": unary(
            lambda z: (
                z @ WEIGHTS,
                tf.matmul(z, z, adjoint_b=True),
                tf.matmul(z[None], z[None], adjoint_a=True),
                tf.einsum("ij,jk->ki", z, WEIGHTS),
                tf.einsum("ij,kj->ik", z, z),
            ),
            *MATRICES,
            atol=1e-5,
        ),
        "control_flow": unary(in_control_flow, *MATRICES, rtol=1e-4),
    }
)

test_fourier = every_way(
    {
        "fft": unary(lambda z: (S.fft(z), S.ifft(z)), complexes(2, 8), complexes(3, 7), complexes(1, 1), atol=1e-5),
        "fft2d_and_3d": unary(
            lambda z: (S.fft2d(z), S.ifft2d(z), S.fft3d(z), S.ifft3d(z)),
            complexes(2, 3, 4),
            complexes(1, 5, 2),
            atol=2e-5,
        ),
        "empty_batch": signal(lambda x: S.irfft(S.rfft(x)), (0, 6), (2, 6)),
        "real": signal(lambda x: (S.rfft(x), S.rfft(x, [5]), S.rfft(x, [16])), (2, 8), (1, 11)),
        "real_2d_and_3d": signal(lambda x: (S.rfft2d(x), S.rfft2d(x, [2, 7]), S.rfft3d(x)), (2, 3, 4), (3, 4, 5)),
        "inverse_real": unary(
            lambda z: (S.irfft(z), S.irfft(z, [5]), S.irfft(z, [12]), S.irfft2d(z), S.irfft2d(z, [2, 3]), S.irfft3d(z)),
            complexes(2, 3, 4),
            complexes(3, 4, 5),
            atol=1e-5,
        ),
        "length_as_input": Case(
            lambda x, n: S.irfft(S.rfft(x, n[:1]), n[:1]), [[floats(2, 9), np.int32([n])] for n in (6, 13)], atol=1e-5
        ),
        "float64": unary(S.rfft, floats(2, 100, dtype=np.float64), rtol=1e-11, atol=1e-11),
        "stft_and_back": signal(
            lambda x: (y := S.stft(x, 12, 5, pad_end=True), S.inverse_stft(y, 12, 5)), (1, 40), (2, 57)
        ),
        "dct": signal(lambda x: [S.dct(x, kind) for kind in (1, 2, 3, 4)] + [S.idct(x, norm="ortho")], (2, 6), (3, 6)),
        "audio": signal(
            lambda x: (
                y := tf.raw_ops.AudioSpectrogram(input=x, window_size=50, stride=20, magnitude_squared=True),
                tf.raw_ops.Mfcc(spectrogram=y, sample_rate=8000, filterbank_channel_count=10, dct_coefficient_count=6),
            ),
            (120, 2),
            (70, 1),
        ),
    }
)


def test_an_op_without_a_complex_form_is_refused_by_name():
    with pytest.raises(yobx.UnsupportedOpsError, match=r"Acosh.*complex64"):
        yobx.to_onnx(tf.acosh, [tf.TensorSpec([2], tf.complex64)])


def test_ops_after_a_transform_of_any_rank_do_not_take_over_its_misinferred_shape():
    def round_trip(x):
        spectrum = tf.raw_ops.RFFTND(input=x, fft_length=[3, 8], axes=[1, 2]) * 2j
        return tf.abs(spectrum), tf.raw_ops.IRFFTND(input=spectrum, fft_length=[3, 8], axes=[1, 2]) + 1

    proto = yobx.convert_tf_function(round_trip, [tf.TensorSpec([None, 3, 8])]).proto
    for x in floats(1, 3, 8), floats(2, 3, 8):
        spectrum = S.rfft2d(x) * 2j  # TensorFlow has no CPU kernel for the forms of any rank.
        assert_same(run(proto, x), [tf.abs(spectrum).numpy(), S.irfft2d(spectrum).numpy() + 1], 1e-5, 1e-5)
