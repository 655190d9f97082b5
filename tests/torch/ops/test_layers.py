import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import yobx
from tests.support import nested_op_counts, op_counts, run
from tests.torch.oracle import Module, alive, check, rand, spoiled, whole

IMAGES = rand(2, 4, 9, 8), rand(1, 4, 12, 7), rand(3, 4, 6, 11)
SEQUENCES = rand(2, 5, 4), rand(3, 9, 4), rand(1, 1, 4)

WHOLE = {
    "Gemm": (nn.Linear(4, 3), [rand(2, 4), rand(0, 4)]),
    "MatMul": (nn.Linear(4, 3), SEQUENCES),
    "LayerNormalization": (nn.LayerNorm(4), [*SEQUENCES, rand(0, 2, 4), spoiled(rand(2, 9, 4))]),
    "BatchNormalization": (nn.BatchNorm2d(4), [*IMAGES, rand(0, 4, 2, 2)]),
    "Gelu": (nn.GELU(), SEQUENCES),
    "Conv": (nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2), [*IMAGES, rand(0, 4, 5, 5)]),
    "ConvTranspose": (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), IMAGES),
    "Resize": (nn.Upsample(scale_factor=2), [*IMAGES, rand(0, 4, 2, 2)]),
    "AveragePool": (nn.AvgPool2d(3, 2, 1), IMAGES),
}


@pytest.mark.parametrize("op_type", WHOLE)
def test_what_onnx_has_whole_stays_whole(op_type):
    layer, feeds = WHOLE[op_type]
    counts = op_counts(check(alive(layer), *feeds).proto)
    assert counts[op_type] == 1 and counts.total() <= 2, counts


LAYERS = {
    "same padding": (nn.Conv2d(4, 2, (4, 3), padding="same", dilation=(1, 2)), IMAGES),
    "reflected padding": (nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"), IMAGES),
    "no batch": (nn.Sequential(nn.Conv1d(4, 2, 3), nn.MaxPool1d(2), nn.AvgPool1d(2)), [rand(4, 9), rand(4, 14)]),
    "three axes": (nn.Sequential(nn.Conv3d(1, 2, 2), nn.ConvTranspose3d(2, 1, 2, 2)), [x[:, None] for x in IMAGES]),
    "long output padding": (nn.ConvTranspose2d(4, 2, 2, 1, 1, 2, groups=2, dilation=3), IMAGES),
    "group norm": (nn.GroupNorm(2, 4), [*IMAGES, rand(0, 4, 2, 2)]),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), IMAGES),
    "instance norm with statistics": (nn.InstanceNorm2d(4, track_running_stats=True), IMAGES),
    "batch norm without statistics": (nn.BatchNorm2d(4, track_running_stats=False), IMAGES),
    "batch norm of rows": (nn.BatchNorm1d(4, affine=False), [rand(2, 4), rand(1, 4)]),
    "rms norm": (nn.RMSNorm(4), SEQUENCES),
    "layer norm over dynamic axes": (Module(lambda self, x: F.layer_norm(x, x.shape[1:])), SEQUENCES),
    "local response": (nn.LocalResponseNorm(3), IMAGES),
    "prelu": (nn.PReLU(4), IMAGES),
    "dropouts": (nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), nn.RReLU()), IMAGES),
    "adaptive average": (nn.AdaptiveAvgPool2d((4, 13)), IMAGES),
    "adaptive maximum": (nn.AdaptiveMaxPool2d((5, 3), return_indices=True), [*IMAGES, spoiled(rand(2, 4, 3, 3))]),
    "pixel shuffles": (nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)), IMAGES),
    "unfold and fold": (Module(lambda self, x: F.fold(F.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2)), IMAGES),
    "unpooling": (
        Module(lambda self, x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)),
        IMAGES,
    ),
    "weight norm": (nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), SEQUENCES),
    "transformer": (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), SEQUENCES),
    "attention with weights": (
        Module(lambda self, x: self.layer(x, x[:1], x[:1]), layer=nn.MultiheadAttention(4, 2)),
        SEQUENCES,
    ),
    "einsum": (
        Module(
            lambda self, x: [
                torch.einsum("bik,bjk", x, x),
                torch.einsum("...i,j->...", x, x[0, 0]),
                torch.einsum("bij,bij->b", x, x[..., :1]),
            ]
        ),
        SEQUENCES,
    ),
    "losses": (
        Module(
            lambda self, x: [F.cross_entropy(x.mT, (x[..., 0] > 0).long(), label_smoothing=0.1), F.huber_loss(x, x * 3)]
        ),
        SEQUENCES,
    ),
    "cell": (Module(lambda self, x: self.cell(x[:, 0]), cell=nn.LSTMCell(4, 3)), SEQUENCES),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layers(name):
    layer, feeds = LAYERS[name]
    check(alive(layer), *feeds, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["same padding", "three axes", "group norm", "batch norm of rows", "transformer", "adaptive average"]
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_float64_keeps_its_precision(name):
    layer, feeds = LAYERS[name]
    check(alive(copy.deepcopy(layer).double()), *(x.double() for x in feeds), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(64), nn.GroupNorm(1, 2), nn.InstanceNorm1d(2)], ids=lambda norm: type(norm).__name__
)
def test_normalising_values_far_from_zero(norm):
    check(norm, rand(3, 2, 64) + 1000, atol=2e-3)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"), [(2, 2, 0, 1), (3, 2, 1, 1), (2, 3, 1, 1), (3, 3, 1, 2), (1, 2, 0, 1)]
)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools(kernel, stride, padding, dilation, ceil_mode):
    def function(x):
        window = kernel, stride, padding
        largest = [
            F.max_pool2d(x, *window, dilation, ceil_mode, return_indices=with_indices) for with_indices in (False, True)
        ]
        return largest, [F.avg_pool2d(x, *window, ceil_mode, *how) for how in ((True,), (False,), (True, 5))]

    hidden = torch.full((1, 4, 5, 5), -torch.inf)
    check(function, *IMAGES, spoiled(rand(2, 4, 5, 10)), hidden, whole(2, 4, 7, 6, low=0, high=2).float())
    check(function, IMAGES[0])


