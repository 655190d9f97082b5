"""Files as earlier releases of Keras wrote them, which these tests make by rewriting a file of today."""

import base64
import io
import json
import zipfile
from contextlib import contextmanager

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.loading.test_keras_audit import refused, saved_on_theano
from tests.tensorflow.loading.test_keras_files import X, edit, every_keras, every_suffix, saved, sequence
from tests.tensorflow.oracle import randomised

L = tf_keras.layers
STEPS, IDS = floats(2, 4, 3), np.int32([[3, 1, 0, 0], [2, 4, 1, 0]])


@contextmanager
def old_hdf5(model, path, version):
    """Saves a model as of this version. It yields the file and its config, which the block may change."""
    with h5py.File(saved(model, path), "r+") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = version
        config = json.loads(file.attrs["model_config"])
        yield file, config
        file.attrs["model_config"] = json.dumps(config)


def labelled(model, path, version):
    with old_hdf5(model, path, version):
        return path


def rewrite_archive(path, version, config=str, paths=str):
    """Changes the version of a `.keras` file, the text of its config, and the paths of its weights and assets."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with h5py.File(io.BytesIO(members["model.weights.h5"])) as old, h5py.File(weights := io.BytesIO(), "w") as new:
        old.visit(lambda name: old.copy(name, new, paths(name[:-5]) + "/vars") if name.endswith("/vars") else None)
        new.create_group("vars")
    members["model.weights.h5"] = weights.getvalue()
    members["metadata.json"] = json.dumps({"keras_version": version})
    members["config.json"] = config(members["config.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(paths(name) if name.startswith("assets") else name, data)
    return path


def functional(k, *layers, shape=(3,), dtype="float32"):
    x = y = k.Input(shape, dtype=dtype)
    for layer in layers:
        y = layer(y)
    return k.Model(x, y)


def gives(path, x, want, **options):
    assert_same(run(yobx.to_onnx(path, **options).proto, x), [np.asarray(want)])


def text_model(k):
    layers = k.layers.StringLookup(), k.layers.Embedding(3, 3), k.layers.Dense(3), k.layers.Dense(3)
    layers[0].adapt(["oak", "elm", "oak"])
    return sequence(k, *layers, shape=(1,), dtype="string"), np.array([["elm"], ["yew"]], object)


@every_keras
def test_backslashes_from_windows(tmp_path, k):
    model, words = text_model(k)
    path = rewrite_archive(saved(model, tmp_path / "m.keras"), k.__version__, paths=lambda x: x.replace("/", "\\"))
    gives(path, words, model(tf.constant(words)))


def test_the_paths_and_modules_of_keras_2_12(tmp_path):
    def old_path(path):
        return path.replace("layers", "_layer_checkpoint_dependencies").replace("dense_1", "dense_2")

    model, words = text_model(tf_keras)
    path = saved(functional(tf_keras, *model.layers, shape=(1,), dtype="string"), tmp_path / "m.keras")
    rewrite_archive(path, "2.12.0", lambda text: text.replace("tf_keras.src.", "keras."), old_path)
    gives(path, words, model(tf.constant(words)))


def test_the_initializer_names_of_keras_3_4(tmp_path):
    model = randomised(sequence(keras, keras.layers.SimpleRNN(2), shape=(4, 3)))
    path = saved(model, tmp_path / "m.keras")
    rewrite_archive(path, "3.4.1", lambda text: text.replace('"Orthogonal"', '"OrthogonalInitializer"'))
    gives(path, STEPS, model(STEPS))


@every_keras
def test_what_only_training_needs_may_be_unknown(tmp_path, k):
    model = randomised(sequence(k, k.layers.Dense(2)))
    own = {"module": "training", "class_name": "Own", "config": {}, "registered_name": "Own"}
    settings = {"kernel_initializer": own, "bias_constraint": own, "activity_regularizer": "own"}
    edit(path := saved(model, tmp_path / "m.keras"), lambda layer: layer["config"].update(settings))
    gives(path, X, model(X))


def test_a_single_output_in_a_list_adds_no_axis(tmp_path):
    model = randomised(sequence(keras, functional(keras, keras.layers.Dense(3, name="d")), keras.layers.Dense(2)))
    path = saved(model, tmp_path / "m.keras")
    rewrite_archive(path, "3.8.0", lambda text: text.replace('s": ["d", 0, 0]', 's": [["d", 0, 0]]'))
    gives(path, X, model(X))


def test_keras_3_2_lost_the_calls_of_a_shared_layer(tmp_path):
    shared = keras.layers.Dense(3, name="d")
    path = saved(functional(keras, shared, shared, keras.layers.Dense(2)), tmp_path / "m.keras")
    rewrite_archive(path, "3.2.1", lambda text: text.replace('["d", 1, 0]', '["d", 0, 0]'))
    refused(path, "calls the layer 'd' 2 times, and Keras 3.2.1 did not save")


@pytest.mark.parametrize("layer", [lambda: keras.layers.RandomFlip(), lambda: keras.layers.BatchNormalization()])
def test_inference_overrode_a_recorded_training_before_keras_3_16(tmp_path, layer):
    layer, images = layer(), floats(8, 3, 4, 2)
    model = functional(keras, lambda x: layer(x, training=True), shape=(3, 4, 2))
    path = rewrite_archive(saved(model, tmp_path / "m.keras"), "3.15.1")
    gives(path, images, layer(images, training=False))


def test_an_architecture_that_calls_a_layer_in_training_needs_its_version(tmp_path):
    def pair(layer, **version):
        model = functional(keras, lambda x: layer(x, training=True), shape=(3, 4, 2))
        model.save_weights(tmp_path / "m.weights.h5")
        (tmp_path / "m.json").write_text(json.dumps(json.loads(model.to_json()) | version))
        return tmp_path / "m.json"

    images, layer = floats(8, 3, 4, 2), keras.layers.BatchNormalization()
    gives(pair(keras.layers.RandomFlip()), images, images)
    refused(pair(layer), "training=True.*keras_version")
    gives(pair(layer, keras_version="3.15"), images, layer(images, training=False))


def test_the_bins_of_keras_3_11_are_int64(tmp_path):
    model = functional(keras, keras.layers.Discretization([-0.5, 0.5]))
    gives(rewrite_archive(saved(model, tmp_path / "m.keras"), "3.11.3"), X, np.int64(model(X)))


def test_a_merge_of_keras_3_3_ends_a_mask(tmp_path):
    table, rnn = keras.layers.Embedding(5, 3, name="table"), keras.layers.SimpleRNN(2)
    model = randomised(functional(keras, table, lambda x: keras.layers.Add()([x, x]), rnn, shape=(4,), dtype="int32"))
    path = saved(model, tmp_path / "m.keras")
    rewrite_archive(path, "3.3.3", lambda text: text.replace('"mask_zero": false', '"mask_zero": true'))
    gives(path, IDS, model(IDS))


def test_settings_that_keras_3_misreads_in_hdf5(tmp_path):
    layers = keras.layers.Softmax(axis=[1, 2]), lambda x: keras.layers.Attention()([x, x])
    model = functional(keras, *layers, shape=(4, 3))
    gives(saved(model, tmp_path / "m.h5"), STEPS, model(STEPS))


def test_a_file_without_its_vocabulary(tmp_path):
    refused(saved(text_model(keras)[0], tmp_path / "m.h5"), "does not hold the vocabulary.*model.keras")


def test_a_random_crop_of_another_release(tmp_path):
    model = sequence(keras, keras.layers.RandomCrop(2, 2), shape=(4, 4, 1))
    refused(labelled(model, tmp_path / "m.h5", "3.5.0"), "RandomCrop.*CenterCrop")


def test_a_sequential_with_a_gru_of_keras_2_1(tmp_path):
    gru = L.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid", input_shape=(4, 3))
    model = randomised(tf_keras.Sequential([gru]))
    with old_hdf5(model, path := tmp_path / "m.h5", "2.1.2") as (_, config):
        config["config"] = config["config"]["layers"][1:]
        del config["config"][0]["config"]["reset_after"]
    gives(path, STEPS, model(STEPS))


def test_a_sequential_that_records_no_input(tmp_path):
    model = randomised(sequence(tf_keras, L.Flatten(), L.Dense(2), shape=(4, 3)))
    with old_hdf5(model, path := tmp_path / "m.h5", "2.1.6-tf") as (_, config):
        config["config"] = config["config"]["layers"][1:]
    refused(path, "does not record the shape.*inputs=.*--feeds")
    gives(path, STEPS, model(STEPS), inputs=[tf.TensorSpec([None, 4, 3])])


def test_a_cudnn_lstm(tmp_path):
    """With one unit and one feature, cuDNN's kernels have the same layout. Its bias is the sum of two halves."""
    model, x = randomised(sequence(tf_keras, L.LSTM(1, name="lstm"), shape=(4, 1))), STEPS[..., :1]
    with old_hdf5(model, path := tmp_path / "m.h5", "2.2.4") as (file, config):
        config["config"]["layers"][-1] = {"class_name": "CuDNNLSTM", "config": {"name": "lstm", "units": 1}}
        group = file["model_weights/lstm"]
        name = group.attrs["weight_names"][-1]
        bias = group.pop(name)[()]
        group[name] = np.concatenate([bias / 4, bias * 3 / 4])
    gives(path, x, model(x))


