import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, check, every_way, unary

I, R = tf.image, tf.raw_ops  # noqa: E741
IMAGES = [floats(2, 9, 12, 3, low=0, high=1), floats(1, 4, 5, 3, low=0, high=1), floats(1, 1, 2, 3, low=0, high=1)]
METHODS = ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
COLOURS = np.float32(
    [[[[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0.2], [0.1, 0.7, 0.7], [1, 0, 1], [200, 30, 90], [-1, -2, 0.5]]]]
)


def resized(method):
    def resize(x, size):
        return [I.resize(x, size, method, antialias=flag) for flag in (False, True)]

    return Case(
        resize,
        [[x, np.int32(size)] for x in IMAGES for size in ((3, 4), (7, 13))] + [[IMAGES[0], np.int32([1, 1])]],
        atol=5e-6,
    )


def old_resizes(x):
    resizes = R.ResizeBicubic, R.ResizeArea, R.ResizeNearestNeighbor, R.ResizeBilinear
    return [
        f(images=x, size=size, align_corners=flag)
        for f in resizes
        for flag in (True, False)
        for size in ((1, 7), (6, 3))
    ]


def crops(x, boxes, chosen):
    return [
        I.crop_and_resize(x, boxes, chosen, size, method, 7.0)
        for method in ("bilinear", "nearest")
        for size in ((3, 4), (1, 1))
    ]


def warps(x, transforms):
    settings = {"images": x, "transforms": transforms, "output_shape": [6, 7], "fill_value": 3.0}
    modes = ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    return [
        R.ImageProjectiveTransformV3(interpolation=how, fill_mode=mode, **settings)
        for how in ("NEAREST", "BILINEAR")
        for mode in modes
    ]


def colours(x):
    hsv = I.rgb_to_hsv(x)
    return (
        hsv,
        I.hsv_to_rgb(hsv),
        I.adjust_hue(x, 0.3),
        I.adjust_hue(x, -0.8),
        I.adjust_saturation(x, 1.7),
        I.adjust_contrast(x, 0.4),
    )


def glimpses(x, offsets):
    flags = [(a, b) for a in (True, False) for b in (True, False)]
    settings = {"input": x, "size": [3, 4], "offsets": offsets, "uniform_noise": False, "noise": "zero"}
    return [f(centered=a, normalized=b, **settings) for f in (R.ExtractGlimpse, R.ExtractGlimpseV2) for a, b in flags]


TRANSFORMS = np.float32([[1.31, 0.43, -7.7, -0.37, 2.13, 9.9, 0.01, 0.02], [1, 0, 0.5, 0, 1, -2.5, 0, 0]])

test_images = every_way(
    {
        **{method: resized(method) for method in METHODS},
        "old_resizes": unary(old_resizes, *IMAGES, atol=5e-6),
        "integer_pixels": unary(
            lambda x: [I.resize(x, (3, 4), m) for m in METHODS],
            ints(1, 5, 7, 1, low=0, high=256, dtype=np.uint8),
            atol=2e-4,
        ),
        "scale_and_translate": unary(
            lambda x: [
                R.ScaleAndTranslate(images=x, size=[6, 5], scale=[0.6, 1.7], translation=[1.2, -2.1], kernel_type=k)
                for k in ("box", "lanczos1", "triangle")
            ],
            *IMAGES,
            atol=5e-6,
        ),
        "crop_and_resize": Case(
            crops,
            [
                [x, floats(n, 4, low=-0.2, high=1.2), ints(n, low=0, high=len(x))]
                for x, n in zip(IMAGES, (6, 0, 2), strict=True)
            ]
            + [[IMAGES[0], np.float32([[0, 0, 1, 1], [1, 1, 0, 0]]), np.int32([1, 0])]],
            atol=5e-6,
        ),
        "projective": Case(
            warps, [[IMAGES[0], TRANSFORMS], [IMAGES[0], TRANSFORMS[:1]], [IMAGES[2], TRANSFORMS[:1]]], atol=2e-5
        ),
        "colours": unary(colours, *IMAGES[:2], COLOURS, atol=2e-6),
        "glimpses": Case(glimpses, [[x, floats(len(x), 2, low=-0.9, high=1.4)] for x in IMAGES]),
        "drawn_boxes": Case(
            lambda x, boxes, colours: (
                I.draw_bounding_boxes(x, boxes, colours),
                I.draw_bounding_boxes(x[..., :1], boxes, None),
            ),
            [
                [IMAGES[0], np.sort(floats(2, n, 4, low=-0.3, high=1.3)), floats(k, 4)]
                for n, k in ((3, 2), (12, 0), (0, 1))
            ],
        ),
    }
)


def test_a_resize_to_a_computed_size_inside_a_loop():
    def pyramid(x):
        def step(i, total):
            return i + 1, total + tf.reduce_sum(tf.image.resize(x, tf.shape(x)[1:3] * i + [1, 2]), [1, 2])

        return tf.while_loop(lambda i, _: i < 3, step, [0, x[:, 0, 0]])[1]

    check(unary(pyramid, floats(1, 3, 4, 2), floats(2, 5, 2, 2), atol=1e-4))
