import struct
from types import SimpleNamespace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import yobx
from tests.support import assert_same, floats, ints, op_counts, run, session_for
from tests.tflite.support import XNNPACK, LiteRT, check, constant, convert, file_of, single_op, tensor
from yobx.tflite.graph import Op
from yobx.tflite.registry import BUILT_IN

SAME, VALID = 1, 2


@pytest.mark.parametrize(
    ("padding", "kernel", "size"), [(SAME, 2, (6, 8)), (SAME, 3, (5, 8)), (VALID, 3, (7, 9)), (VALID, 3, (8, 9))]
)
def test_transposed_convolution_with_bias(padding, kernel, size):
    inputs = [tensor((None, 3, 8 if padding == SAME else 7, 2)), constant(floats(4, kernel, 3, 2)), constant(floats(4))]
    settings = struct.pack("<3i", padding, 1, 2)
    content = single_op("Convolution2DTransposeBias", inputs, tensor((None, *size, 4)), custom_options=settings)
    assert op_counts(check(content, kernels=XNNPACK, atol=1e-5).proto)["ConvTranspose"] == 1


def pool_options(padding, height, width):
    return struct.pack("<10i", padding, width, height, width, height, *[0] * 5)


@pytest.mark.parametrize(
    ("padding", "size", "pooled"), [(SAME, (4, 6), (2, 2)), (SAME, (5, 7), (3, 3)), (VALID, (5, 7), (2, 2))]
)
def test_unpooling_puts_values_where_the_pool_found_its_first_maximum(padding, size, pooled):
    x, y = tensor((1, *size, 3)), tensor((1, pooled[0] * 2, pooled[1] * 3, 3))
    largest, indices, other = (tensor((1, *pooled, 3)) for _ in range(3))
    ops = [
        Op("MaxPoolingWithArgmax2D", [x], [largest, indices], custom_options=pool_options(padding, 2, 3)),
        Op("MaxUnpooling2D", [other, indices], [y], custom_options=pool_options(VALID, 2, 3)),
    ]
    feeds = [[image, floats(*other.shape)] for image in (floats(*x.shape), ints(*x.shape, low=-2, high=1).astype("f"))]
    converted = check(file_of([x, other], [largest, indices, y], ops), *feeds, kernels=XNNPACK, rtol=0, atol=0)
    assert converted.verify().ok


@pytest.mark.parametrize(
    ("op_type", "settings", "reason"),
    [
        ("MaxUnpooling2D", pool_options(VALID, 2, 2), "must come from a MaxPoolingWithArgmax2D"),
        ("MaxUnpooling2D", struct.pack("<5i", VALID, 1, 1, 2, 2), "strides differ"),
        ("MaxUnpooling2D", b"\1\0", "need 20 bytes"),
        ("MaxUnpooling2D", bytes(40), "no valid padding"),
    ],
)
def test_refusals_of_mediapipe_ops(op_type, settings, reason):
    content = single_op(op_type, [tensor((1, 2, 2, 1)), tensor((1, 2, 2, 1))], tensor(), custom_options=settings)
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        convert(content)


def detector(quantized=False, background=1, coordinates=4, batch=1, result_type="FLOAT32", **settings):
    defaults = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.3}
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "nms_score_threshold": 0.5}
    anchors = ints(40, 4, low=20, high=120, dtype=np.uint8)
    shapes = (batch, 40, coordinates), (batch, 40, 3 + background)
    if quantized:
        inputs = [
            tensor(shapes[0], "UINT8", 0.03, 120),
            tensor(shapes[1], "UINT8", 1 / 8),
            constant(anchors, scale=0.01),
        ]
    else:
        inputs = [*map(tensor, shapes), constant(anchors.astype("f") / 100)]
    stored = bytes(flexbuffers.Dumps(defaults | scales | settings))
    results = [tensor((), result_type) for _ in range(4)]
    return single_op("TFLite_Detection_PostProcess", inputs, results, custom_options=stored)