def test_the_merge_layer_and_names_of_other_back_ends(tmp_path):
    join = L.Concatenate(axis=1, name="join")
    model = randomised(functional(tf_keras, L.Dense(2, name="first"), lambda x: join([x, x])))
    with old_hdf5(model, path := tmp_path / "m.h5", "2.1.2") as (_, config):
        merge = {"name": "join", "mode": "concat", "concat_axis": 1, "dot_axes": -1}
        config["config"]["layers"][-1] |= {"class_name": "Merge", "config": merge}
        config |= json.loads(json.dumps(config).replace('"first"', '"my layer (1)"'))
    gives(path, X, model(X))


@pytest.mark.parametrize("suffix", ["", "_1"])
def test_an_inner_model_that_was_frozen_without_a_record(tmp_path, suffix):
    inner = functional(tf_keras, L.Dense(3, name="a"), L.Dense(3, name="b"))
    model = randomised(functional(tf_keras, inner))
    inner.get_layer("a").trainable = False
    with old_hdf5(model, path := tmp_path / "m.h5", "2.2.4") as (file, config):
        config |= json.loads(json.dumps(config).replace('"trainable": false', '"trainable": true'))
        group = file["model_weights"][inner.name]
        group.attrs["weight_names"] = [name.replace("/", f"{suffix}/") for name in group.attrs["weight_names"]]
        for name in "ab":
            group.move(name, name + suffix)
    gives(path, X, model(X))


