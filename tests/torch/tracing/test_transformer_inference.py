"""A file gives what the module gives without gradients, where PyTorch runs fused kernels."""

import random

import pytest
import torch
from torch import nn

import yobx
from tests.torch.oracle import Module, alive, check, rand


def layer(**options):
    return nn.TransformerEncoderLayer(8, 2, 16, **{"batch_first": True} | options)


def padded(*lengths, time=6):
    return rand(len(lengths), time, 8), torch.arange(time) >= torch.tensor(lengths)[:, None]


def check_inference(module, *feeds):
    shapes = [{0: "batch", 1: "time"}] * len(feeds[0])
    converted = yobx.to_onnx(alive(module), feeds[0], dynamic_shapes=shapes)
    assert converted.verify([list(feed) for feed in feeds]).ok
    with torch.no_grad():
        check(module, *feeds, atol=1e-5, dynamic_shapes=shapes)


X, PADDING = padded(6, 3)
FEEDS = (X, PADDING), padded(2, 0, 4, time=5), (X, PADDING.flip(1)), padded(1, time=1)
ENCODERS = {
    "plain": lambda: nn.TransformerEncoder(layer(), 2),
    "with a norm": lambda: nn.TransformerEncoder(layer(activation="gelu"), 1, nn.LayerNorm(8)),
    "unchecked": lambda: nn.TransformerEncoder(layer(), 1, mask_check=False),
    "not nested": lambda: nn.TransformerEncoder(layer(norm_first=True), 1, enable_nested_tensor=False),
    "a layer": lambda: layer(activation=nn.GELU("tanh")),
    "odd heads": lambda: nn.TransformerEncoderLayer(8, 1, 16, batch_first=True),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_padding(name):
    module = Module(lambda self, x, padding: self.encoder(x, src_key_padding_mask=padding), encoder=ENCODERS[name]())
    check_inference(module, *FEEDS)


@pytest.mark.parametrize("needs_weights", [False, True])
def test_attention_to_nothing(needs_weights):
    def function(self, x, padding):
        return self.attention(x, x, x, padding, need_weights=needs_weights)

    check_inference(Module(function, attention=nn.MultiheadAttention(8, 2, batch_first=True)), *FEEDS)


def test_a_mask_of_floats():
    def function(self, x):
        places = torch.arange(x.shape[1])
        return self.layer(x, -(places[:, None] - places).abs().float())

    check_inference(Module(function, layer=layer()), (X,), (rand(1, 3, 8),))


def test_a_layer_as_the_whole_model():
    with torch.no_grad():
        check(alive(layer(activation=nn.GELU("tanh"))), X * 3, rand(1, 3, 8), atol=1e-5)


def test_a_branch_on_gradients():
    converted = yobx.to_onnx(lambda x: x * 2 if torch.is_grad_enabled() else x + 1, rand(3))
    assert [node.op_type for node in converted.proto.graph.node] == ["Add"]


@pytest.mark.parametrize(
    "function", [lambda x: x * 2 if torch.compiler.is_exporting() else x + 1, lambda x: x + random.random()]
)
def test_a_module_that_does_something_else_while_it_is_traced_is_refused(function):
    with pytest.raises(yobx.ConversionError, match="gives other results than the module"):
        yobx.to_onnx(function, rand(3))