@pytest.mark.parametrize(
    "settings",
    [
        {"quantized": True, "coordinates": 6, "result_type": "UINT8"},
        {"quantized": True, "use_regular_nms": True, "background": 0},
        {"max_classes_per_detection": 2, "background": 0},
        {"max_classes_per_detection": 5, "coordinates": 8},
        {"use_regular_nms": True, "detections_per_class": 2, "max_classes_per_detection": 2},
    ],
    ids=str,
)
def test_detection(settings):
    content = detector(**settings)
    converted, litert = convert(content), LiteRT(content)
    session, shapes = session_for(converted.proto), [x["shape"] for x in litert.interpreter.get_input_details()]
    width = 1 if settings.get("use_regular_nms") else settings.get("max_classes_per_detection", 1)
    counts = set()
    for seed, highest in enumerate([8, 8, 5, 4]):  # In levels, scores tie all the time, and 4 is the threshold itself.
        if settings.get("quantized"):
            feed = [
                ints(*x, low=0, high=n, dtype=np.uint8, seed=seed) for x, n in zip(shapes, (256, highest), strict=True)
            ]
        else:
            feed = [floats(*shapes[0], seed=seed), floats(*shapes[1], low=-2, high=highest / 8, seed=seed)]
        *want, count = litert(*feed)
        rows = np.arange(want[0].shape[1])
        for result in want:  # The kernel leaves the other rows unwritten.
            result[:, (rows // width >= count) | (rows % width >= 3)] = 0
        assert_same(run(session, *feed), [*want, count], 1e-5, 1e-6)
        counts.add(count.item())
    assert 0 in counts
    assert max(counts) > 4


def test_verify_ignores_the_rows_that_the_detection_kernel_leaves_unwritten():
    many, none = ([floats(1, 40, 4), floats(1, 40, 4, low=-1, high=high)] for high in (1, 0))
    converted = convert(detector())
    assert converted.verify(feeds=[many, none]).ok
    assert converted.verify().ok


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"batch": 2}, "batch size must be 1"),
        ({"background": 2}, "has 3 classes, and gets 5 scores"),
        ({"num_classes": 0}, "must be positive"),
        ({"nms_iou_threshold": 0.0}, "above 0"),
        ({"max_detections": 2**30}, "limit is 2 GiB"),
    ],
)
def test_refusals_of_detection(settings, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        convert(detector(**settings))


@pytest.mark.parametrize(("sigma", "limit"), [(None, 9), (None, None), (0.0, 9), (0.4, 9), (0.4, None)])
def test_suppression(sigma, limit):
    inputs = [tensor((None, 4)), tensor((None,)), tensor((), "INT32") if limit is None else constant(limit), tensor()]
    inputs += [constant(0.1)] if sigma is None else [constant(0.1), constant(sigma)]
    results = [tensor((), "INT32"), *([] if sigma is None else [tensor()]), tensor((), "INT32")]
    content = single_op(f"NON_MAX_SUPPRESSION_V{4 if sigma is None else 5}", inputs, results)
    half_covered = np.array([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]], "f"), np.array([0.9, 0.8, 0.7], "f")
    with_a_line = np.array([[0, 0, 1, 1], [3, 3, 3, 4], [5, 5, 6, 6], [7, 7, 8, 8]], "f"), np.array([4, 3, 2, 1], "f")
    random = [(floats(n, 4, low=0, high=1, seed=n), floats(n, low=0, high=1, seed=n)) for n in (30, 6, 0)]
    feeds = [
        [*boxes, *([np.int32(7)] if limit is None else []), np.float32(threshold)]
        for boxes in (half_covered, with_a_line, *random)
        for threshold in (0.5, 0, 1)
    ]
    check(content, *feeds)


def test_verify_accepts_any_order_of_equal_scores_that_the_kernel_leaves_open():
    assert convert(detector(quantized=True, max_classes_per_detection=2)).verify().ok
    inputs = [tensor((30, 4)), tensor((30,)), constant(9), constant(0.5), constant(0.1)]
    content = single_op("NON_MAX_SUPPRESSION_V4", inputs, [tensor((), "INT32"), tensor((), "INT32")])
    assert convert(content).verify(feeds=[[floats(30, 4), x] for x in (floats(30), np.ones(30, "f"))]).ok


def test_verify_holds_a_single_best_class_to_the_kernels_order():
    def last_of_equal_classes(g, sts, outputs, op):
        boxes, classes, scores, count = BUILT_IN[op.type](
            g, SimpleNamespace(value_of=lambda x: sts[x.name]), outputs, op
        )
        return boxes, g.op.Sub(2.0, classes), scores, count

    converted = convert(detector(), extra_converters={"TFLite_Detection_PostProcess": last_of_equal_classes})
    assert not converted.verify(feeds=[[floats(1, 40, 4), np.ones((1, 40, 4), "f")]]).ok
