"""Whole models. `make test-slow` runs these."""

import keras
import pytest
import tensorflow as tf

import yobx
from benchmarks import models
from tests.support import assert_same, nested_op_counts, op_counts, run, session_for

pytestmark = pytest.mark.slow

#: One of each family in `keras.applications`, and a second where its variants differ in more than size.
FAMILIES = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "EfficientNetV2S", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Large", "NASNetMobile", "ResNet50", "ResNet50V2"),
    *("VGG16", "VGG19", "Xception"),
]


def assert_matches(converted, subject, path):
    converted.save(path / "model.onnx")
    session = session_for(path / "model.onnx")
    for feed, want in zip(subject.feeds, subject.expected(), strict=True):
        spread = want[0].std() if want[0].size > 1 else abs(want[0].item())
        assert spread > 0
        assert_same(run(session, *feed), want, rtol=1e-3, atol=1e-3 * min(spread, 1))
    assert (report := converted.verify()).ok, report


@pytest.mark.parametrize("name", models.MODELS)
def test_benchmark_models(name, tmp_path):
    subject = models.build(name)
    converted = yobx.to_onnx(subject.source, subject.signature)
    assert_matches(converted, subject, tmp_path)
    if name in ("resnet50", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "densenet121"):
        assert op_counts(converted.proto)["Transpose"] <= 2
    assert "Loop" not in nested_op_counts(converted.proto) or name in ("detector", "greedy_decoder")


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("shape", [(163, 139, 3), (None, None, 3)], ids=["odd", "dynamic"])
def test_keras_applications(name, shape, tmp_path):
    if name == "NASNetMobile" and shape[0] is None:
        pytest.skip("Keras builds a NASNet that cannot run when the image size is unknown")
    keras.utils.set_random_seed(0)
    brightest = 255 if name.startswith(("ConvNeXt", "EfficientNet", "MobileNetV3")) else 1
    model = getattr(keras.applications, name)(weights=None, include_top=False, pooling="avg", input_shape=shape)
    models.as_if_trained(model, models.uniform((6, 163, 139, 3), 0, brightest))
    sizes = [(1, 163, 139, 3), (2, 163, 139, 3) if shape[0] else (2, 150, 181, 3)]
    converted = yobx.to_onnx(model, [tf.TensorSpec([None, *shape])])
    assert_matches(converted, models.Subject(model, [[models.uniform(size, 0, brightest)] for size in sizes]), tmp_path)
