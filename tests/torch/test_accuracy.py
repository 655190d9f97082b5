"""Inputs on which onnxruntime's kernels lose digits that PyTorch keeps."""

import pytest
import torch
from torch import nn

import yobx
from tests.support import assert_same, run

IMAGE_AXES = ({2: "height", 3: "width"},)


def two_levels(side):
    """Equal terms round the same way in each addition, so their errors add up."""
    return torch.where(torch.arange(4 * side * side) % (side * side) < side * side // 3, 10.3, 235.7).view(
        1, 4, side, -1
    )


LONG_SUMS = {
    "GroupNorm": nn.GroupNorm(2, 4),
    "InstanceNorm": nn.InstanceNorm2d(4, affine=True),
    "AdaptiveAvgPool": nn.AdaptiveAvgPool2d(1),
    "mean": lambda x: x.mean((0, -1, 2)),
    "sum of columns": lambda x: x.reshape(-1, 4).sum(0),
    "std": lambda x: x.std(),
    "batch statistics": nn.BatchNorm2d(4, track_running_stats=False),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_does_not_drift(name):
    source = LONG_SUMS[name].eval() if isinstance(LONG_SUMS[name], nn.Module) else LONG_SUMS[name]
    model = yobx.to_onnx(source, (torch.randn(1, 4, 8, 6),), dynamic_shapes=IMAGE_AXES).proto
    for x in two_levels(12), two_levels(511):
        with torch.no_grad():
            assert_same(run(model, x), [source(x)], rtol=1e-5, atol=0)


@pytest.mark.parametrize("opset", [13, 20, 23])
@pytest.mark.parametrize("norm", [nn.GroupNorm(1, 4), nn.InstanceNorm2d(4)], ids=["group", "instance"])
def test_a_flat_image_normalises_to_zero(norm, opset):
    model = yobx.to_onnx(norm.eval(), (torch.randn(1, 4, 8, 6),), dynamic_shapes=IMAGE_AXES, opset=opset).proto
    for side in 16, 512:
        x = torch.full((1, 4, side, side), 235.3)
        assert_same(run(model, x), [torch.zeros_like(x)])


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_a_normalisation_of_long_rows_does_not_drift(norm):
    x, layer = two_levels(511).view(1, -1), norm(4 * 511 * 511).eval()
    with torch.no_grad():
        assert_same(run(yobx.to_onnx(layer, (x,), opset=23).proto, x), [layer(x)], rtol=1e-5, atol=0)


def test_tanh_and_sigmoid_saturate_as_in_pytorch():
    def function(x):
        return torch.tanh(x), torch.sigmoid(x), (torch.sigmoid(x) * torch.sigmoid(x / 2)).log()

    x = torch.linspace(-30, 30, 20001)
    got = run(yobx.to_onnx(function, (x,)).proto, x)
    assert_same(got[:2], function(x)[:2], rtol=3e-7, atol=0)
    assert_same(got[2:], function(x)[2:])
    assert all(y.max() == 1 and (y[1:] >= y[:-1]).all() for y in got[:2])
