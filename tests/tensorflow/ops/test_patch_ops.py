import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

N, R = tf.nn, tf.raw_ops
IMAGES = [floats(2, 7, 8, 4), floats(1, 6, 5, 4), floats(0, 5, 5, 4)]
PADDINGS = ("SAME", "VALID")


def morphology(x, filters):
    return [
        f(x, filters, [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1])
        for f in (N.dilation2d, N.erosion2d)
        for padding in PADDINGS
    ]


def any_kernel(x, filters):
    y = (
        N.conv2d(x, filters, [1, 2], "SAME", dilations=[2, 1]),
        N.depthwise_conv2d(x[..., :2], filters, [1] * 4, "VALID"),
    )
    whole = tf.concat([filters, -filters], 2)
    return y, N.conv2d_transpose(N.conv2d(x, whole, 2, "SAME"), whole, tf.shape(x), 2)


test_patches = every_way(
    {
        "image_patches": unary(
            lambda x: [tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], p) for p in PADDINGS],
            *IMAGES,
        ),
        "volume_patches": unary(
            lambda x: [tf.extract_volume_patches(x, [1, 2, 3, 1, 1], [1, 1, 2, 3, 1], p) for p in PADDINGS],
            ints(1, 3, 4, 5, 2),
            ints(2, 2, 5, 1, 2),
        ),
        "morphology": Case(morphology, [[x, floats(k, 2, 4)] for x, k in zip(IMAGES, (3, 1, 2), strict=True)]),
        "pool_indices": unary(
            lambda x: [N.max_pool_with_argmax(x, 3, 2, p, include_batch_in_index=p == "SAME") for p in PADDINGS],
            *IMAGES[:2],
            ints(2, 4, 4, 1, low=-2, high=1, dtype=np.float32),
        ),
        "pool_over_channels": unary(lambda x: N.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), *IMAGES[:2]),
        "pool_window_as_input": Case(
            lambda x, size, strides: R.MaxPoolV2(input=x, ksize=size, strides=strides, padding="SAME"),
            [[x, np.int32([1, k, 2, 1]), np.int32([1, 1, k, 1])] for x, k in zip(IMAGES, (3, 2), strict=False)],
        ),
        "kernel_size_unknown": Case(
            any_kernel, [[x, floats(k, 2, 2, 6)] for x, k in zip(IMAGES, (3, 1), strict=False)], atol=5e-5
        ),
        "integer_convolution": Case(
            lambda x, w: N.conv2d(x, w, 1, "SAME"), [[ints(n, 4, 3, 2), ints(2, 2, 2, 3)] for n in (1, 2)]
        ),
        "response_norm": unary(lambda x: (N.lrn(x), N.lrn(x, 1, 2.0, 0.3, 0.75)), *IMAGES[:2]),
        "space_and_depth": unary(
            lambda x: (N.space_to_depth(x, 2), N.depth_to_space(x, 2)), ints(2, 4, 6, 8), ints(0, 2, 2, 4)
        ),
        "blocks_as_input": Case(
            lambda x, blocks, pads: (
                y := tf.space_to_batch_nd(x, blocks[:2], tf.reshape(pads, [2, 2])),
                tf.batch_to_space(y, blocks[:2], [[0, 1], [1, 0]]),
            ),
            [
                [IMAGES[0], np.int32([2, 3]), np.int32([[1, 0], [0, 1]])],
                [IMAGES[1], np.int32([3, 1]), np.int32([[0, 0], [2, 0]])],
            ],
            takes_unknown_sizes=False,
        ),
    }
)
