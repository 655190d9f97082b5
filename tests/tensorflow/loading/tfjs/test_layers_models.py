"""TensorFlow.js layers models, with Keras as the oracle. `test_against_tfjs.py` has those where the two differ."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers as L

import yobx
from tests.support import assert_same, floats, ports, run
from tests.tensorflow.loading.tfjs.layer_cases import ALIKE, DIFFERENT, IMAGES, STEPS, TOKENS, chain, functional, masked
from tests.tensorflow.loading.tfjs.support import edit, stored, write_layers, write_model
from tests.tensorflow.oracle import randomised

X = floats(2, 3)


def assert_as_in_keras(path, model, feeds, **options):
    converted = yobx.to_onnx(path, **options)
    for feed in feeds:
        want = tf.nest.flatten(model(feed if len(feed) > 1 else feed[0]))
        assert_same(run(converted.proto, *feed), list(map(np.asarray, want)), atol=1e-5)
    return converted


@pytest.mark.parametrize("name", ALIKE)
def test_weights_go_by_their_names(tmp_path, name):
    model, feeds = ALIKE[name]()
    assert assert_as_in_keras(write_layers(tmp_path / "model.json", randomised(model)), model, feeds).verify(feeds).ok


def test_the_spellings_of_tfjs(tmp_path):
    """The model is nested as Teachable Machine nests its own, and holds the state of its optimiser."""
    first = {
        "name": "d_Dense1",
        "units": 3,
        "activation": "hardSigmoid",
        "useBias": False,
        "batchInputShape": [None, 3],
    }
    first |= {"dtype": None, "kernel_regularizer": {"class_name": "L1L2", "config": {"l1": 0, "l2": 1}}}
    second = {"name": "d_Dense2", "units": 3, "activation": "relu6", "use_bias": None, "input_dim": 3}
    parts = [{"class_name": "Sequential", "config": [{"className": "Dense", "config": x}]} for x in (first, second)]
    topology = {"class_name": "Sequential", "config": {"layers": parts}, "keras_version": "tfjs-layers 1.3.1"}
    a, b = floats(3, 3), floats(3, 3, seed=1) * 9
    entry, content = stored("iter", np.int32(4))
    weights = [stored("d_Dense2/bias", X[0]), stored("d_Dense2/kernel", b), stored("d_Dense1/kernel", a)]
    converted = yobx.to_onnx(
        write_model(tmp_path / "m.json", topology, [*weights, (entry | {"group": "optimizer"}, content)])
    )
    assert list(ports(converted.proto.graph.input).values()) == [["batch", 3]]
    assert_same(run(converted.proto, X), [np.clip(np.clip(X @ a / 5 + 0.5, 0, 1) @ b + X[0], 0, 6)], atol=1e-5)


def test_a_setting_that_tfjs_ignores_gets_a_warning(tmp_path):
    model, feeds = DIFFERENT["relu_slope"]()
    converted = assert_as_in_keras(write_layers(tmp_path / "m.json", model), L.ReLU(1.5), feeds)
    assert [text.split()[3] for text in sorted(converted.warnings)] == ["negative_slope", "threshold"]


def squeeze_and_excite(x):
    return L.Multiply()([x, L.Conv2D(3, 1)(L.GlobalAveragePooling2D(keepdims=True)(x))])


@pytest.mark.parametrize(
    "case",
    [
        lambda: chain(STEPS, L.Normalization(), L.ReLU(negative_slope=0.3)),
        lambda: functional(STEPS, lambda x: L.MultiHeadAttention(1, 3)(x * 2, x)),
        lambda: functional(IMAGES, squeeze_and_excite),
        lambda: chain(IMAGES, L.SeparableConv2D(2, 2), L.UpSampling2D(interpolation="bilinear")),
        lambda: chain(STEPS, L.RNN([L.SimpleRNNCell(3), L.SimpleRNNCell(3)])),
    ],
)
def test_what_tfjs_cannot_load_is_as_in_keras(tmp_path, case):
    model, feeds = case()
    model.set_weights([abs(x) for x in randomised(model).get_weights()])
    assert_as_in_keras(write_layers(tmp_path / "model.json", model), model, feeds)


def from_keras_3():
    layers = keras.layers
    inner = keras.Sequential([layers.DepthwiseConv2D(2), layers.Activation("hard_sigmoid")])
    return randomised(keras.Sequential([keras.Input((6, 7, 3)), inner, layers.Dense(3)]))


def test_a_file_from_keras_3_as_it_is_and_half_edited_for_tfjs(tmp_path):
    path = write_layers(tmp_path / "model.json", model := from_keras_3())
    assert_as_in_keras(path, model, IMAGES)
    path.write_text(path.read_text().replace('"batch_shape"', '"batchInputShape"'))
    assert_as_in_keras(path, model, IMAGES)


def test_the_paths_of_a_keras_archive_as_names(tmp_path):
    (model := from_keras_3()).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive, h5py.File(archive.open("model.weights.h5")) as tree:
        weights = []
        tree.visititems(lambda name, x: weights.append(stored(name, x[()])) if isinstance(x, h5py.Dataset) else None)
        config = json.loads(archive.read("config.json"), object_hook=without_modules)
    path = write_model(tmp_path / "model.json", {"keras_version": keras.__version__, "model_config": config}, weights)
    assert_as_in_keras(path, model, IMAGES)


def without_modules(item):
    return {key: value for key, value in item.items() if key not in ("module", "registered_name")}


class Twice(L.Layer):
    def call(self, x):
        return 2 * x


def test_a_custom_layer_is_named_and_can_be_given(tmp_path):
    model, feeds = functional(STEPS, lambda x: L.Dense(2)(Twice()(x)))
    path = write_layers(tmp_path / "model.json", model)
    with pytest.raises(yobx.ConversionError, match=r"custom layers or functions \['Twice'\]"):
        yobx.to_onnx(path)
    assert_as_in_keras(path, model, feeds, custom_objects={"Twice": Twice})


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda: chain(STEPS, L.Lambda(lambda x: x)), "holds Python code"),
        (lambda: chain(IMAGES, L.CenterCrop(2, 2)), "samples other pixels"),
        (lambda: chain(TOKENS, masked(), L.Conv1D(2, 1), L.SimpleRNN(2)), "the wrong mask"),
    ],
)
def test_a_model_is_refused_with_its_cause(tmp_path, case, message):
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(write_layers(tmp_path / "model.json", case()[0]))


@pytest.fixture
def numbered(tmp_path):
    model = randomised(tf_keras.Sequential([L.Dense(3, name="d", input_shape=[3]), L.Dense(3, name="d_1")]))
    return write_layers(tmp_path / "model.json", model), model


def renaming(names):
    def rename(document):
        for entry in document["weightsManifest"][0]["weights"]:
            scope, role = entry["name"].split("/")[-2:]
            entry["name"] = names.get(f"{scope}/{role}") or f"{names.get(scope, scope)}/{role}"

    return rename


def test_scopes_that_tensorflow_has_numbered(numbered):
    path, model = numbered
    assert_as_in_keras(edit(path, renaming({"d": "d_1", "d_1": "d_1_1"})), model, [[X]])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"d": "e"}, "no layer has the weight 'e/kernel'"),
        ({"d/bias": "d/offset"}, "no 'bias' for the layer 'd'"),
        ({"d/bias": "d/kernel", "d/kernel": "d/bias"}, r"has the shape \(3,\), and not \(3, 3\)"),
    ],
)
def test_weights_that_do_not_fit(numbered, names, message):
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(edit(numbered[0], renaming(names)))
