"""Arguments for the functions of TensorFlow that the sweep's guess does not suit."""

import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.tensorflow.sweep.calls import Input, call, complex_valued, for_each, real, through, whole, words
from tests.tensorflow.sweep.keras_functions import (
    BOOLEANS,
    COUNTS,
    DEFINITE,
    FRACTIONS,
    HOLED,
    IMAGES,
    KERNEL,
    POSITIVE,
    ROWS,
    SORTED_IDS,
    VECTOR,
    X,
    lengths,
    sized,
)

SERIES, VOLUMES, CLASSES = real(8, 3), real(4, 4, 4, 2), whole(low=0, high=6)
TRUE_CLASSES = whole(1, low=0, high=6, dtype=np.int64)
CHANNELS, TABLE = floats(3, low=0.5), floats(6, 3)
SPECTRA = complex_valued(3, 4, 5)
PICTURE = real(8, 3, low=0, high=1)


def _boxes(corners):
    return np.concatenate([corners[..., :2] / 2, corners[..., 2:] / 2 + 0.5], -1)


BOXES = real(4, low=0, high=1).then(_boxes)
BOX_LISTS = real(5, 4, low=0, high=1).then(_boxes)


def seeded(*args):
    return through(lambda f, *args: f(*args, seed=tf.random.uniform([2], 0, 2**30, tf.int32)), *args)


def _transposed(x, filters, *sizes):
    return through(lambda f, y: f(y, filters, [tf.shape(y)[0], *sizes], 2, "SAME"), x)


def _over_three_axes(f, x):
    return f(x, [3, 4, 8], [1, 2, 3]) if f.__name__.endswith("fftn") else f(x)


def _factored(*rest):
    return through(lambda f, x, *rest: f(*tf.linalg.lu(x), *rest), X, *rest)


MATH = for_each(
    {
        "accumulate_n add_n": call([X, X, X]),
        "angle conj imag real": call(complex_valued(3)),
        "approx_max_k top_k": call(ROWS, 3),
        "approx_min_k": through(
            lambda f, x: tf.function(lambda: f(x, 3), jit_compile=True)(), ROWS
        ),  # Only XLA has it.
        "betainc": call(FRACTIONS, FRACTIONS, FRACTIONS),
        "bincount": call(COUNTS),
        "confusion_matrix": call(CLASSES, CLASSES),
        "igamma igammac lbeta": through(lambda f, x, y: f(x) if f is tf.math.lbeta else f(x, y), POSITIVE, POSITIVE),
        "in_top_k": call(CLASSES, ROWS, 3),
        "invert_permutation": call(VECTOR.then(np.argsort)),
        "is_finite is_nan": call(HOLED),
        "logical_and logical_or logical_xor": call(BOOLEANS, BOOLEANS),
        "logical_not reduce_all reduce_any": call(BOOLEANS),
        "polygamma": call(POSITIVE.then(np.floor), POSITIVE),
        "polyval": call([X, X, X], X),
        "scalar_mul": call(1.5, X),
        "segment_max segment_mean segment_min segment_prod segment_sum": call(ROWS, SORTED_IDS),
        "sobol_sample": through(lambda f, x: x[:, None] + f(6, 5), ROWS),
        "unsorted_segment_max unsorted_segment_mean unsorted_segment_min unsorted_segment_prod "
        "unsorted_segment_sqrt_n unsorted_segment_sum": call(ROWS, whole(low=-1, high=3), 4),
        "zeta": call(POSITIVE.then(lambda x: x + 1), POSITIVE),
    }
)