def test_a_bidirectional_layer_of_keras_2_2_repeats_its_output_where_masked(tmp_path):
    rnn = L.Bidirectional(L.SimpleRNN(2, return_sequences=True))
    model = randomised(sequence(tf_keras, L.Embedding(5, 3, mask_zero=True), rnn, shape=(4,), dtype="int32"))
    want = model(IDS).numpy()
    want[0, 2:, :2], want[1, 3:, :2] = want[0, 1, :2], want[1, 2, :2]
    gives(labelled(model, tmp_path / "m.h5", "2.2.4"), IDS, want)


def test_attention_of_keras_2_9_heeds_no_mask(tmp_path):
    layers = L.Embedding(5, 3), lambda x: L.MultiHeadAttention(1, 2)(x, x), L.GlobalAveragePooling1D()
    model = randomised(functional(tf_keras, *layers, shape=(4,), dtype="int32"))
    with old_hdf5(model, path := tmp_path / "m.h5", "2.9.0") as (_, config):
        config["config"]["layers"][1]["config"]["mask_zero"] = True
    gives(path, IDS, model(IDS))


@pytest.mark.parametrize(("version", "row"), [("2.2.4", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4])])
def test_bilinear_upsampling(tmp_path, version, row):
    model = sequence(tf_keras, L.UpSampling2D((1, 2), interpolation="bilinear"), shape=(1, None, 1))
    x, want = (np.float32(values).reshape(1, 1, -1, 1) for values in ([0, 4], row))
    gives(labelled(model, tmp_path / "m.h5", version), x, want)


