"""`.keras` and `.h5` files of Keras 3 and Keras 2."""

import importlib.util
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import yobx
from tests.support import assert_same, floats, ports, run, texts
from tests.tensorflow.oracle import randomised

X = floats(2, 3)
every_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras_3", "keras_2"])
every_suffix = pytest.mark.parametrize("suffix", [".keras", ".h5"])


def sequence(k, *layers, shape=(3,), dtype="float32"):
    return k.Sequential([k.Input(shape, dtype=dtype, name="x"), *layers])


def saved(model, path):
    model.save(str(path))
    return path


def edit(path, change):
    """Changes the config of the last layer in a saved file."""

    def changed(text):
        config = json.loads(text)
        change(config["config"]["layers"][-1])
        return json.dumps(config)

    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = changed(file.attrs["model_config"])
        return
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, changed(data) if name == "config.json" else data)


def own_loss(y, predicted):
    return tf.abs(y - predicted)


def doubled(x):
    return x * 2


def scale_layer(k):
    class Scale(k.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=(shape[-1],))

        def call(self, x):
            return x * self.factor

    return Scale


@every_keras
@every_suffix
@pytest.mark.parametrize("nest", [list, dict])
def test_a_compiled_model_with_several_inputs_and_outputs(tmp_path, k, suffix, nest):
    inner = sequence(k, k.layers.Dense(3, "hard_sigmoid"))  # The two versions of Keras define it differently.
    inner.compile("sgd", own_loss)
    zeta, alpha = k.Input((3,), name="zeta"), k.Input((3,), name="alpha")
    mixed = inner(k.layers.Subtract()([zeta, alpha]) * 2)
    results = {name: k.layers.Dense(size, name=name)(mixed) for name, size in (("second", 2), ("first", 4))}
    inputs = {"zeta": zeta, "alpha": alpha}
    model = randomised(k.Model(inputs, results) if nest is dict else k.Model([zeta, alpha], list(results.values())))
    model.compile("adam", own_loss)
    converted = yobx.to_onnx(saved(model, tmp_path / f"model{suffix}").rename(tmp_path / "模型 [1].BIN"))
    order = sorted if nest is dict else list
    assert list(ports(converted.proto.graph.input)) == order(inputs)
    assert list(ports(converted.proto.graph.output)) == order(results)
    for x in (X, floats(5, 3)):
        feed = {"zeta": x, "alpha": x * x}
        want = tf.nest.flatten(model(feed if nest is dict else list(feed.values())))
        assert_same(run(converted.proto, *map(feed.get, order(feed))), [y.numpy() for y in want])


def test_an_unpacked_keras_file(tmp_path):
    model = randomised(sequence(keras, keras.layers.Dense(2)))
    model.save(tmp_path / "model", zipped=False)
    assert_same(run(yobx.to_onnx(tmp_path / "model").proto, X), [model(X).numpy()])


@every_keras
def test_an_adapted_vocabulary_is_the_models_own(tmp_path, k):
    lookup = k.layers.StringLookup()
    lookup.adapt(["oak", "elm", "oak"])
    model = sequence(k, lookup, shape=(1,), dtype="string")
    words = texts(["elm"], ["yew"], ["oak"])
    assert_same(run(yobx.to_onnx(saved(model, tmp_path / "m.keras")).proto, words), [model(tf.constant(words)).numpy()])


@every_suffix
def test_keras_2_needs_its_extra(tmp_path, suffix, monkeypatch):
    path = saved(sequence(tf_keras, tf_keras.layers.Dense(2)), tmp_path / f"model{suffix}")
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "tf_keras" else find(name, *rest)
    )
    with pytest.raises(yobx.ConversionError, match=r"extra \[tf-keras\]"):
        yobx.to_onnx(path)


