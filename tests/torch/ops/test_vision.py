"""torchvision's operators. `make test-torchvision` runs these tests."""

import pytest
import torch

import yobx
from tests.support import assert_same, fails, op_counts, run
from tests.torch.oracle import Module, alive, check, expected, rand, spoiled, whole

pytestmark = pytest.mark.torchvision


@pytest.fixture(scope="module")
def ops():
    import torchvision

    return torchvision.ops


def exact(function, *feeds, **options):
    converted = check(function, *feeds, reference_engine=False, **options)
    report = converted.verify()
    assert report.ok, report
    return converted


def boxes(count, low=0, high=8, seed=0):
    corners = rand(count, 2, low=low, high=high, seed=seed)
    return torch.cat([corners, corners + rand(count, 2, low=0, high=6, seed=seed + 1)], 1)


def detections(dtype):
    """Ordinary ones, none, ties in the scores and at the threshold, degenerate boxes, and NaN."""
    feeds = [(boxes(count), rand(count)) for count in (6, 0, 1, 300)]
    feeds.append((boxes(200).round(), whole(200, low=0, high=3).float()))
    feeds.append((torch.tensor([[0, 0, 10, 1], [0, 0, 3, 1], [0, 0, 5, 1], [0, 0, 10, 1.0]]), torch.zeros(4)))
    feeds.append((whole(150, 4, low=-3, high=4).float(), rand(150)))
    feeds.append((spoiled(boxes(40)), spoiled(rand(40))))
    distinct = rand(1200).argsort().float()  # Past 1000 boxes, `batched_nms` leaves the order of ties open.
    feeds += [(boxes(1200), distinct), (spoiled(boxes(1200)), spoiled(distinct + 1))]
    return [(corners.to(dtype), scores.to(dtype)) for corners, scores in feeds]