NN = {name: MATH[name] for name in ("approx_max_k", "approx_min_k", "in_top_k", "top_k")} | for_each(
    {
        "all_candidate_sampler": call(TRUE_CLASSES, 1, 6, True),
        "atrous_conv2d": call(IMAGES, KERNEL, 2, "SAME"),
        "atrous_conv2d_transpose": through(
            lambda f, x: f(x, floats(3, 3, 2, 3), tf.stack([tf.shape(x)[0], 8, 8, 2]), 2, "SAME"), IMAGES
        ),
        "avg_pool avg_pool2d max_pool max_pool2d max_pool_with_argmax": call(IMAGES, 3, 2, "SAME"),
        "avg_pool1d max_pool1d": call(SERIES, 3, 2, "SAME"),
        "avg_pool3d max_pool3d": call(VOLUMES, 3, 2, "SAME"),
        "batch_norm_with_global_normalization": call(IMAGES, *[CHANNELS] * 4, 1e-3, True),
        "batch_normalization": call(IMAGES, *[CHANNELS] * 4, 1e-3),
        "bias_add": call(IMAGES, CHANNELS),
        "collapse_repeated": call(whole(6, low=0, high=2), lengths(6)),
        "compute_accidental_hits": call(TRUE_CLASSES, np.int64([4, 0, 2, 5]), 1),
        "conv1d": call(SERIES, KERNEL[0], 2, "SAME"),
        "conv1d_transpose": _transposed(SERIES, floats(3, 2, 3), 15, 2),
        "conv2d convolution": call(IMAGES, KERNEL, 2, "SAME"),
        "conv2d_transpose conv_transpose": _transposed(IMAGES, floats(3, 3, 2, 3), 15, 16, 2),
        "conv3d": call(VOLUMES, floats(3, 2, 2, 2, 3), [1, 2, 1, 1, 1], "SAME"),
        "conv3d_transpose": _transposed(VOLUMES, floats(3, 2, 2, 3, 2), 7, 8, 8, 3),
        "ctc_beam_search_decoder ctc_greedy_decoder": call(real(6, 4).then(lambda x: x.swapaxes(0, 1)), lengths(6)),
        "ctc_loss": call(whole(2, low=1, high=4), real(6, 4), lengths(2), lengths(6), logits_time_major=False),
        "ctc_unique_labels": call(COUNTS),
        "depth_to_space space_to_depth": call(real(4, 4, 4), 2),
        "depthwise_conv2d": call(IMAGES, KERNEL, [1, 2, 2, 1], "SAME"),
        "depthwise_conv2d_backprop_filter": call(IMAGES, KERNEL.shape, real(8, 8, 6), [1] * 4, "SAME"),
        "depthwise_conv2d_backprop_input": through(
            lambda f, y: f([tf.shape(y)[0], 8, 8, 3], KERNEL, y, [1] * 4, "SAME"), real(8, 8, 6)
        ),
        "dilation2d erosion2d": call(IMAGES, floats(2, 3, 3), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
        "dropout": call(X, 0.3),
        "embedding_lookup": call(TABLE, COUNTS, max_norm=1.5),
        "embedding_lookup_sparse safe_embedding_lookup_sparse": through(
            lambda f, ids: f(tf.constant(TABLE), tf.sparse.from_dense(ids), None), COUNTS
        ),
        "fixed_unigram_candidate_sampler": call(TRUE_CLASSES, 1, 3, True, 6, unigrams=[1, 2, 3, 1, 5, 2]),
        "fractional_avg_pool fractional_max_pool": call(IMAGES, [1, 1.5, 1.4, 1]),
        "learned_unigram_candidate_sampler": call(TRUE_CLASSES, 1, 3, True, 6),
        "local_response_normalization lrn": call(IMAGES),
        "moments sufficient_statistics": call(X, [0, 2]),
        "nce_loss sampled_softmax_loss": call(TABLE, floats(6), TRUE_CLASSES, real(3), 3, 6),
        "normalize_moments": call(4.0, X, POSITIVE, X),
        "pool": call(IMAGES, [2, 2], "AVG", padding="SAME", dilations=[1, 1]),
        "separable_conv2d": call(IMAGES, KERNEL, floats(1, 1, 6, 2), [1] * 4, "SAME"),
        "sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits": call(FRACTIONS, ROWS),
        "space_to_batch": call(IMAGES, [2, 3], [[0, 0], [1, 0]]),
        "sparse_softmax_cross_entropy_with_logits": call(CLASSES, ROWS),
        "weighted_moments": call(X, [0, 2], POSITIVE),
        "with_space_to_batch": call(
            IMAGES, [2, 2], "VALID", lambda x, num_spatial_dims, padding: tf.nn.max_pool(x, 2, 1, padding)
        ),
    }
)

IMAGE = for_each(
    {
        "adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation central_crop random_brightness "
        "random_hue": call(IMAGES, 0.4),
        "adjust_jpeg_quality": call(PICTURE, 60),
        "combined_non_max_suppression": call(BOX_LISTS.then(lambda x: x[:, :, None]), real(5, 3), 2, 4),
        "convert_image_dtype": call(IMAGES, tf.uint8),
        "crop_and_resize": call(IMAGES, BOXES, whole(low=0, high=2), [3, 5]),
        "crop_to_bounding_box": call(IMAGES, 1, 2, 5, 4),
        "decode_and_crop_jpeg": through(lambda f, x: f(x[0], [0, 0, 2, 2]), words()),
        "decode_bmp decode_gif decode_image decode_jpeg decode_jxl decode_png decode_webp extract_jpeg_shape "
        "is_jpeg": through(lambda f, x: f(x[0]), words()),
        "draw_bounding_boxes": call(IMAGES, BOX_LISTS, floats(2, 3)),
        "encode_jpeg encode_png": call(whole(8, 3, low=0, high=256, dtype=np.uint8)),
        "extract_glimpse": call(IMAGES, [3, 4], real(2, low=-0.3, high=0.3), noise="zero"),
        "extract_patches": call(IMAGES, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 2, 1], "SAME"),
        "generate_bounding_box_proposals": call(real(2, 2, 1), real(2, 2, 4), real(5), floats(2, 2, 4)),
        "grayscale_to_rgb": call(real(8, 8, 1)),
        "non_max_suppression non_max_suppression_padded": call(BOXES, VECTOR, 3),
        "non_max_suppression_overlaps": call(Input(lambda n, seed: floats(n, n, low=0, high=1)), VECTOR, 3),
        "non_max_suppression_with_scores": call(BOXES, real(low=0, high=1), 3, soft_nms_sigma=0.5),
        "pad_to_bounding_box": call(IMAGES, 1, 2, 10, 11),
        "psnr ssim": call(*[real(12, 12, 3, low=0, high=1)] * 2, 1.0),
        "random_contrast random_saturation": call(IMAGES, 0.5, 1.5),
        "random_crop": call(IMAGES, [2, 5, 4, 3]),
        "random_jpeg_quality": call(PICTURE, 60, 90),
        "resize": call(IMAGES, [5, 11]),
        "resize_with_crop_or_pad resize_with_pad": call(IMAGES, 5, 11),
        "sample_distorted_bounding_box": call([20, 30, 3], BOX_LISTS),
        "ssim_multiscale": through(lambda f, x: f(x, x * x, 1.0, (0.4, 0.6), 5), real(12, 12, 3, low=0, high=1)),
        "stateless_random_brightness stateless_random_hue": seeded(IMAGES, 0.4),
        "stateless_random_contrast stateless_random_saturation": seeded(IMAGES, 0.5, 1.5),
        "stateless_random_crop": seeded(IMAGES, [2, 5, 4, 3]),
        "stateless_random_flip_left_right stateless_random_flip_up_down": seeded(IMAGES),
        "stateless_random_jpeg_quality": seeded(PICTURE, 60, 90),
        "stateless_sample_distorted_bounding_box": seeded([20, 30, 3], BOX_LISTS),
    }
)