@pytest.mark.parametrize(
    ("layer", "want"),
    [
        (lambda: L.MaxPooling1D(2, padding="same"), [-1, -2, -4]),
        (lambda: L.AveragePooling1D(5, 1, padding="same"), [-1.5, -2, -2.5, -3, -4, -4.5]),
    ],
)
def test_theano_pads_a_pool_at_its_start(tmp_path, layer, want):
    path = saved_on_theano(sequence(tf_keras, layer(), shape=(6, 1)), tmp_path / "m.h5")
    gives(path, -np.arange(1, 7, dtype=np.float32).reshape(1, 6, 1), np.float32(want).reshape(1, -1, 1))


def test_theano_centres_a_strided_convolution(tmp_path):
    layer, x = L.Conv1D(1, 3, 2, padding="same", use_bias=False), floats(1, 8, 1)
    path = saved_on_theano(sequence(tf_keras, layer, shape=(8, 1)), tmp_path / "m.h5")
    gives(path, x, np.convolve(x.ravel(), layer.kernel.numpy().ravel(), "same")[None, ::2, None])


def keras_1_pair(folder, class_name, settings, weights):
    settings = {"name": "layer", "input_dtype": "float32", "batch_input_shape": [None, 6, 1], **settings}
    layers = [{"class_name": class_name, "config": settings}]
    (folder / "model.json").write_text(
        json.dumps({"class_name": "Sequential", "keras_version": "1.2.2", "config": layers})
    )
    with h5py.File(folder / "weights.h5", "w") as file:
        file.attrs["layer_names"] = ["layer"]
        file.create_group("layer").update(weights)
        file["layer"].attrs["weight_names"] = list(weights)
    return folder / "weights.h5"


@pytest.mark.parametrize(("name", "oracle"), [("layer_W:0", np.correlate), ("layer_W", np.convolve)])
def test_a_convolution_of_keras_1_on_either_back_end(tmp_path, name, oracle):
    settings = {"nb_filter": 1, "filter_length": 3, "subsample_length": 1, "border_mode": "same", "bias": False}
    kernel, x = floats(3, 1, 1, 1), floats(1, 6, 1)
    path = keras_1_pair(
        tmp_path, "Convolution1D", settings | {"init": "he_normal", "W_regularizer": None}, {name: kernel}
    )
    gives(path, x, oracle(x.ravel(), kernel.ravel(), "same")[None, :, None])


@pytest.mark.parametrize(("name", "package"), [("layer_W_i:0", "tensorflow"), ("layer_W_i", "theano")])
def test_other_layers_of_keras_1_are_refused_as_such(tmp_path, name, package):
    path = keras_1_pair(tmp_path, "LSTM", {"output_dim": 1}, {name: floats(1, 1)})
    refused(path, rf"saved by Keras 1.*\['LSTM'\].*\n  pip install keras==2.1.6 .*{package}.*\n  python -c")


@every_keras
@every_suffix
def test_bytecode_of_another_python_needs_a_stand_in(tmp_path, k, suffix):
    def blank_instructions(layer):
        code = max(map(str, tf.nest.flatten(layer["config"]["function"])), key=len)
        other = base64.b64decode(code).replace(function.__code__.co_code, bytes(len(function.__code__.co_code)))
        layer |= json.loads(json.dumps(layer).replace(json.dumps(code), f'"{base64.b64encode(other).decode()}"'))

    function = lambda x: x * 2  # noqa: E731
    path = saved(sequence(k, k.layers.Lambda(function, name="lambda")), tmp_path / f"m{suffix}")
    edit(path, blank_instructions)
    refused(path, "bytecode of another Python.*def function_of_lambda", trust_code=True)
    gives(path, X, X * 2, custom_objects={"function_of_lambda": function})


@pytest.mark.parametrize(("version", "advice"), [("3.0.5", "Build the model in Python"), ("3.99.0", "--upgrade keras")])
def test_a_failure_names_the_layer_the_releases_and_the_next_step(tmp_path, version, advice):
    path = saved(sequence(keras, keras.layers.Dense(2)), tmp_path / "m.keras")
    rewrite_archive(path, version, lambda text: text.replace('"units"', '"novelty": 1, "units"'))
    refused(path, rf"cannot build the layer Dense in the model that Keras {version} saved .{{,250}}novelty.*{advice}")