SCALES = 2, 3, 0.5, 0.7, 1.1, 1.5, (2, 2.6)


@pytest.mark.parametrize(
    "options",
    [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
    + [
        pytest.param({"mode": mode, **more}, marks=[pytest.mark.slow] if more and mode == "bicubic" else [])
        for mode in ("bilinear", "bicubic")
        for more in ({}, {"align_corners": True}, {"antialias": True})
    ],
    ids=str,
)
def test_interpolation(options):
    def function(x):
        by_size = [F.interpolate(x, size, **options) for size in ((5, 17), (1, 1), (x.shape[3], 2 * x.shape[2] + 1))]
        return by_size, [F.interpolate(x, scale_factor=scale, **options) for scale in SCALES]

    # `onnx.reference` takes the wrong neighbours for a coordinate that is within a rounding of a whole number.
    reference_engine = options["mode"] not in ("bilinear", "bicubic")
    check(function, *IMAGES, rand(1, 4, 30, 10), atol=2e-5, reference_engine=reference_engine)
    check(function, rand(1, 2, 10, 6), atol=2e-5, reference_engine=reference_engine)


def test_interpolation_along_one_and_three_axes():
    for mode, align in itertools.product(("linear", "nearest"), (None, True)):
        align = align if mode == "linear" else None
        volume = "trilinear" if mode == "linear" else mode

        def function(x, mode=mode, volume=volume, align=align):
            return F.interpolate(x[:, 0], 13, mode=mode, align_corners=align), F.interpolate(
                x[None], scale_factor=2, mode=volume, align_corners=align
            )

        check(function, *IMAGES, atol=1e-5)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", pytest.param("bicubic", marks=pytest.mark.slow)])
def test_grid_sampling(mode):
    def function(x, grid):
        return [
            F.grid_sample(x, grid, mode, padding, align)
            for padding in ("zeros", "border", "reflection")
            for align in (False, True)
        ]

    check(
        function,
        (IMAGES[0], rand(2, 3, 5, 2)),
        (IMAGES[1], 3 * rand(1, 9, 9, 2)),
        (rand(3, 4, 1, 2), rand(3, 4, 4, 2)),
        atol=5e-5,
        # `onnx.reference` divides by 0 to reflect one pixel, and clamps a cubic's centre instead of its taps.
        reference_engine=mode == "nearest",
    )


def test_attention():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        bias = torch.where(mask, k[:, :1, None, :, 0], -torch.inf)
        full = k.repeat_interleave(2, 1)
        return (
            attend(q, full, full, mask),
            attend(q, full, full, bias, scale=0.3),
            attend(q, k, k * 2, is_causal=True, enable_gqa=True),
        )

    feeds = [
        (rand(b, 4, n, 8), rand(b, 2, m, 8), rand(b, 1, n, m) > 0.5) for b, n, m in ((2, 3, 5), (3, 7, 2), (1, 1, 1))
    ]
    assert not feeds[1][2].any(-1).all()
    assert op_counts(check(function, *feeds).proto)["Softmax"] == 3
    assert op_counts(check(function, *feeds, opset=23).proto)["Attention"] == 3


def test_a_padded_transformer_encoder_verifies():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    module = alive(Module(lambda self, x, mask: self.encoder(x, src_key_padding_mask=mask), encoder=encoder))
    feeds = [(x, torch.arange(x.shape[1]).expand(x.shape[:2]) > 2) for x in SEQUENCES]
    with torch.no_grad():
        assert check(module, *feeds, atol=1e-5).verify([list(feed) for feed in feeds]).ok


@pytest.mark.parametrize(
    ("layer", "op_type", "count"),
    [
        (nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), "LSTM", 2),
        (nn.GRU(4, 3, 2, bias=False, dropout=0.5), "GRU", 2),
        (nn.GRU(4, 3, bidirectional=True), "GRU", 1),
        (nn.RNN(4, 3, nonlinearity="relu"), "RNN", 1),
        (nn.LSTM(4, 5, proj_size=2, bidirectional=True), "Loop", 2),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers_keep_time_dynamic(layer, op_type, count):
    assert nested_op_counts(check(alive(layer), *SEQUENCES).proto)[op_type] == count


def test_recurrent_layers_with_a_state_and_in_float64():
    def function(self, x, state):
        y, (hidden, cell) = self.lstm(x, (state, state * 2))
        y += 1
        y[0] = 0
        return self.gru(y, hidden), cell, self.gru(y[:, 0])

    feeds = [(x, rand(1, x.shape[1], 3)) for x in SEQUENCES]
    module = alive(Module(function, lstm=nn.LSTM(4, 3), gru=nn.GRU(3, 3)))
    check(module, *feeds)
    check(module.double(), *(tuple(x.double() for x in feed) for feed in feeds), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("layer", [nn.LSTM(4, 3), nn.GRU(4, 3), nn.RNN(4, 3, nonlinearity="relu")], ids=str)
def test_a_float64_recurrent_layer_spreads_nan_and_takes_an_empty_batch(layer):
    spoiled = rand(4, 2, 4)
    spoiled[1, 0, 2] = torch.nan
    check(alive(layer.double()), *(x.double() for x in (*SEQUENCES, spoiled, rand(3, 0, 4))), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "pool",
    [
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d(1),
    ],
    ids=str,
)
def test_a_float64_average_pool_keeps_its_precision(pool):
    check(pool, *(x.double() for x in IMAGES), rtol=1e-13, atol=1e-15)


def test_a_tied_weight_is_stored_once():
    module = Module(
        lambda self, ids: self.head(self.table(ids)), table=nn.Embedding(1000, 64), head=nn.Linear(64, 1000, bias=False)
    )
    module.head.weight = module.table.weight
    converted = check(module, whole(2, 3, low=0), whole(1, 5, low=0), atol=1e-4)
    assert converted.proto.ByteSize() < 1.1 * module.table.weight.nbytes
    assert converted.verify().ok


def test_gradient_ops_of_the_core_set():
    aten = torch.ops.aten

    def function(x, w):
        pooled, places = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        window = [2, 1], [1, 0], [1, 2]
        y, z = F.conv2d(x, w, None, *window, 2), F.conv_transpose2d(x, w, None, *window[:2], (1, 0), 2, window[2])
        _, mean, factor = aten.native_layer_norm(x, [x.shape[-1]], None, None, 1e-5)
        sizes = x.shape[0], 4, x.shape[2] * x.shape[3], 2
        _, *moments = aten.native_group_norm(x, w[:, 0, 0, 0], None, *sizes, 1e-5)
        return (
            aten.max_pool2d_with_indices_backward(pooled, x, [3], [2], [1], [1], False, places),
            aten.avg_pool2d_backward(F.avg_pool2d(x, 3, 2, 1, True), x, [3], [2], [1], True, False, None),
            aten._adaptive_avg_pool2d_backward(F.adaptive_avg_pool2d(x, 4), x),
            aten.convolution_backward(y, x, w, [4], *window, False, [0], 2, [True] * 3),
            aten.convolution_backward(z, x, w, [4], *window, True, [1, 0], 2, [True] * 3),
            aten.embedding_dense_backward(x, places.sum(-1)[..., :1].expand(x.shape[:3]) % 5, 5, 1, True),
            aten.native_layer_norm_backward(x * x, x, [x.shape[-1]], mean, factor, None, None, [True, False, False])[0],
            aten.native_group_norm_backward(x * x, x, *moments, w[:, 0, 0, 0].contiguous(), *sizes, [True] * 3),
        )

    check(function, *((x, rand(4, 2, 3, 2)) for x in IMAGES), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("opset", [13, 16, 17, 18, 21, 23])
def test_other_opsets(opset):
    def function(self, x):
        y = self.norm(F.pad(self.conv(x), (1, 1, 0, 0), "reflect").transpose(1, 3))
        z = F.interpolate(F.max_pool2d(F.hardswish(x), 2, ceil_mode=True), (5, 5), mode="bilinear")
        return (
            F.scaled_dot_product_attention(y, y, F.gelu(y), is_causal=True).tril(),
            z,
            F.group_norm(x, 2).amax((1, 2)),
        )

    check(alive(Module(function, conv=nn.Conv2d(4, 4, 3), norm=nn.LayerNorm(4))), *IMAGES, opset=opset, atol=1e-5)


def test_grid_sampling_in_older_opsets():
    feed = IMAGES[0], rand(2, 3, 5, 2)
    check(
        lambda x, grid: [F.grid_sample(x, grid, mode, align_corners=False) for mode in ("bilinear", "bicubic")],
        feed,
        opset=16,
        atol=1e-5,
    )
    with pytest.raises(yobx.UnsupportedOpsError, match="lowest opset that holds this model is 16"):
        yobx.to_onnx(lambda x, grid: F.grid_sample(x, grid, align_corners=False), feed, opset=15)


def test_group_norm_of_an_empty_image():
    check(lambda x: F.group_norm(x + 1, 2), rand(2, 4, 3), rand(3, 4, 5), rand(2, 4, 0))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_uint8_is_resized_in_fixed_point(mode):
    def function(x):
        options = [{"size": (5, 23)}, {"size": (16, 4), "align_corners": True}, {"scale_factor": (1.05, 0.37)}]
        return [F.interpolate(x, mode=mode, antialias=flag, **each) for each in options for flag in (False, True)]

    images = [whole(*shape, low=0, high=256).to(torch.uint8) for shape in [(2, 3, 11, 14), (1, 5, 30, 9)]]
    check(function, *images)


def test_cholesky_names_the_minor_that_fails():
    matrices = torch.stack([torch.diag(torch.tensor(d)) for d in ([1.0, 2, 3], [1.0, 0, 3], [1.0, 2, -3], [-1.0] * 3)])
    check(lambda x: torch.linalg.cholesky_ex(x).info, matrices, matrices[:2])


@pytest.mark.parametrize("norm", [nn.GroupNorm(1, 3), nn.InstanceNorm2d(3)], ids=lambda norm: type(norm).__name__)
def test_a_flat_image_normalises_to_zero(norm):
    converted = check(norm, rand(2, 3, 4, 5), rand(1, 3, 6, 7))
    for side in (64, 512):
        assert not run(converted.proto, torch.full((1, 3, side, side), 255.0).numpy())[0].any()
