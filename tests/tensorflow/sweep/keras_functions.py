"""Arguments for the functions of Keras that the sweep's guess does not suit."""

import keras
import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.tensorflow.sweep.calls import Input, call, complex_valued, for_each, real, through, whole

X, ROWS, VECTOR, IMAGES = real(4, 4), real(6), real(), real(8, 8, 3, low=0, high=1)
POSITIVE, FRACTIONS, COUNTS = real(4, 4, low=0.1, high=4), real(6, low=0.05, high=0.95), whole(6, low=0, high=6)
BOOLEANS = X.then(lambda x: x > 0)
HOLED = X.then(lambda x: np.where(x > 1.2, np.nan, x))
DEFINITE = X.then(lambda x: x @ x.swapaxes(1, 2) + np.eye(4, dtype=np.float32))
SORTED_IDS = Input(lambda batch, seed: np.arange(batch, dtype=np.int32) // 2 * 2)
TRANSFORM = np.float32([1, 0.2, 1, 0, 0.9, -1, 0, 0])
KERNEL, CORNERS = floats(3, 3, 3, 2), np.float32([[0, 0], [0, 7], [7, 0], [7, 7]])


def sized(apply):
    """For a function that takes a size, which is then the batch's."""
    return through(lambda f, x: apply(f, x.shape[0] or tf.shape(x)[0]), VECTOR)


def lengths(most):
    return whole(low=most - 1, high=most + 1)


OPS = for_each(
    {
        "adaptive_average_pool adaptive_max_pool": call(IMAGES, (3, 5)),
        "all any": call(BOOLEANS, axis=1),
        "amax amin argmax argmin argsort average cumprod cumsum flip logsumexp max mean median min prod ptp sort std "
        "sum var count_nonzero": call(X, axis=1),
        "angle conj conjugate imag real view_as_real isreal": call(complex_valued(3)),
        "arange eye identity tri bartlett blackman hamming hanning": sized(lambda f, n: f(n)),
        "argpartition": call(ROWS, 2),
        "array_split split": call(ROWS, 3, axis=1),
        "associative_scan": call(keras.ops.add, ROWS, axis=1),
        "average_pool max_pool": call(IMAGES, 3, 2, "same"),
        "batch_normalization": call(X, floats(4), floats(4, low=0.5), -1, floats(4, seed=1), floats(4, seed=2)),
        "binary_crossentropy categorical_crossentropy": call(FRACTIONS, FRACTIONS),
        "bincount": call(COUNTS, minlength=6),
        "bitwise_and bitwise_or bitwise_xor gcd lcm isin": call(whole(6), whole(6)),
        "bitwise_invert bitwise_not": call(whole(6)),
        "bitwise_left_shift bitwise_right_shift left_shift right_shift": call(whole(6), COUNTS),
        "broadcast_to": through(lambda f, x: f(x, (3, tf.shape(x)[0], 6)), ROWS),
        "cast saturate_cast": call(real(6, low=-100, high=100), "int8"),
        "cholesky cholesky_inverse eigh inv logdet": call(DEFINITE),
        "clip": call(X, -0.5, 0.8),
        "column_stack concatenate dstack hstack stack vstack": call([ROWS, ROWS]),
        "cond": through(lambda f, x: f(tf.shape(x)[0] > 2, lambda: x + 1, lambda: x * 2), X),
        "conv conv_transpose depthwise_conv": call(IMAGES, floats(3, 3, 3, 3), 2, "same"),
        "corrcoef cov diagflat": call(ROWS),
        "correlate": call(VECTOR, floats(2), "same"),
        "cross": call(real(3), real(3)),
        "ctc_decode": call(real(6, 4), lengths(6)),
        "ctc_loss": call(whole(2, low=1, high=4), real(6, 4), lengths(2), lengths(6)),
        "custom_gradient": through(lambda f, x: f(lambda y: (y * y, lambda upstream: upstream))(x), X),
        "depth_to_space space_to_depth": call(real(4, 4, 4), 2),
        "diag vander": call(VECTOR),
        "digitize": call(X, [-1.0, 0.0, 0.5]),
        "dot_product_attention": call(*[real(5, 2, 4)] * 3, is_causal=True),
        "dsplit hsplit": call(X, 2),
        "einsum": call("bij,bkj->bik", X, X),
        "empty ones zeros": sized(lambda f, n: f((n, 3))),
        "expand_dims": call(X, -2),
        "extract_sequences": call(real(12), 4, 3),
        "fft fft2 ifft2 irfft": call((X, X)),
        "fold": call(real(8, 9), (4, 4), 2),
        "fori_loop": through(lambda f, x: f(0, tf.shape(x)[0], lambda i, y: y * 0.5 + x, x), X),
        "full": sized(lambda f, n: f((n, 3), 1.5)),
        "full_like": call(X, 1.5),
        "gammainc": call(POSITIVE, POSITIVE),
        "geomspace linspace logspace": call(FRACTIONS, FRACTIONS, 4),
        "get_item": call(X, (slice(1, None), -1)),
        "grad": through(lambda f, x: f(lambda y: keras.ops.sum(keras.ops.tanh(y) ** 2))(x), X),
        "histogram": call(VECTOR, 4),
        "in_top_k": call(whole(low=0, high=6), ROWS, 3),
        "istft": call((real(5, 5), real(5, 5)), 8, 4, 8),
        "jvp": call(keras.ops.tanh, (X,), (X,)),
        "kaiser": sized(lambda f, n: f(n, 4.0)),
        "ldexp": call(ROWS, whole(6)),
        "lstsq": call(real(2).then(lambda x: np.vstack([x, x[:1] + 1])), real(2).then(lambda x: np.vstack([x, x[:1]]))),
        "lu_factor": call(Input(lambda n, seed: floats(n, n))),
        "kron": call(ROWS, ROWS),
        "map vectorized_map": call(keras.ops.cumsum, ROWS),
        "matrix_power": call(X, 3),
        "meshgrid": call(VECTOR, VECTOR),
        "moments": call(X, [0, 2]),
        "moveaxis swapaxes": call(X, 0, -1),
        "multi_hot one_hot": call(COUNTS, 7),
        "nan_to_num isnan isfinite": call(HOLED),
        "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar": call(
            HOLED, axis=1
        ),
        "nanpercentile nanquantile": call(HOLED, [0.2, 0.9], axis=1),
        "norm": call(X, axis=1),
        "pad": call(X, [[1, 0], [0, 2], [1, 1]], "reflect"),
        "percentile quantile": call(X, [0.2, 0.9], axis=1),
        "psnr": call(IMAGES, IMAGES, 1.0),
        "rearrange": call(X, "b h w -> b (w h)"),
        "repeat": call(X, 2, axis=1),
        "reshape": call(X, (-1, 8)),
        "roll": call(X, 3, 0),
        "scan": through(lambda f, x: f(lambda total, y: (total + y, total * y), tf.zeros(6), x), ROWS),
        "scatter": call(whole(1, low=0, high=4), ROWS, (4, 6)),
        "scatter_update": call(ROWS, [[0, 1], [1, 4]], [7.0, 8.0]),
        "searchsorted": call(VECTOR.then(np.sort), VECTOR),
        "segment_max segment_min segment_prod segment_sum": call(ROWS, SORTED_IDS, 6),
        "select": call([BOOLEANS, BOOLEANS], [X, X]),
        "separable_conv": call(IMAGES, KERNEL, floats(1, 1, 6, 2)),
        "slice": call(X, (1, 0, 2), (1, 3, 2)),
        "slice_update": call(ROWS, (1, 2), floats(1, 3)),
        "solve solve_triangular": call(DEFINITE, X),
        "sparse_categorical_crossentropy": call(whole(low=0, high=6), FRACTIONS),
        "squeeze": call(real(1, 3), 1),
        "stft": call(real(24), 8, 4, 8),
        "switch": through(lambda f, x: f(tf.shape(x)[0] % 2, [tf.sin, tf.cos], x), X),
        "take take_along_axis": call(ROWS, COUNTS, axis=1),
        "tensordot": call(X, floats(4, 4, 2)),
        "threshold": call(X, 0.3, -1.0),
        "tile": call(X, (2, 1, 3)),
        "top_k": call(ROWS, 3),
        "unfold": call(real(2, 4, 4), 2),
        "unique": call(COUNTS),
        "unravel_index": call(COUNTS, (2, 3)),
        "unstack": call(X, axis=1),
        "vectorize": through(lambda f, x: f(keras.ops.cumsum)(x), ROWS),
        "view": call(X, "int32"),
        "view_as_complex": call(real(3, 2)),
        "vsplit": call(ROWS, [1]),
        "where": call(BOOLEANS, X, X),
        "while_loop": call(lambda x: keras.ops.sum(x) < 500, lambda x: x * 2, POSITIVE),
    }
)

IMAGE = for_each(
    {
        "affine_transform": call(IMAGES, real(8, low=-0.05, high=0.05).then(lambda change: change + TRANSFORM)),
        "crop_images pad_images": call(IMAGES, 1, 2, 0, 1),
        "elastic_transform gaussian_blur hsv_to_rgb rgb_to_grayscale rgb_to_hsv sobel_edges": call(IMAGES),
        "extract_patches": call(IMAGES, 3, 2),
        "extract_patches_3d": call(real(4, 4, 4, 2), 2),
        "map_coordinates": call(ROWS, floats(2, 7, low=-1, high=6), 1, "reflect"),
        "perspective_transform": call(
            IMAGES, real(4, 2).then(lambda x: 0 * x + CORNERS), real(4, 2).then(lambda x: x / 2 + CORNERS)
        ),
        "reconstruct_patches": call(real(2, 2, 12), 2),
        "resize": call(IMAGES, (5, 11)),
        "scale_and_translate": through(
            lambda f, x: f(x, (x.shape[0], 5, 11, 3), [0.6, 1.4], [0.5, -1.0], (1, 2), "cubic"), IMAGES
        ),
        "ssim": call(*[real(12, 12, 3, low=0, high=1)] * 2),
    }
)

ACTIVATIONS = {"threshold": OPS["threshold"]}
