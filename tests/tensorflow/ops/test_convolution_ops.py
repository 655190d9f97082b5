import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import floats, ints, op_counts, run
from tests.tensorflow.oracle import Case, check, every_way, unary

IMAGES = floats(2, 7, 8, 4), floats(1, 10, 5, 4)
VOLUMES = floats(2, 4, 5, 6, 2), floats(1, 5, 4, 3, 2)
EXPLICIT = [[0, 0], [1, 2], [0, 1], [0, 0]]


def on_images(function, images=IMAGES, **options):
    return unary(function, *images, atol=2e-5, **options)


def channels_first(x):
    return tf.transpose(x, [0, 3, 1, 2])


def transposed(x, strides, padding, kernel=(3, 2)):
    """The gradient of a convolution on an input like `x`."""
    filters = floats(*kernel, 4, 3)
    return tf.nn.conv2d_transpose(tf.nn.conv2d(x, filters, strides, padding), filters, tf.shape(x), strides, padding)


def batch_norm(x, training, data_format="NHWC"):
    scale, offset, mean, variance = (floats(4, low=0.5, seed=seed) for seed in range(4))
    options = {"is_training": training, "data_format": data_format, "exponential_avg_factor": 0.3}
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, **options)


def resized(x, size):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    ops = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor
    return [resize(images=x, size=size, **mode) for resize in ops for mode in modes]


test_cases = every_way(
    {
        "conv2d": on_images(
            lambda x: [
                tf.nn.conv2d(x, floats(3, 2, 4, 5), s, p) for s in (1, 2, [3, 1]) for p in ("SAME", "VALID", EXPLICIT)
            ]
        ),
        "conv2d_dilated": on_images(
            lambda x: [tf.nn.conv2d(x, floats(2, 2, 4, 3), 1, p, dilations=[2, 3]) for p in ("SAME", "VALID")]
        ),
        "conv2d_grouped": on_images(
            lambda x: tf.nn.conv2d(x, floats(3, 3, 2, 6), 1, "SAME"), takes_unknown_sizes=False
        ),
        "conv1d": unary(lambda x: tf.nn.conv1d(x, floats(3, 2, 4), 2, "SAME"), floats(2, 7, 2), floats(1, 4, 2)),
        "conv3d": on_images(lambda x: tf.nn.conv3d(x, floats(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME"), VOLUMES),
        "depthwise": on_images(
            lambda x: [tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1, s, s, 1], "SAME") for s in (1, 2)]
        ),
        "transposed": on_images(
            lambda x: [transposed(x, s, p) for s in (1, 2, 3) for p in ("SAME", "VALID")], rtol=1e-4
        ),
        "transposed_3d": on_images(
            lambda x: tf.nn.conv3d_transpose(x, floats(3, 3, 2, 2, 2), tf.shape(x) * [1, 2, 2, 2, 1], 2), VOLUMES
        ),
        "pools": on_images(
            lambda x: [
                pool(x - 3, k, s, p)
                for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
                for k, s in ((2, 2), (3, 2), (2, 4), (1, 3), (3, 1))
                for p in ("SAME", "VALID")
            ]
        ),
        "pools_3d": on_images(
            lambda x: (tf.nn.max_pool3d(x, 2, 2, "SAME"), tf.nn.avg_pool3d(x, 3, 1, "SAME")), VOLUMES
        ),
        "zero_padding_counts_in_a_max_pool": on_images(
            lambda x: tf.nn.max_pool2d(tf.pad(x - 3, EXPLICIT), 3, 2, "VALID")
        ),
        "max_pool_explicit": on_images(lambda x: tf.nn.max_pool2d(x - 3, 3, 2, EXPLICIT)),
        "max_pool_integers": on_images(lambda x: tf.nn.max_pool2d(tf.cast(x * 2**28, tf.int32), 2, 2, "SAME")),
        "bias_add": on_images(
            lambda x: (tf.nn.bias_add(x, floats(4)), tf.nn.bias_add(channels_first(x), floats(4), "NCHW"))
        ),
        "batch_norm": on_images(lambda x: (batch_norm(x, False)[0], batch_norm(channels_first(x), False, "NCHW")[0])),
        "batch_norm_training": on_images(lambda x: batch_norm(x, True)),
        "resize": Case(
            resized,
            [[IMAGES[0], np.int32([14, 5])], [IMAGES[1], np.int32([1, 13])], [IMAGES[1][:0], np.int32([3, 5])]],
            atol=1e-5,
        ),
    }
)

_small = st.integers(1, 4)


@settings(max_examples=settings.default.max_examples // 3)
@given(
    kernel=st.tuples(_small, _small),
    strides=st.tuples(_small, _small),
    extra=st.tuples(_small, _small),
    same=st.booleans(),
)
def test_windows_hold_at_every_size(kernel, strides, extra, same):
    padding = "SAME" if same else "VALID"

    def windows(x):
        pools = [pool(x - 3, kernel, strides, padding) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
        return *pools, tf.nn.conv2d(x, floats(*kernel, 4, 2), strides, padding), transposed(x, strides, padding, kernel)

    images = [floats(1, kernel[0] + extra[0] + i, kernel[1] + extra[1] + 3 - i, 4) for i in range(4)]
    check(unary(windows, *images, rtol=1e-4, atol=1e-4))
    check(unary(windows, images[0], rtol=1e-4, atol=1e-4))


def test_channels_first_needs_no_transpose():
    filters = floats(3, 3, 4, 2)

    def convolve(x):
        return tf.nn.max_pool2d(tf.nn.conv2d(x, filters, 2, "SAME", "NCHW"), 2, 1, "SAME", "NCHW")

    # TensorFlow's own CPU kernels may lack this format, and XLA's have it.
    converted = check(unary(tf.function(convolve, jit_compile=True), floats(2, 4, 7, 8), floats(1, 4, 6, 5), atol=1e-5))
    assert op_counts(converted.proto) == {"Conv": 1, "MaxPool": 1, "CastLike": 1}  # OpenCV 4 would misread the Conv.


def test_an_empty_batch_has_the_shape_that_tensorflow_infers():
    """TensorFlow's oneDNN kernel itself returns a wrong shape here."""
    case = on_images(lambda x: tf.nn.conv2d(x, floats(3, 3, 4, 2), 2, "SAME"))
    (got,) = run(check(case).proto, IMAGES[0][:0])
    assert got.shape == tf.function(case.function).get_concrete_function(IMAGES[0][:0]).output_shapes


def test_a_pool_over_no_whole_window_is_empty():
    check(unary(lambda x: tf.nn.avg_pool1d(x, 2, 2, "VALID"), floats(2, 1, 3), floats(1, 5, 3)))
    check(unary(lambda x: tf.nn.max_pool2d(x, 3, 3, "VALID"), ints(2, 2, 4, 1), ints(1, 7, 1, 1)))