@pytest.mark.parametrize(
    ("threshold", "dtype"), [*((at, torch.float32) for at in (0.3, 0.5, 0.0, 1.0, 1.5, -0.1)), (0.3, torch.float64)]
)
def test_nms(ops, threshold, dtype):
    converted = exact(lambda corners, scores: ops.nms(corners, scores, threshold), *detections(dtype))
    assert ("NonMaxSuppression" in op_counts(converted.proto)) == (threshold >= 0 and dtype is torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_batched_nms(ops, dtype):
    batched_nms = ops.batched_nms  # As after `from torchvision.ops import batched_nms`.
    feeds = [(*feed, whole(len(feed[0]), low=-1, high=3)) for feed in detections(dtype)]
    exact(lambda corners, scores, classes: batched_nms(corners, scores, classes, iou_threshold=0.3), *feeds)


def test_nms_between_a_threshold_and_a_limit(ops):
    def best(corners, scores, classes):
        is_likely = scores > 0.5
        corners, scores, classes = corners[is_likely], scores[is_likely], classes[is_likely]
        kept = ops.batched_nms(ops.clip_boxes_to_image(corners, (9, 9)), scores, classes, 0.4)[:5]
        return corners[kept], scores[kept], ops.box_iou(corners[kept], corners[kept])

    feeds = [(boxes(count), rand(count), whole(count, low=0, high=3)) for count in (12, 90, 1, 0)]
    exact(best, *feeds, (boxes(3), torch.zeros(3), whole(3)))


def regions(batch, corners):
    return torch.cat([whole(len(corners), 1, low=0, high=batch).float(), corners], 1)


def images_and_regions():
    """Ordinary regions, none, some outside the image, some on whole and half pixels, and some without area."""
    points = boxes(9)[:, [0, 1, 0, 1]]
    for shape, corners in (
        ((2, 12, 9, 11), boxes(5)),
        ((1, 12, 5, 4), boxes(0)),
        ((3, 12, 7, 6), boxes(60, low=-12, high=16)),
        ((2, 12, 8, 8), boxes(60, low=-3).round()),
        ((1, 12, 1, 1), boxes(3, low=-2, high=1)),
        ((2, 12, 6, 7), torch.cat([points, points + torch.tensor([0, 0, 3, 0])])),
    ):
        yield rand(*shape), regions(shape[0], corners)


POOLS = {
    **{
        f"roi_align {samples} {is_aligned}": ("roi_align", {"sampling_ratio": samples, "aligned": is_aligned})
        for samples in (-1, 2)
        for is_aligned in (False, True)
    },
    "roi_pool": ("roi_pool", {}),
    "ps_roi_align -1": ("ps_roi_align", {}),
    "ps_roi_align 2": ("ps_roi_align", {"sampling_ratio": 2}),
    "ps_roi_pool": ("ps_roi_pool", {}),
}


@pytest.mark.parametrize("scale", [1.0, 0.5, 0.3])
@pytest.mark.parametrize("case", POOLS)
def test_pooling_regions(ops, case, scale):
    name, options = POOLS[case]

    def pool(x, rois):
        return getattr(ops, name)(x, rois, (2, 3), scale, **options)

    inverted = regions(2, boxes(20)[:, [2, 3, 0, 1]])
    not_finite = spoiled(rand(2, 12, 5, 5)), regions(2, boxes(30, low=-3))
    if name == "ps_roi_align":  # A sample outside the image is 0 here, and 0 times the first pixel in `roi_align`.
        not_finite[0][..., 0, 0] = 1
    converted = exact(pool, *images_and_regions(), (rand(2, 12, 8, 9), inverted), not_finite, atol=1e-5)
    assert fails(converted.proto, rand(2, 12, 4, 4), torch.tensor([[2, 0, 0, 1, 1.0]]))


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_a_list_of_boxes_for_each_image(ops, name):
    feeds = [(rand(2, 3, 8, n + 5), boxes(n), boxes(m, seed=3)) for n, m in ((3, 2), (0, 4), (1, 0), (0, 0))]
    exact(lambda x, first, second: getattr(ops, name)(x, [first, second], 2), *feeds, atol=1e-5)


@pytest.mark.parametrize("name", ["roi_align", "ps_roi_align", "ps_roi_pool"])
def test_regions_in_float64(ops, name):
    feeds = [(x.double(), rois.double()) for x, rois in images_and_regions()]
    exact(lambda x, rois: getattr(ops, name)(x, rois, 2, 0.3), *feeds, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("has_mask", "offset_groups", "options"),
    [
        (False, 1, {"padding": 1}),
        (True, 2, {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}),
        (True, 4, {"bias": False, "dilation": 2, "padding": 2, "stride": 3}),
    ],
)
def test_deformable_convolution(ops, has_mask, offset_groups, options, dtype):
    def forward(self, x):
        offsets, mask = self.offsets(x).split([12 * offset_groups, 6 * offset_groups], 1)
        return self.conv(x, offsets * 3, mask.sigmoid() if has_mask else None)

    window = {name: value for name, value in options.items() if name in ("stride", "padding", "dilation")}
    offsets = torch.nn.Conv2d(4, 18 * offset_groups, (3, 2), **window)
    module = alive(Module(forward, conv=ops.DeformConv2d(4, 6, (3, 2), **options), offsets=offsets)).to(dtype)
    shapes = (2, 4, 6, 7), (3, 4, 9, 5), (1, 4, 1, 1), (0, 4, 5, 5)
    exact(module, *(rand(*shape).to(dtype) for shape in shapes), atol=1e-4 if dtype is torch.float32 else 1e-12)


def test_deformable_convolution_at_whole_offsets_and_outside_the_image(ops):
    weight = rand(3, 2, 2, 2)
    feeds = [
        (rand(2, 2, 5, 5), offsets) for offsets in (whole(2, 8, 4, 4, low=-6, high=7) / 2, rand(2, 8, 4, 4) * 1e12)
    ]
    exact(lambda x, offsets: ops.deform_conv2d(x, offsets, weight), *feeds, atol=1e-5)


@pytest.mark.parametrize("kind", ["ssd", "retinanet", "fcos", "faster_rcnn", "faster_rcnn_with_pyramid"])
def test_a_small_detector(ops, kind):
    from torchvision.models import detection

    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 32
    sizes = {"min_size": 32, "max_size": 48}
    anchors = detection.anchor_utils.AnchorGenerator(((8, 16),), ((0.5, 1.0),))
    if kind == "ssd":
        backbone.out_channels = [32]
        model = detection.ssd.SSD(backbone, detection.anchor_utils.DefaultBoxGenerator([[2]]), (32, 32), 3)
    elif kind == "retinanet":
        model = detection.RetinaNet(backbone, 3, anchor_generator=anchors, score_thresh=0.005, **sizes)
    elif kind == "fcos":
        anchors = detection.anchor_utils.AnchorGenerator(((8,),), ((1.0,),))
        model = detection.FCOS(backbone, 3, anchor_generator=anchors, score_thresh=0.05, **sizes)
    else:
        if kind.endswith("pyramid"):
            backbone = Module(lambda self, x: {"0": (y := self.body(x)), "1": y[..., ::2, ::2]}, body=backbone)
            backbone.out_channels = 32
            anchors = detection.anchor_utils.AnchorGenerator(((8,), (16,)), ((0.5, 1.0),) * 2)
        pool = ops.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=16)
        model = detection.FasterRCNN(backbone, 3, rpn_anchor_generator=anchors, box_roi_pool=pool, **sizes)
    # The order of equal scores in `topk` is open. Padding would give such scores, and so would the heads' tiny weights.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    example, *images = (rand(3, 40, 40, low=0, high=1, seed=seed) for seed in range(3))
    converted = yobx.to_onnx(model.eval(), ([example],))
    for image in images:
        want = expected(lambda x: model([x]), [image])
        assert len(want[0]) > 1
        assert_same(run(converted.proto, image), want, atol=1e-4)
    assert converted.verify([[image] for image in images]).ok
