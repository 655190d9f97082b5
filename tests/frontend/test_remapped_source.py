"""Renamed and channels-first inputs and outputs."""

import keras
import numpy as np
import pytest
import torch
from keras import layers

import yobx
from tests.support import assert_same, floats, op_counts, ports, run
from tests.tensorflow.oracle import randomised


@pytest.fixture(scope="module")
def model():
    image, gain = keras.Input((None, None, 3), name="image"), keras.Input((4,), name="gain")
    features = layers.Conv2D(4, 3, activation="tanh", name="features")(image)
    score = layers.Multiply(name="score")([layers.GlobalAveragePooling2D()(features), gain])
    return randomised(keras.Model([image, gain], [features, score]))


def test_channels_first_leaves_no_transpose(model):
    converted = yobx.to_onnx(model, input_names={"image": "pixels"}, channels_first=["pixels", "features"])
    assert ports(converted.proto.graph.input)["pixels"][1] == 3
    assert "Transpose" not in op_counts(converted.proto)
    for image in (floats(2, 7, 5, 3), floats(1, 4, 9, 3)):
        features, score = model([image, gain := floats(len(image), 4)])
        want = [np.transpose(features, (0, 3, 1, 2)), score.numpy()]
        assert_same(run(converted.proto, image.transpose(0, 3, 1, 2), gain), want, atol=1e-5)
    assert converted.verify().ok
    assert converted.verify([[floats(1, 3, 5, 6), floats(1, 4)]]).ok
    assert yobx.verify(model, converted.proto, channels_first=["image", "features"]).ok


def test_names_may_be_swapped(model):
    converted = yobx.to_onnx(
        model, input_names=["gain", "image"], output_names={"score:0": "features", "features": "x"}
    )
    assert [len(shape) for shape in ports(converted.proto.graph.input).values()] == [4, 2]
    assert [*ports(converted.proto.graph.input), *ports(converted.proto.graph.output)] == [
        "gain",
        "image",
        "x",
        "features",
    ]
    assert converted.verify().ok


def test_a_pytorch_model_is_renamed_too():
    module = torch.nn.Linear(3, 2)
    converted = yobx.to_onnx(
        module, [torch.ones(2, 3)], dynamic_shapes=[{0: -1}], input_names=["a"], output_names=["b"]
    )
    assert (ports(converted.proto.graph.input), list(ports(converted.proto.graph.output))) == (
        {"a": ["batch", 3]},
        ["b"],
    )
    assert_same(run(converted.proto, floats(5, 3)), [module(torch.tensor(floats(5, 3))).detach().numpy()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_names": ["a", "b", "c"]}, "3 new names"),
        ({"input_names": {"img": "a"}}, r"no input 'img'; it has \['image', 'gain'\]"),
        ({"output_names": ["gain"]}, "a name of its own"),
        ({"channels_first": ["gain"]}, "it has 2 axes"),
        ({"channels_first": ["score"]}, "it has 2 axes"),
        ({"outputs": ["scores"]}, "no output 'scores'"),
    ],
)
def test_a_wrong_name_is_refused(model, options, message):
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(model, **options)
