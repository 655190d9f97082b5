import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import yobx
from tests.support import op_counts
from tests.torch.oracle import Module, check, rand

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")

FEEDS = rand(2, 2, 6, 6), rand(3, 2, 6, 6)
LEARNABLE = _LearnableFakeQuantize.with_args(observer=quantization.MovingAverageMinMaxObserver)
CONFIGS = {
    "fused": lambda: quantization.get_default_qat_qconfig("x86"),
    "unfused": lambda: quantization.get_default_qat_qconfig("qnnpack", version=0),
    "learnable": lambda: quantization.QConfig(LEARNABLE, LEARNABLE.with_args(qscheme=torch.per_tensor_symmetric)),
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(quantization.QuantStub(), nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 2))


def prepared(config="fused"):
    model = network()
    model.qconfig = CONFIGS[config]()
    model = quantization.prepare_qat(model)
    model(FEEDS[0])
    return model.eval()


@pytest.mark.parametrize("config", ["fused", *(pytest.param(x, marks=pytest.mark.slow) for x in [*CONFIGS][1:])])
def test_a_model_from_prepare_qat_becomes_pairs(config):
    proto = check(prepared(config).apply(quantization.disable_observer), *FEEDS).proto
    assert (op_counts(proto)["QuantizeLinear"], op_counts(proto)["DequantizeLinear"]) == (3, 5)
    assert len(proto.graph.input) == 1


@pytest.mark.slow
def test_the_fx_flow_converts_before_and_after_its_ops_are_decomposed():
    model = quantize_fx.prepare_qat_fx(network()[1:], quantization.get_default_qat_qconfig_mapping(), FEEDS[:1])
    model(FEEDS[0])
    model.apply(quantization.disable_observer).eval()
    for source in (model, quantize_fx._convert_to_reference_decomposed_fx(copy.deepcopy(model))):
        proto = check(source, *FEEDS).proto
        assert op_counts(proto)["DequantizeLinear"] == op_counts(proto)["QuantizeLinear"] + 2


@pytest.mark.slow
def test_a_shared_quantiser_is_no_state_beside_a_write_through_a_view():
    def forward(self, x):
        y = self.first(x)
        y[:, 0] += 0.3
        return self.second(y)

    quantizer = quantization.FusedMovingAvgObsFakeQuantize()
    quantizer(FEEDS[0])
    model = Module(forward, first=quantizer, second=quantizer).apply(quantization.disable_observer)
    assert len(check(model, *FEEDS).proto.graph.input) == 1


@pytest.mark.parametrize("config", [pytest.param("fused", marks=pytest.mark.slow), "unfused"])
def test_a_running_observer_is_refused(config):
    with pytest.raises(yobx.ConversionError, match="disable_observer"):
        yobx.to_onnx(prepared(config), FEEDS[:1])


def test_a_quantised_model_is_refused_in_those_words():
    model = quantization.quantize_dynamic(network().eval(), {nn.Linear})
    with pytest.raises(yobx.ConversionError, match=r'already quantised: its layer 4 .* precision="int8"'):
        yobx.to_onnx(model, FEEDS[:1])


def test_ties_go_as_in_pytorch():
    steps, zeros = torch.tensor([0.1, 2 / 255]), torch.tensor([3, -1], dtype=torch.int32)

    def source(x):
        return (
            torch.fake_quantize_per_tensor_affine(x, 2 / 255, 128, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, steps[0], zeros[0], 0, 15),
            torch.fake_quantize_per_channel_affine(x, steps, zeros, 1, -127, 127),
            torch.fake_quantize_per_channel_affine(x, steps, zeros + 0.25, 1, -127, 127),
            torch.fake_quantize_per_tensor_affine(x, 0.001, 0, -(2**15), 2**15 - 1),
            *torch.ops.aten.fake_quantize_per_tensor_affine_cachemask(x, 0.25, 1, 0, 7),
        )

    values = torch.from_numpy(
        np.r_[np.arange(256, dtype=np.float32) / 127.5 - 1, np.arange(400, dtype=np.float32) / 100]
    )
    counts = op_counts(check(source, values[:, None].repeat(1, 2), rand(3, 2)).proto)
    assert counts["DequantizeLinear"] == 4


def test_averages_of_levels_land_on_ties():
    def source(x):
        y = torch.fake_quantize_per_tensor_affine(x, 0.0173219, 120, 0, 255)
        return torch.fake_quantize_per_tensor_affine(nn.functional.avg_pool2d(y, 2), 0.0173219, 120, 0, 255)

    counts = op_counts(check(source, rand(2, 4, 16, 16), rand(3, 4, 16, 16), reference_engine=False).proto)
    assert (counts["QuantizeLinear"], counts["Round"]) == (2, 1)


def test_onnxruntime_runs_pairs_as_they_are_written_when_it_stands_in_for_tensorrt():
    def function(self, x):
        zero_points = torch.zeros(64, dtype=torch.int32)
        return x @ torch.fake_quantize_per_channel_affine(self.weight, self.steps, zero_points, 1, -127, 127) + 1

    weight = rand(128, 64)
    module = Module(function, weight=weight, steps=weight.abs().amax(0) / 127)
    converted = yobx.to_onnx(module, (rand(2, 5, 128),), target="tensorrt")
    assert op_counts(converted.proto)["DequantizeLinear"] == 1
    assert converted.verify().ok