LINALG = for_each(
    {
        "band_part": call(X, 1, 2),
        "banded_triangular_solve": call(real(2, 4, low=1, high=2), X),
        "cholesky eigh eigvalsh inv logdet sqrtm": call(DEFINITE),
        "cholesky_solve lstsq solve triangular_solve": call(DEFINITE, X),
        "cross": call(real(3), real(3)),
        "eigh_tridiagonal": call(ROWS.then(np.ravel), ROWS.then(lambda x: x.ravel()[1:])),
        "einsum": call("bij,bkj->bik", X, X),
        "eye": sized(lambda f, n: f(n, 3)),
        "global_norm": call([X, ROWS]),
        "logm": call(complex_valued(3, 3)),
        "lu_matrix_inverse lu_reconstruct": _factored(),
        "lu_solve": _factored(X),
        "matvec set_diag": call(X, real(4)),
        "tensor_diag_part": call(Input(lambda n, seed: floats(n, n))),
        "tensordot": call(X, floats(4, 4, 2), 2),
        "tridiagonal_matmul tridiagonal_solve": call(real(3, 4).then(lambda x: x + np.float32([[0], [5], [0]])), X),
    }
)

SIGNAL = for_each(
    {
        "fft fft2d fft3d ifft ifft2d ifft3d irfft irfft2d irfft3d": call(SPECTRA),
        "fftnd ifftnd": through(_over_three_axes, complex_valued(3, 4, 8)),
        "irfftnd": through(_over_three_axes, SPECTRA),
        "rfftnd": through(_over_three_axes, real(3, 4, 8)),
        "frame mdct stft": through(lambda f, x: f(x, 8) if f is tf.signal.mdct else f(x, 8, 3), real(24)),
        "hamming_window hann_window kaiser_window": sized(lambda f, n: f(n)),
        "inverse_stft": call(complex_valued(4, 5), 8, 3),
        "inverse_stft_window_fn": sized(lambda f, n: f(3)(4 * n, tf.float32)),
        "kaiser_bessel_derived_window vorbis_window": sized(lambda f, n: f(2 * n)),
        "linear_to_mel_weight_matrix": sized(lambda f, n: f(6, 8 * n + 1)),
        "overlap_and_add": call(X, 3),
        "rfft rfft2d rfft3d": call(real(3, 4, 6)),
    }
)

BITWISE = {"invert": call(whole(6))} | for_each(
    {"bitwise_and bitwise_or bitwise_xor": call(whole(6), whole(6)), "left_shift right_shift": call(whole(6), COUNTS)}
)