@every_keras
@every_suffix
@pytest.mark.parametrize("name", ["Scale", "doubled"])
def test_custom_objects(tmp_path, k, suffix, name):
    own = {"Scale": scale_layer(k), "doubled": doubled}[name]
    model = randomised(sequence(k, own() if name == "Scale" else k.layers.Dense(2, own)))
    path = saved(model, tmp_path / f"model{suffix}")
    with pytest.raises(yobx.ConversionError, match=rf"\['{name}'\].*--import"):
        yobx.to_onnx(path)
    assert_same(run(yobx.to_onnx(path, custom_objects={name: own}).proto, X), [model(X).numpy()])


def test_a_layer_of_the_other_keras_is_named(tmp_path):
    path = saved(sequence(tf_keras, scale_layer(tf_keras)()), tmp_path / "model.h5")
    with pytest.raises(yobx.ConversionError, match="'Scale' to be a layer of the package tf_keras"):
        yobx.to_onnx(path, custom_objects={"Scale": scale_layer(keras)})


@every_keras
def test_a_subclassed_model_takes_the_shapes_that_it_was_built_on(tmp_path, k):
    class Net(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = k.layers.Dense(2)

        def call(self, x):
            return self.dense(x)

    model = Net()
    want = model(X).numpy()
    converted = yobx.to_onnx(saved(model, tmp_path / "model.keras"), custom_objects={"Net": Net})
    assert ports(converted.proto.graph.input) == {"x": ["batch", 3]}
    assert not converted.warnings
    assert_same(run(converted.proto, X), [want])


@every_keras
@every_suffix
def test_a_lambda_runs_only_when_trusted(tmp_path, k, suffix):
    marker = tmp_path / "ran"

    def touching(x, path):
        open(path, "w").close()
        return x * 2

    touching.__name__ = "<lambda>"
    layer = k.layers.Lambda(touching, output_shape=(3,), arguments={"path": str(marker)}, name="own")
    path = saved(sequence(k, sequence(k, layer)), tmp_path / f"model{suffix}")
    marker.unlink(missing_ok=True)
    with pytest.raises(yobx.ConversionError, match=r"'own' holds Python code.*--trust-code"):
        yobx.to_onnx(path)
    assert not marker.exists()
    assert_same(run(yobx.to_onnx(path, trust_code=True).proto, X), [X * 2])
    assert marker.exists()


@every_suffix
def test_a_lambda_that_has_lost_its_global_names_is_refused_by_those_names(tmp_path, suffix):
    lost = keras.layers.Lambda(lambda x: tf.tanh(x), name="squash")
    unused = keras.layers.Lambda(lambda x: tf.exp(x) if len(x.shape) > 2 else abs(x))
    path = saved(sequence(keras, lost, unused), tmp_path / f"model{suffix}")
    with pytest.raises(yobx.ConversionError, match=r"'squash' uses the global names \['tf'\].*function_of_squash"):
        yobx.to_onnx(path, trust_code=True)
    converted = yobx.to_onnx(path, trust_code=True, custom_objects={"function_of_squash": lambda x: tf.tanh(x)})
    assert_same(run(converted.proto, X), [np.abs(np.tanh(X))])


@every_suffix
def test_tensorflow_ops_as_layers_of_keras_2(tmp_path, suffix):
    x = tf_keras.Input((3,))
    y = tf.nn.silu(tf.concat([x[:, 1:] + 1, tf.cast(tf.abs(x) > 1, tf.float32)], 1))
    y = tf_keras.layers.Activation("swish")(tf.clip_by_value(tf.reshape(y, [tf.shape(y)[0], -1]), 0, 1) / 2)
    model = tf_keras.Model(x, tf.math.l2_normalize(y, 1))
    path = saved(model, tmp_path / f"model{suffix}")
    assert_same(run(yobx.to_onnx(path).proto, X), [model(X).numpy()])
    for function in ("io.write_file", "io.gfile.remove", "numpy_function", "print", "raw_ops.ImmutableConst"):
        edit(path, lambda layer, function=function: layer["config"].update(function=function))
        with pytest.raises(yobx.ConversionError, match=f"calls 'tf.{function}'"):
            yobx.to_onnx(path)


@every_keras
@pytest.mark.parametrize(("module", "name"), [("os", "mkdir"), ("keras.utils", "get_file"), ("bystander", "f")])
def test_a_file_names_no_function_outside_the_frameworks(tmp_path, monkeypatch, k, module, name):
    (tmp_path / "bystander.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = saved(sequence(k, k.layers.Activation("relu")), tmp_path / "model.keras")
    function = {"module": module, "class_name": "function", "config": name, "registered_name": name}
    edit(path, lambda layer: layer["config"].update(activation=function))
    with pytest.raises(yobx.ConversionError, match=f"{name}'.*(--import|--trust-code)"):
        yobx.to_onnx(path)


@every_keras
def test_a_vocabulary_outside_the_model_is_not_read(tmp_path, k):
    (tmp_path / "words.txt").write_text("oak\n")
    path = saved(sequence(k, k.layers.StringLookup(vocabulary=["elm"]), dtype="string"), tmp_path / "model.keras")
    edit(path, lambda layer: layer["config"].update(vocabulary=str(tmp_path / "words.txt")))
    with pytest.raises(yobx.ConversionError, match="reads its vocabulary from a file outside"):
        yobx.to_onnx(path)


@every_keras
@pytest.mark.parametrize("kind", ["storage", "link", "unstored"])
def test_weights_come_from_the_file_itself(tmp_path, k, kind):
    path = saved(sequence(k, k.layers.Dense(2, use_bias=False)), tmp_path / "model.h5")
    np.ones(6, np.float32).tofile(tmp_path / "other")
    with h5py.File(path, "r+") as file:
        name = file.visititems(lambda name, item: name if isinstance(item, h5py.Dataset) else None)
        del file[name]
        if kind == "link":
            file[name] = h5py.ExternalLink(tmp_path / "other", "/")
        elif kind == "storage":
            file.create_dataset(name, (3, 2), "f4", external=[(tmp_path / "other", 0, 24)])
        else:
            file.create_dataset(name, (1 << 20, 1 << 20), "f4", chunks=True)
    with pytest.raises(yobx.ConversionError, match="would expand" if kind == "unstored" else "no file but its own"):
        yobx.to_onnx(path)


@every_keras
def test_a_layer_cannot_ask_for_more_weights_than_the_file_holds(tmp_path, k):
    path = saved(sequence(k, k.layers.Dense(2)), tmp_path / "model.keras")
    edit(path, lambda layer: layer["config"].update(units=10**10))
    with pytest.raises(yobx.ConversionError, match="would expand"):
        yobx.to_onnx(path)


def test_layers_nest_only_so_deep(tmp_path):
    path = saved(sequence(keras, keras.layers.Dense(2)), tmp_path / "model.keras")

    def nest(layer):
        for _ in range(100):
            layer.update(class_name="Sequential", config={"layers": [dict(layer)]})

    edit(path, nest)
    with pytest.raises(yobx.ConversionError, match="nests layers more than 50 deep"):
        yobx.to_onnx(path)


def test_ops_that_keras_3_cannot_read_back_from_hdf5(tmp_path):
    x = keras.Input((3,))
    y = keras.layers.Dense(4)(x)
    y = keras.ops.concatenate([y[:, 1:] * 2, keras.ops.softmax(y - y / 3, axis=0)], 1)
    model = randomised(keras.Model(x, keras.layers.Multiply()([y, y])))
    assert_same(run(yobx.to_onnx(saved(model, tmp_path / "model.h5")).proto, X), [model(X).numpy()])


@every_keras
@every_suffix
def test_what_keras_saves_and_will_not_look_up(tmp_path, k, suffix):
    activations = tf.nn.relu, tf.nn.leaky_relu, tf.nn.softmax
    layers = [k.layers.Dense(3, f, kernel_initializer=tf.random_normal_initializer()) for f in activations]
    if suffix == ".keras":  # HDF5 does not say whose class of that name it is.
        layers.append(importlib.import_module(f"{k.__name__}.src.applications.convnext").LayerScale(1.0, 3))
    model = randomised(sequence(k, *layers))
    assert_same(run(yobx.to_onnx(saved(model, tmp_path / f"model{suffix}")).proto, X), [model(X).numpy()])
